//! The agent does with bootstrap data what the real cloud-init does, and refuses the rest before it changes anything.

use std::{collections::BTreeSet, io::Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use lab::{Boot, Debian, Management, Manager, TestBox};
use serde_json::{Value, json};
use testbed::{Site, condition, merged, text};

use crate::lab;

const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";
const BOOTSTRAP: &str = "bootstrap.cluster.x-k8s.io";
const MANAGERS: &[Manager] = &[Manager::Core, Manager::KubeadmBootstrap];

/// Where the documents below write, with what their commands record.
const WRITTEN: &str =
    "/etc/kubernetes /etc/issue /etc/shells /run/kubeadm /run/cluster-api /srv /usr/local/bin/kubeadm";
/// All but the agent's own folder and what the kernel makes up.
const EVERYTHING: &str =
    r"/ ( -path /proc -o -path /sys -o -path /dev -o -path /var/lib/hostgate ) -prune -o";

fn path(site: &Site<'_>, group: &str, kind: &str) -> String {
    let version = if group == INFRASTRUCTURE { "v1alpha1" } else { "v1beta2" };
    format!("/apis/{group}/{version}/namespaces/{}/{}s", site.name, kind.to_lowercase())
}

/// Makes an object of the Cluster `edge`, and returns a reference to it.
fn create(site: &Site<'_>, group: &str, kind: &str, name: &str, rest: Value) -> Value {
    let metadata = json!({"name": name, "labels": {"cluster.x-k8s.io/cluster-name": "edge"}});
    let path = path(site, group, kind);
    let api_version = path.split('/').skip(2).take(2).collect::<Vec<_>>().join("/");
    site.admin
        .create(&path, &merged(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}), rest))
        .ok();
    json!({"apiGroup": group, "kind": kind, "name": name})
}

fn add_cluster(site: &Site<'_>) {
    // Nothing listens there: kubeadm is a stand-in.
    let endpoint = json!({"host": "127.0.0.1", "port": 1});
    let infrastructure = create(
        site,
        INFRASTRUCTURE,
        "HostgateCluster",
        "edge",
        json!({"spec": {"controlPlaneEndpoint": endpoint}}),
    );
    site.try_cluster(
        "edge",
        json!({"spec": {"infrastructureRef": infrastructure, "controlPlaneEndpoint": null}}),
    )
    .ok();
}

/// A Machine on the Host of the same name.
fn add_machine(site: &Site<'_>, name: &str, bootstrap: Value, is_control_plane: bool) {
    let infrastructure =
        create(site, INFRASTRUCTURE, "HostgateMachine", name, json!({"spec": {"hostName": name}}));
    let machine = json!({
        "metadata": {"labels": {"cluster.x-k8s.io/control-plane": is_control_plane.then_some("")}},
        "spec": {"clusterName": "edge", "version": "v1.34.3", "bootstrap": bootstrap, "infrastructureRef": infrastructure},
    });
    create(site, "cluster.x-k8s.io", "Machine", name, machine);
}

fn by_kubeadm(site: &Site<'_>, name: &str, spec: Value) -> Value {
    json!({"configRef": create(site, BOOTSTRAP, "KubeadmConfig", name, json!({"spec": spec}))})
}

fn secrets(site: &Site<'_>) -> String {
    format!("/api/v1/namespaces/{}/secrets", site.name)
}

fn by_secret(site: &Site<'_>, name: &str, data: impl AsRef<[u8]>) -> Value {
    let secret = json!({"metadata": {"name": name}, "data": {"value": BASE64_STANDARD.encode(data)}});
    site.admin.create(&secrets(site), &secret).ok();
    json!({"dataSecretName": name})
}

/// The reason and message of the HostgateMachine's `Ready`, once its bootstrap is over.
fn outcome(site: &Site<'_>, name: &str) -> [String; 2] {
    let path = format!("{}/{name}", path(site, INFRASTRUCTURE, "HostgateMachine"));
    let is_over = |machine: &Value| {
        ["Provisioned", "BootstrapFailed"]
            .iter()
            .any(|reason| condition(machine, "Ready")["reason"] == *reason)
    };
    let ready = condition(&site.admin.await_object(&path, "has ended its bootstrap", is_over), "Ready");
    [&ready["reason"], &ready["message"]].map(|field| field.as_str().unwrap_or_default().into())
}

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

