//! What makes plain Debian a box: its runc configuration, and the files on top of the shared root.

use std::{net::Ipv4Addr, path::Path};

use serde_json::{Value, json};

use crate::Lab;

/// Not `SYS_MODULE`, `SYS_BOOT`, `SYS_TIME` or `SYS_RAWIO`, which reach the whole machine.
const CAPABILITIES: &str = "AUDIT_WRITE BPF CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID IPC_LOCK IPC_OWNER KILL \
    MKNOD NET_ADMIN NET_BIND_SERVICE NET_RAW SETFCAP SETGID SETPCAP SETUID SYS_ADMIN SYS_CHROOT SYS_NICE SYS_PTRACE";

/// Units that would touch the machine's kernel or devices, look for a network, or only waste time.
pub const MASKED_UNITS: &str = "apt-daily.timer apt-daily-upgrade.timer console-getty.service e2scrub_all.timer \
    e2scrub_reap.service fstrim.timer getty.target networking.service proc-sys-fs-binfmt_misc.automount \
    sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount systemd-binfmt.service \
    systemd-modules-load.service systemd-pstore.service systemd-sysctl.service systemd-udevd.service";

/// The kubelet wants to write these settings of the whole kernel. In a box they are plain files.
pub const FAKE_SYSCTLS: [(&str, &str); 3] =
    [("vm/overcommit_memory", "1"), ("kernel/panic", "10"), ("kernel/panic_on_oops", "1")];

/// A box sees this as `/proc/swaps`, and a test may add lines to it.
const NO_SWAP: &str = "Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority\n";

/// Of `/proc/sys`, only `net` belongs to a namespace, so the rest is read-only.
pub const BEFORE_INIT: &str = r#"set -e
for folder in /proc/sys/*; do
  [ "$folder" = /proc/sys/net ] || mount --bind -o ro "$folder" "$folder"
done
for setting in $(cd /opt/sysctl && find . -type f); do
  mount --bind "/opt/sysctl/$setting" "/proc/sys/$setting"
done
test ! -w /proc/sys/vm/swappiness
mount --bind /opt/swaps /proc/swaps
mount --make-rshared /
ln -s null /dev/kmsg
exec "$@""#;

/// Without the list of data sources, cloud-init would look for a metadata service.
const CLOUD_INIT: (&str, &str) = (
    "/etc/cloud/cloud.cfg.d/99-box.cfg",
    "datasource_list: [NoCloud, None]\nnetwork: {config: disabled}\nlocale: false\n",
);
pub const CLOUD_INIT_OFF: &str = "/etc/cloud/cloud-init.disabled";

/// A box is a container, and shares the machine's swap and disk.
const KUBELET: &str = "KUBELET_EXTRA_ARGS=--feature-gates=KubeletInUserNamespace=true --fail-swap-on=false \
    --eviction-hard=memory.available<1Mi --image-gc-high-threshold=100\n";

/// Paths and contents, for every box.
pub fn files(name: &str, address: Ipv4Addr) -> Vec<(&'static str, String)> {
    vec![
        ("/etc/hostname", format!("{name}\n")),
        ("/etc/resolv.conf", String::new()),
        ("/etc/machine-id", format!("{:032x}\n", address.to_bits())),
        (CLOUD_INIT.0, CLOUD_INIT.1.into()),
        ("/etc/default/kubelet", KUBELET.into()),
        ("/opt/swaps", NO_SWAP.into()),
    ]
}

/// What makes cloud-init carry out this user data.
pub fn seed_files(name: &str, user_data: &str) -> [(&'static str, String); 3] {
    [
        (CLOUD_INIT.0, CLOUD_INIT.1.into()),
        ("/var/lib/cloud/seed/nocloud/meta-data", format!("instance-id: {name}\nlocal-hostname: {name}\n")),
        ("/var/lib/cloud/seed/nocloud/user-data", user_data.into()),
    ]
}

/// For a box on the prepared root, which has neither DNS nor a network plugin.
pub fn prepared_files(lab: &Lab, name: &str, address: Ipv4Addr) -> Vec<(&'static str, String)> {
    let hosts = format!("127.0.0.1 localhost\n{address} {name}\n{} {}\n", lab.gateway, Lab::GATEWAY_NAME);
    let pods = json!({ "cniVersion": "0.4.0", "name": "pods", "plugins": [{
        "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
        "ipam": { "type": "host-local", "subnet": format!("10.244.{}.0/24", address.octets()[3]) },
    }] });
    vec![("/etc/hosts", hosts), ("/etc/cni/net.d/10-pods.conflist", pods.to_string())]
}

/// `restrict_oom_score_adj`, because a box may not protect its processes from the machine's OOM killer.
pub fn containerd_config(pause_image: &str) -> String {
    format!(
        r#"version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause_image}"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
disable_apparmor = true
cni.bin_dir = "/usr/lib/cni"
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.runc.options.SystemdCgroup = true
"#
    )
}

/// The `config.json` of a bundle in `folder`.
pub fn runc_config(lab: &Lab, name: &str, folder: &Path, init: &[&str]) -> Value {
    let capabilities: Vec<String> = CAPABILITIES.split(' ').map(|name| format!("CAP_{name}")).collect();
    let mount = |kind: &str, at: &str, options: &[&str]| json!({ "type": kind, "source": kind, "destination": at, "options": options });
    let bind = |source: &Path, at: &str, mode: &str| json!({ "type": "bind", "source": source, "destination": at, "options": ["bind", mode] });
    let arguments = [&["/bin/sh", "-c", BEFORE_INIT, "-"], init].concat();
    let namespaces = ["pid", "network", "ipc", "uts", "mount", "cgroup"].map(|kind| json!({ "type": kind }));
    json!({
        "ociVersion": "1.0.2",
        "hostname": name,
        "root": { "path": "root" },
        "process": {
            "args": arguments, "cwd": "/", "user": { "uid": 0, "gid": 0 },
            "env": ["PATH=/usr/sbin:/usr/bin", "container=other"],
            "capabilities": { "bounding": capabilities, "effective": capabilities, "permitted": capabilities },
        },
        "mounts": [
            mount("proc", "/proc", &[]),
            mount("sysfs", "/sys", &["ro"]),
            mount("cgroup", "/sys/fs/cgroup", &[]),
            mount("tmpfs", "/dev", &["mode=755"]),
            mount("devpts", "/dev/pts", &["newinstance", "ptmxmode=0666"]),
            mount("tmpfs", "/dev/shm", &["mode=1777"]),
            mount("tmpfs", "/run", &["mode=755"]),
            // An overlay cannot hold the upper layers of containerd's own.
            bind(&folder.join("containerd"), "/var/lib/containerd", "rw"),
            bind(&lab.sandbox.path("images"), "/opt/images", "ro"),
            bind(&lab.binary, "/opt/hostgate", "ro"),
        ],
        "linux": {
            "namespaces": namespaces,
            // Relative, so that the limits on the test hold for its boxes.
            "cgroupsPath": format!("{}-{}", lab.cgroup, folder.file_name().unwrap().display()),
            "rootfsPropagation": "private",
            "maskedPaths": ["/proc/kcore", "/proc/sysrq-trigger", "/sys/firmware"],
            // Swap belongs to the whole machine, and `SYS_ADMIN` would be enough to change it.
            "seccomp": {
                "defaultAction": "SCMP_ACT_ALLOW",
                "syscalls": [{ "names": ["swapon", "swapoff"], "action": "SCMP_ACT_ERRNO" }],
            },
            "resources": { "devices": [{ "allow": false, "access": "rwm" }] },
        },
    })
}
