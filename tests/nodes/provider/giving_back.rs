//! What a Machine's data does to a box with systemd, and how a cleaning undoes it.

use std::{fs, thread::sleep, time::Duration};

use lab::{Boot, Debian, Fault, Mirror, PATIENCE, TestBox, prepare_command};
use serde_json::{Value, json};
use testbed::{until, within};

use super::{Fleet, shared, shared_without_a_cluster};
use crate::stock::{assert_is_as_it_was, state};

const SUCCEED: &str = "mkdir -p /run/cluster-api; touch /run/cluster-api/bootstrap-success.complete";

fn add_machine(fleet: &Fleet<'_>, name: &str, config: Value) {
    fleet.add_data(name, json!({"value": format!("#cloud-config\n{config:#}")}));
    fleet.add_bare_machine(name, json!({}), json!({}));
}

fn delete_machine(fleet: &Fleet<'_>, name: &str) {
    fleet.site.admin.delete(&fleet.path("Machine", name)).ok();
    fleet.await_gone("Machine", name);
}

fn join(fleet: &Fleet<'_>, host: &TestBox<'_>) {
    host.enable_agent(&fleet.kubeconfig("--cluster=edge"), "--run-bootstrap --interval=500ms");
    fleet.site.await_host(&host.name, "Reporting");
}

#[test]
fn boot_commands_run_at_each_boot_and_a_cleaning_gives_the_box_back_despite_power_cuts() {
    let fleet = shared();
    let (mut host, mirror) = (fleet.lab.boot("box", Boot::Systemd), fleet.lab.mirror());
    host.write("/etc/fstab", "/swapfile none swap noauto 0 0\n# The owner's");
    host.write("/usr/local/sbin/swapon", "#!/bin/sh\ngrep ^/swapfile /etc/fstab >/var/tmp/swap");
    host.sh("chmod +x /usr/local/sbin/swapon; sed -i /SystemdCgroup/d /etc/containerd/config.toml").ok();
    let prepare = prepare_command(&mirror, &fleet.lab.kubernetes.version);
    host.sh("useradd --create-home --password hash owner").ok();
    join(&fleet, &host);
    let before = state(&host);
    let user = |name: &str| json!({"name": name, "groups": "new, adm", "sudo": "ALL=(ALL) ALL", "ssh_authorized_keys": ["a b"]});
    let config = json!({
        "bootcmd": ["echo $INSTANCE_ID >>/var/tmp/boots"],
        "write_files": [
            {"path": "/etc/issue", "content": "a", "permissions": "0600"},
            {"path": "/etc/hosts", "content": "a\n", "append": true, "permissions": "0604"},
            {"path": "/etc/os-release", "content": "behind a link\n", "append": true},
            {"path": "/srv/new/file"},
        ],
        "users": [user("owner"), user("added")],
        "mounts": [["tmpfs", "/srv/new/a b", "tmpfs", "size=1m"]],
        "runcmd": ["mkdir -p /etc/kubernetes/tmp /var/lib/cni/networks; touch /etc/cni/net.d/05-plugin.conf", format!("{prepare} || exit 1"), SUCCEED],
    });
    add_machine(&fleet, "only", config);
    fleet.await_machine("only", "Provisioned", "");
    host.power_cycle();
    assert_eq!(host.read("/var/tmp/boots"), "box\nbox\n");
    host.sh("mountpoint '/srv/new/a b'").ok();

    // Each cut comes once the cleaning has undone a few more changes.
    fleet.site.admin.delete(&fleet.path("Machine", "only")).ok();
    let left =
        |host: &TestBox<'_>| fs::read_dir(host.path("/var/lib/hostgate/changes")).map_or(0, Iterator::count);
    let mut last = left(&host);
    assert!(last > 30);
    while last > 0 {
        while left(&host) > last.saturating_sub(5) {
            sleep(Duration::from_millis(1));
        }
        host.power_cycle();
        last = left(&host);
    }
    fleet.await_gone("Machine", "only");
    let boots = host.read("/var/tmp/boots");
    host.power_cycle();
    assert_eq!(host.read("/var/tmp/boots"), boots);
    assert!(host.read("/var/tmp/swap").starts_with("/swapfile"));
    assert_is_as_it_was(&host, &before);
}