/// A KubeadmConfig that uses all that a file or a command can say.
fn kitchen_sink() -> Value {
    let bytes: Vec<u8> = (0..=255).collect();
    let kubeadm = "#!/bin/sh\nprintf '[%s]' kubeadm \"$@\" >>/srv/log\nsha256sum \"$3\" >>/srv/log\n";
    let registration = json!({"name": "{{ ds.meta_data.local_hostname }}"});
    json!({
        "initConfiguration": {"nodeRegistration": registration},
        "bootCommands": [
            "echo \"boot $INSTANCE_ID, before files: $(ls /srv)\" >/srv/log",
            "echo 'late:x:4321:4322::/:/bin/sh' >>/etc/passwd; echo 'late:x:4322:' >>/etc/group",
            "false",
        ],
        "files": [
            {"path": "/usr/local/bin/kubeadm", "permissions": "0755", "content": kubeadm},
            {"path": "/srv/plain", "content": "{{ v1.instance_id }} {{ local_hostname.upper() }}\n\n\tü: \"#\" \\n  \n\n"},
            {"path": "/srv/loop", "content": "{% for n in range(2) %}{{ n }},{% endfor %}."},
            {"path": "/srv/base64", "encoding": "base64", "content": BASE64_STANDARD.encode(&bytes)},
            // Plain `gzip` is missing, because a KubeadmConfig's content is text.
            {"path": "/srv/gzip", "encoding": "gzip+base64", "content": BASE64_STANDARD.encode(gzip(&bytes))},
            {"path": "/srv/owned", "owner": "late:late", "permissions": "4750", "content": "a"},
            {"path": "/srv/new/deep/file", "content": "a"},
            {"path": "/srv/user-only", "owner": "nobody", "permissions": "600", "content": "a"},
            {"path": "/srv/appended-to-nothing", "append": true, "content": "a"},
            {"path": "/etc/shells", "append": true, "permissions": "0604", "content": "/bin/appended"},
            {"path": "/etc/issue", "content": "overwritten"},
        ],
        "preKubeadmCommands": [
            "echo \"in $(pwd), umask $(umask), stdin [$(cat)], $(id -un), ${BASH_VERSION:-sh}\" >>/srv/log",
            "false",
            "kept='a variable'; cd /srv",
            "cat <<END >>log\n$kept, \\ ü\t'{{ ds.meta_data.instance_id }}'\nEND",
        ],
        "postKubeadmCommands": ["ls /run/cluster-api >>log", "exit 3", "echo never >>log"],
    })
}

/// Each file's kind, mode, owner and digest, and then the commands' log.
fn written(host: &TestBox<'_>) -> String {
    let list = format!(
        "for path in {WRITTEN}; do
            [ ! -e $path ] || find $path -printf '%p %y %m %U:%G\\n' -type f -exec sha256sum {{}} +
        done | sort"
    );
    host.sh(&list).ok() + &host.read("/srv/log")
}

