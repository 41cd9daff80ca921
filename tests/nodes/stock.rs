//! From boxes with nothing but Debian to Pods that talk, and back.

use std::collections::BTreeSet;

use lab::{Debian, Fleet, TestBox};
use serde_json::{Value, json};

use crate::{
    clusters::{apply, delete},
    lab,
};

/// What a cleaning leaves beside packages, as `docs/boxes.md` lists it.
const DOWNLOADS: [&str; 5] =
    ["/usr/local/bin/kube", "/opt/bin", "/opt/cni", "/opt/containerd", "/usr/libexec/kubernetes"];
/// What the packages' own scripts make, and containerd at its start.
const OF_PACKAGES: [&str; 11] = [
    "/etc/cni d",
    "/etc/cni/net.d d",
    "/etc/modules",
    "/etc/networks",
    "/etc/alternatives/",
    "/etc/ca-certificates",
    "/etc/ld.so.cache",
    "/etc/rc",
    "/etc/ssl",
    "/etc/systemd/system/multi-user.target.wants/containerd.service",
    "/etc/systemd/system/sysinit.target.wants",
];

/// Each file with its owner, mode and content, and each mount, link, address, route and packet rule.
pub fn state(host: &TestBox<'_>) -> BTreeSet<String> {
    let script = r"set +e
        places='/etc /home /root /srv /opt /usr/local /usr/libexec'
        for place in kubelet etcd cni hostgate/changes; do places=$places\ /var/lib/$place; done
        find $places /var/log/pods /var/log/containers -path /opt/images -prune -o -path /opt/hostgate -o \
          -name '*-' -o -printf '%p %y %m %U:%G %l\n' -type f -size -1024k -exec md5sum --tag {} + 2>/dev/null
        cut -d ' ' -f 2,3 /proc/mounts | grep -v /run/credentials/
        ip -brief link | sed 's/[@ ].*//'; ip -4 -brief address | sed 's/@[^ ]* *//'; ip route; ip netns
        (iptables-save; ip6tables-save) 2>/dev/null | grep -e '^-A' -e '^:[^ ]* -'; true";
    host.sh(script).ok().lines().map(|line| line.replace("MD5 (", "")).collect()
}

#[track_caller]
pub fn assert_is_as_it_was(host: &TestBox<'_>, before: &BTreeSet<String>) {
    assert_differs_only_in(host, before, |_| false);
}

/// As it was, but for the packages that it has got since.
#[track_caller]
pub fn assert_is_stock_again(host: &TestBox<'_>, stock: &BTreeSet<String>) {
    let packaged = host.sh("cat /var/lib/dpkg/info/*.list").ok();
    let packaged = BTreeSet::from_iter(packaged.lines());
    let is_of_a_package = |line: &str| {
        let is_ours = line.contains("hostgate");
        (OF_PACKAGES.iter().any(|path| line.starts_with(path)) && !is_ours)
            || (!stock.contains(line) && packaged.contains(line.split([' ', ')']).next().unwrap()))
    };
    assert_differs_only_in(host, stock, is_of_a_package);
}

#[track_caller]
fn assert_differs_only_in(host: &TestBox<'_>, before: &BTreeSet<String>, may_differ: impl Fn(&str) -> bool) {
    let after = state(host);
    let is_download = |line: &&String| DOWNLOADS.iter().any(|path| line.starts_with(path));
    let [lost, left] = [before.difference(&after), after.difference(before)]
        .map(|lines| Vec::from_iter(lines.filter(|line| !is_download(line) && !may_differ(line))));
    assert!(lost.is_empty() && left.is_empty(), "{} has lost {lost:#?}\nand has {left:#?}", host.name);
}

fn install(fleet: &Fleet<'_>, host: &TestBox<'_>, token_flags: &str, variables: &str) {
    host.write("/run/token", &fleet.management.bootstrap_kubeconfig(&fleet.site().token(token_flags)));
    let flags = "--bootstrap-kubeconfig /run/token --run-bootstrap --interval 5s";
    host.sh(&format!("{variables} /opt/hostgate agent install {flags}")).ok();
}