#[test]
fn a_cleaning_removes_what_kubeadm_reset_leaves_and_nothing_of_the_owners() {
    let fleet = shared_without_a_cluster();
    let released = json!({"labels": {"hostgate.dev/gate": "released"}});
    fleet.add_cluster(released, json!({"controlPlaneEndpoint": {"host": "127.0.0.9", "port": 1}}));
    let host = fleet.lab.boot("box", Boot::Systemd);
    host.sh("mkdir /srv/volume; touch /srv/volume/data; ip netns add own").ok();
    join(&fleet, &host);
    let owners = "ip link add vpn type bridge; iptables -A INPUT -s 192.0.2.1 -j DROP";
    host.sh(owners).ok();
    let before = state(&host);
    host.sh("ip link delete vpn; iptables -F").ok();

    let runcmd = [
        "set -e; ip address add 127.0.0.9/32 dev lo; ip link add cni0 type bridge; ip netns add cni-1",
        "iptables -t nat -N KUBE-SERVICES; iptables -t nat -A OUTPUT -j KUBE-SERVICES",
        "mkdir -p /var/lib/kubelet/pods/a; mount --bind /srv/volume /var/lib/kubelet/pods/a",
        "mkdir /run/pod; cp /usr/bin/catatonit /run/pod/pause",
        r#"ctr oci spec | jq '.root.path = "/run/pod" | .process.args = ["/pause", "-P"] | .linux.cgroupsPath = "/left"
           | del(.linux.resources)' >/run/spec; ctr -n k8s.io run --detach --null-io --config /run/spec left"#,
        SUCCEED,
    ];
    add_machine(&fleet, "only", json!({"runcmd": runcmd}));
    fleet.await_machine("only", "Provisioned", "");
    host.sh(owners).ok();
    delete_machine(&fleet, "only");
    assert_is_as_it_was(&host, &before);
    assert_eq!(host.sh("ctr -n k8s.io containers ls -q; pgrep -x pause; true").stdout, "");
}

#[test]
fn a_box_that_cannot_be_prepared_says_why_on_the_hostgate_machine() {
    let fleet = shared();
    let (host, mirror) = (fleet.lab.boot("box", Boot::Stock(Debian::Bookworm)), fleet.lab.mirror());
    join(&fleet, &host);
    let fails = |name: &str, version: &str, words: &str| {
        let prepare = prepare_command(&mirror, version).replace("/opt/", "");
        add_machine(&fleet, name, json!({"runcmd": [format!("{prepare} --timeout 2s || exit 1"), SUCCEED]}));
        within(PATIENCE, "the run has ended", || {
            (fleet.site.host("box")["status"]["report"]["agent"]["run"]["phase"] == "Failed").then_some(())
        });
        fleet.await_machine(name, "BootstrapFailed", words);
        host.sh("test ! -e /usr/local/bin/kubeadm").ok();
        delete_machine(&fleet, name);
    };
    let version = &fleet.lab.kubernetes.version;

    // apt holds its lock while this hook runs.
    let holder = host
        .task("apt-get", "install -y")
        .arg("-oDPkg::Pre-Invoke::=touch /run/held; until rm /run/free; do sleep 0.1; done; false");
    host.sh("apt-get -qq update").ok();
    let mut holder = holder.arg("kmod").spawn();
    until("the lock is held", || host.path("/run/held").exists());
    fails("locked", version, "another program has held the package lock");
    host.write("/run/free", "");
    holder.finish().ends(100, "Pre-Invoke");

    fails("unknown", "v1.0.0", "404 Not Found; check the version");
    mirror.set_fault(Fault::Stall);
    fails("stalled", version, "the mirror has stalled");
    mirror.set_fault(Fault::None);
    host.sh("mount -t tmpfs -o size=1m small /usr/local/bin").ok();
    fails("full", version, "No space left on device");
    host.sh("umount /usr/local/bin").ok();
    let checksum = Mirror::release_path(&fleet.lab.kubernetes, "kubeadm") + ".sha256";
    fs::write(mirror.folder.join(checksum), "0".repeat(64)).unwrap();
    fails("wrong", version, "does not have the checksum");
}