#[test]
fn kubeadms_documents_leave_the_same_files_and_run_the_same_commands_as_under_cloud_init() {
    let lab = lab();
    let management = Management::start(&lab, "SecureAccess=true,Provider=true", MANAGERS);
    let _server = management.hostgate.serve("");
    let site = management.hostgate.site();
    let kubeconfig = management.bootstrap_kubeconfig(&site.token("--cluster=edge --uses=3"));
    add_cluster(&site);

    // With a file to discover the cluster by, the bootstrap provider needs no workload cluster to make a token in.
    let discovery = json!({"file": {"kubeConfigPath": "/srv/discovery"}});
    let registration = kitchen_sink()["initConfiguration"]["nodeRegistration"].take();
    let joining = json!({"joinConfiguration": {"discovery": discovery, "nodeRegistration": registration}});
    for (name, is_control_plane, verb) in
        [("first", true, "init"), ("second", true, "join"), ("worker", false, "join")]
    {
        let ours = lab.boot(name, Boot::Light);
        let agent = ours.agent(&kubeconfig, "--run-bootstrap").spawn();
        let config = if verb == "init" { kitchen_sink() } else { merged(kitchen_sink(), joining.clone()) };
        add_machine(&site, name, by_kubeadm(&site, name, config), is_control_plane);
        let [reason, message] = outcome(&site, name);
        assert_eq!(reason, "Provisioned", "{message}");
        let by_agent = written(&ours);
        drop((agent, ours));

        let secret = site.admin.get(&format!("{}/{name}", secrets(&site)));
        let data =
            String::from_utf8(BASE64_STANDARD.decode(text(&secret["data"]["value"])).unwrap()).unwrap();
        let by_cloud_init = written(&lab.boot(name, Boot::CloudInit(&data)));
        assert!(by_agent == by_cloud_init, "the agent:\n{by_agent}\ncloud-init:\n{by_cloud_init}");
        assert!(by_agent.contains(&format!("[kubeadm][{verb}][--config]")), "{by_agent}");
        assert_eq!(by_agent.contains("/etc/kubernetes/pki/ca.key f 600 0:0"), is_control_plane, "{by_agent}");

        // Cluster API writes no join before the first Machine has a Node.
        let first = format!("{}/first/status", path(&site, "cluster.x-k8s.io", "Machine"));
        site.admin.patch(&first, json!({"status": {"nodeRef": {"name": "first"}}})).ok();
    }
}