fn from_the_pool(mut list: Value) -> Value {
    let cluster =
        list["items"].as_array_mut().unwrap().iter_mut().find(|it| it["kind"] == "Cluster").unwrap();
    cluster["metadata"]["annotations"]["hostgate.dev/host-selector"] = json!("rack=a");
    cluster["metadata"]["annotations"]["hostgate.dev/min-hosts"] = json!("2");
    list
}

#[test]
fn two_stock_boxes_get_pods_that_talk_through_a_power_cut_and_are_given_back_for_another_cluster() {
    let lab = lab();
    let fleet = Fleet::start(&lab);
    let site = fleet.site();
    let mut boxes =
        [fleet.boot_stock("box-12", Debian::Bookworm), fleet.boot_stock("box-13", Debian::Trixie)];
    for host in &boxes {
        host.sh("! command -v containerd && ! command -v curl").ok();
        install(&fleet, host, "--label=rack=a", "");
    }
    assert!(site.cli("host get box-13").ok().contains("ContainerRuntime: containerd is not installed"));
    let stock = boxes.each_ref().map(state);

    apply(&site, from_the_pool(fleet.generate_stock("first", 1, 1, &[])));
    let first = fleet.workload("first");
    first.install_network_plugin("10.244.0.0/16");
    assert_eq!(first.pods_talk("box-12", "box-13"), "hello from box-13");
    for host in &boxes {
        let version = &lab.kubernetes.version;
        host.sh(&format!("hostgate node check; hostgate node prepare --kubernetes-version {version}")).ok();
    }

    boxes.iter().for_each(TestBox::power_off);
    boxes.iter_mut().for_each(TestBox::power_on);
    assert_eq!(first.pods_talk("box-13", "box-12"), "hello from box-12");

    delete(&site, "first");
    boxes.iter().zip(&stock).for_each(|(host, stock)| assert_is_stock_again(host, stock));
    let cleaned = boxes.each_ref().map(state);

    apply(&site, from_the_pool(fleet.generate_stock("second", 1, 1, &[("POD_CIDR", "10.200.0.0/16")])));
    let second = fleet.workload("second");
    second.install_network_plugin("10.200.0.0/16");
    assert_eq!(second.pods_talk("box-12", "box-13"), "hello from box-13");
    delete(&site, "second");
    boxes.iter().zip(&cleaned).for_each(|(host, before)| assert_is_as_it_was(host, before));
}

/// What `containerd.io` ships, and a setting of the owner's.
const DOCKERS_SETTINGS: &str = "# The owner's\ndisabled_plugins = [\"cri\"]\n\n[debug]\n  level = \"warn\"\n";

/// As the packages `kubelet` and `kubeadm` have them, with a kubelet that is of no use.
const PACKAGED_KUBELET: [(&str, &str); 3] = [
    ("/usr/bin/kubelet", "#!/bin/sh\necho Kubernetes v1.30.0; exit 1\n"),
    (
        "/usr/lib/systemd/system/kubelet.service",
        "[Service]\nExecStart=/usr/bin/kubelet\nRestart=always\nRestartSec=10\n[Install]\nWantedBy=multi-user.target\n",
    ),
    (
        "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf",
        "[Service]\nEnvironmentFile=-/etc/default/kubelet\nExecStart=\nExecStart=/usr/bin/kubelet $KUBELET_EXTRA_ARGS\n",
    ),
];