/// Debian 13's cloud-init, since older ones give new parent folders to root.
#[test]
fn users_ntp_mounts_and_parent_folders_are_left_as_cloud_init_leaves_them() {
    let lab = lab();
    let management = Management::start(&lab, "SecureAccess=true,Provider=true", MANAGERS);
    let _server = management.hostgate.serve("");
    let site = management.hostgate.site();
    add_cluster(&site);
    let boot = || {
        let host = lab.boot("first", Boot::Stock(Debian::Trixie));
        let install = "apt-get -qq install --no-install-recommends cloud-init sudo systemd-timesyncd";
        host.sh(&format!("apt-get -qq update; {install}; useradd --create-home --password hash owner")).ok();
        host
    };
    let key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIA $(reboot) `a`";
    let config = json!({
        "initConfiguration": kitchen_sink()["initConfiguration"],
        "files": [
            {"path": "/usr/local/bin/kubeadm", "permissions": "0755", "content": "#!/bin/sh"},
            {"path": "/srv/new/deep/owned", "owner": "owner:adm", "content": "a"},
        ],
        "users": [
            {"name": "capi", "sudo": "ALL=(ALL) NOPASSWD:ALL", "sshAuthorizedKeys": [key], "inactive": true},
            {
                "name": "ops", "gecos": "--root; $(reboot) \"a\"", "groups": "adm, new", "primaryGroup": "own",
                "homeDir": "/srv/homes/ops", "shell": "/bin/bash", "passwd": "$6$salt$hash", "lockPassword": false,
            },
            {"name": "locked", "passwd": "$6$salt$hash"},
            {"name": "no-password", "lockPassword": false},
            {"name": "owner", "shell": "/bin/false", "sudo": "ALL=(root) /bin/echo $(a)", "sshAuthorizedKeys": [key]},
        ],
        "ntp": {"enabled": true, "servers": ["time.test", "192.0.2.1"]},
        "mounts": [["tmpfs", "/srv/mounted", "tmpfs", "size=1m"], ["LABEL=absent", "/srv/absent"]],
    });
    let look = r"grep -E '^(capi|ops|locked|no-password|owner|adm|new|own):' /etc/passwd /etc/group /etc/shadow
        find /home /srv /etc/sudoers.d -printf '%p %y %m %u:%g\n' | sort
        grep -hv -e '^#' -e '^$' /etc/sudoers.d/9* /home/*/.ssh/* /etc/fstab /etc/systemd/timesyncd.conf.d/* | sed 's/ *$//'
        findmnt --noheadings --output source,fstype /srv/mounted; visudo --check --quiet";

    let ours = boot();
    ours.enable_agent(&management.bootstrap_kubeconfig(&site.token("--cluster=edge")), "--run-bootstrap");
    add_machine(&site, "first", by_kubeadm(&site, "first", config), true);
    let [reason, message] = outcome(&site, "first");
    assert_eq!(reason, "Provisioned", "{message}");
    let by_agent = ours.sh(look).ok();

    let secret = site.admin.get(&format!("{}/first", secrets(&site)));
    let mut theirs = boot();
    theirs.seed(&String::from_utf8(BASE64_STANDARD.decode(text(&secret["data"]["value"])).unwrap()).unwrap());
    theirs.power_cycle();
    let by_cloud_init = theirs.sh(look).ok();
    assert!(by_agent == by_cloud_init, "the agent:\n{by_agent}\ncloud-init:\n{by_cloud_init}");
    assert!(by_agent.contains("/srv/new/deep d 755 owner:adm") && by_agent.contains(key), "{by_agent}");
}

#[test]
fn what_cannot_be_carried_out_fails_clearly_and_leaves_the_box_unchanged() {
    let lab = lab();
    let management = Management::start(&lab, "SecureAccess=true,Provider=true", MANAGERS);
    let _server = management.hostgate.serve("");
    let site = management.hostgate.site();
    let kubeconfig = management.bootstrap_kubeconfig(&site.token("--cluster=edge --uses=9"));
    add_cluster(&site);

    let document =
        |rest: &str| format!("## template: jinja\n#cloud-config\nbootcmd: [touch /hunter2]\n{rest}\n");
    let file = |content: String| {
        document(&format!("write_files: [{{path: /a, encoding: gz+b64, content: {content}}}]"))
    };
    let zeros = gzip(&vec![0; 1 << 20]);
    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<u8> = (0..300_000).map(|_| random.u8(..)).collect();
    let disks = json!({"filesystems": [{"device": "/dev/hunter2", "filesystem": "ext4", "label": "a"}]});
    let with_disks = merged(kitchen_sink(), json!({"diskSetup": disks}));
    let cases = [
        ("key", None, "`fs_setup` on line"),
        (
            "variable",
            Some(document("runcmd: ['{{ ds.meta_data.zone }}']").into_bytes()),
            "`ds.meta_data.zone`",
        ),
        ("runaway", Some(document("{% set a = 'x' * 10**9 %}").into()), "does too much work"),
        ("file-bomb", Some(file(BASE64_STANDARD.encode(zeros.repeat(500))).into()), "over 16 MiB"),
        ("bomb", Some(zeros.repeat(900)), "over 4 MiB"),
        ("oversized", Some(file(BASE64_STANDARD.encode(noise)).into()), "256 KiB"),
        ("ignition", Some(r#"{"ignition": {"version": "3.3.0"}}"#.into()), "Ignition"),
    ];
    for (name, data, words) in cases {
        let host = lab.boot(name, Boot::Light);
        let agent = host.agent(&kubeconfig, "--run-bootstrap").spawn();
        site.await_host(name, "Reporting");
        let listing = || host.task("find", &format!("{EVERYTHING} -printf %p:%s:%T@:%m:%U\\n")).run().ok();
        let before = listing();
        match data {
            Some(data) => add_machine(&site, name, by_secret(&site, name, data), false),
            None => add_machine(&site, name, by_kubeadm(&site, name, with_disks.clone()), true),
        }
        let [reason, message] = outcome(&site, name);
        assert!(reason == "BootstrapFailed" && message.contains(words), "{name}: {reason}: {message}");
        assert!(!(message + &agent.log()).contains("hunter2"), "{name} is quoted");
        let [before, after] =
            [before, listing()].map(|all| all.lines().map(String::from).collect::<BTreeSet<_>>());
        assert!(before.iter().any(|line| line.starts_with("/etc/passwd:")));
        assert_eq!(
            Vec::from_iter(before.symmetric_difference(&after)),
            [""; 0],
            "{name} has changed the box"
        );
    }
}