#[test]
fn boxes_with_a_proxy_dockers_settings_a_packaged_kubelet_or_a_read_only_usr_get_pods_that_talk() {
    let lab = lab();
    let fleet = Fleet::start(&lab);
    let site = fleet.site();
    // The first by name gets the control plane, whose Pods kubeadm would give the password.
    let proxied = fleet.boot_stock("a-proxied", Debian::Trixie);
    let others = ["docker", "packaged", "read-only"].map(|name| fleet.boot_stock(name, Debian::Bookworm));
    let [docker, packaged, read_only] = &others;
    let packages = "containerd containernetworking-plugins iptables ca-certificates conntrack nftables kmod";
    for host in &others {
        host.sh(&format!("apt-get -qq update; apt-get -qq install --no-install-recommends {packages}")).ok();
    }
    docker.write("/etc/containerd/config.toml", DOCKERS_SETTINGS);
    docker.sh("systemctl restart containerd").ok();
    PACKAGED_KUBELET.iter().for_each(|(path, content)| packaged.write(path, content));
    packaged.sh("chmod +x /usr/bin/kubelet; systemctl enable --now kubelet").ok();
    // As on Flatcar, containerd's settings are under /usr too.
    let start = "[Service]\nExecStart=\nExecStart=/usr/bin/containerd --config /usr/share/containerd.toml\n";
    read_only.write("/usr/lib/systemd/system/containerd.service.d/10-image.conf", start);
    read_only
        .sh("mv /etc/containerd/config.toml /usr/share/containerd.toml; mount --bind -o ro /usr /usr")
        .ok();
    read_only.sh("systemctl daemon-reload; systemctl restart containerd").ok();

    let proxy = lab.proxy_only(&proxied);
    install(&fleet, &proxied, "--cluster=edge", &format!("HTTPS_PROXY={}", proxy.url));
    others.iter().for_each(|host| install(&fleet, host, "--cluster=edge", ""));
    let before = others.each_ref().map(state);
    let recording = site.admin.record(&[&site.hosts(), "/api/v1/events"]);

    let mut list = fleet.generate_stock("edge", 1, 3, &[]);
    for object in
        list["items"].as_array_mut().unwrap().iter_mut().filter(|it| it["kind"] == "KubeadmControlPlane")
    {
        // A script of the user's own, in which kubeadm makes a Pod's manifest.
        let own = "sh -c 'kubeadm init phase control-plane scheduler --config /run/kubeadm/kubeadm.yaml'";
        let commands = &mut object["spec"]["kubeadmConfigSpec"]["preKubeadmCommands"];
        commands.as_array_mut().unwrap().push(json!(format!(
            "{own} && cp /etc/kubernetes/manifests/* /run/own.yaml; rm /etc/kubernetes/manifests/*"
        )));
    }
    apply(&site, list);
    let cluster = fleet.workload("edge");
    cluster.install_network_plugin("10.244.0.0/16");
    for host in &others {
        assert_eq!(cluster.pods_talk("a-proxied", &host.name), format!("hello from {}", host.name));
    }
    assert!(docker.read("/etc/containerd/config.toml").contains("level = \"warn\""));

    let hosts =
        BTreeSet::from_iter(proxy.targets().iter().map(|it| it.split(':').next().unwrap().to_owned()));
    assert_eq!(hosts, [lab::Lab::GATEWAY_NAME.into(), lab.registry_name()].into());
    let logs = "journalctl --sync; journalctl --all; cat /var/lib/hostgate/*.log; systemctl show containerd";
    for (place, text) in [
        ("a Pod", cluster.kubectl("get pods,daemonsets,configmaps -A -o yaml").run().ok()),
        ("a script's own Pod", proxied.read("/run/own.yaml")),
        ("a Host or an Event", json!(recording.history()).to_string()),
        ("a log", proxied.sh(logs).ok() + &fleet.server.process.log()),
    ] {
        // This much of it is the same with and without percent-encoding.
        assert!(
            text.len() > 1000 && !text.contains(&proxy.password[10..]),
            "{place} has the proxy's password"
        );
    }

    delete(&site, "edge");
    others.iter().zip(&before).for_each(|(host, before)| assert_is_as_it_was(host, before));
    proxied.sh("test ! -e /etc/containerd/hostgate-proxy.env").ok();
}
