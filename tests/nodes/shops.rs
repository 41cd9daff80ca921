//! Clusters in shops: stock boxes behind NAT, with real kubeadm, reached only through the tunnel.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use lab::{Debian, Fleet, PATIENCE, TestBox, Workload};
use serde_json::{Value, json};
use testbed::{Door, condition, free_port, text, until, within};

use crate::{
    clusters::{MACHINES, apply, assert_are_nodes, delete, machine_on},
    lab,
    stock::{assert_is_stock_again, state},
};

pub const CONTROL_PLANE: &str = "/apis/controlplane.cluster.x-k8s.io/v1beta2/namespaces/default/kubeadmcontrolplanes/store-17-control-plane";

#[track_caller]
pub fn await_machines(fleet: &Fleet<'_>, count: usize) {
    within(PATIENCE, &format!("Cluster API sees {count} healthy Machines"), || {
        let is_well = |machine: &Value| {
            let kinds = ["NodeReady", "EtcdMemberHealthy", "APIServerPodHealthy"];
            let is_control_plane =
                machine["metadata"]["labels"]["cluster.x-k8s.io/control-plane"].is_string();
            kinds[..if is_control_plane { 3 } else { 1 }]
                .iter()
                .all(|it| condition(machine, it)["status"] == "True")
        };
        let (machines, cluster) = (fleet.machines(), fleet.site().cluster("store-17"));
        let is_reached = condition(&cluster, "RemoteConnectionProbe")["status"] == "True";
        (is_reached && machines.len() == count && machines.iter().all(is_well)).then_some(())
    });
}

#[track_caller]
fn await_lease(host: &TestBox<'_>, start: &str) {
    within(PATIENCE, &format!("{} has an address of {start}*", host.name), || {
        host.sh("ip -4 route get 192.168.1.1").stdout.contains(&format!("src {start}")).then_some(())
    });
}

/// Asks on the box itself, with nothing but the site.
#[track_caller]
pub fn await_pods_on_site(host: &TestBox<'_>, from: &str, to: &str) {
    let request = format!(
        "kubectl --kubeconfig=/etc/kubernetes/admin.conf --request-timeout=20s exec deployment/web-{from} -- \
         timeout 5 wget -qO- http://web-{to}.default.svc.cluster.local"
    );
    within(PATIENCE, &format!("a Pod on {from} reaches one on {to}, on site"), || {
        thread::sleep(Duration::from_secs(1));
        (host.sh(&request).stdout.trim() == format!("hello from {to}")).then_some(())
    });
}

fn assert_streams_work(fleet: &Fleet<'_>, cluster: &Workload<'_>) {
    let pod = text(&cluster.admin.list("/api/v1/namespaces/default/pods")[0]["metadata"]["name"]);
    let follow = cluster.kubectl(&format!("logs -f {pod}")).spawn();
    for line in ["first", "second"] {
        cluster.kubectl(&format!("exec {pod} -- sh -c")).arg(format!("echo {line} >/proc/1/fd/1")).run().ok();
        until("the log follows", || follow.stdout().contains(line));
    }

    let (sandbox, port) = (fleet.site().sandbox, free_port());
    let forward = cluster.kubectl(&format!("port-forward {pod} {port}:80")).spawn();
    until("the port is forwarded", || forward.stdout().contains("Forwarding"));
    assert_eq!(
        sandbox.task("curl", &format!("-sS http://127.0.0.1:{port}")).run().ok(),
        "hello from box-1\n"
    );

    let [sent, received] = ["sent", "received"].map(|name| sandbox.path(name).display().to_string());
    sandbox.task("dd", &format!("if=/dev/urandom of={sent} bs=1M count=64")).run().ok();
    cluster.kubectl(&format!("cp {sent} {pod}:/large")).run().ok();
    cluster.kubectl(&format!("cp {pod}:/large {received}")).run().ok();
    sandbox.task("cmp", &format!("{sent} {received}")).run().ok();
}

/// Asks through `cluster` on new connections meanwhile. Returns the most requests in a row that failed.
fn failures_during(cluster: &Workload<'_>, work: impl FnOnce()) -> usize {
    failures_of(|| cluster.kubectl("get --raw /version --request-timeout=20s").run().code == Some(0), work)
}

/// The most tries in a row that failed during the work.
pub fn failures_of(attempt: impl Fn() -> bool + Sync, work: impl FnOnce()) -> usize {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let asking = scope.spawn(|| {
            let (mut longest, mut failures) = (0, 0);
            while !is_over.load(Relaxed) {
                failures = if attempt() { 0 } else { failures + 1 };
                longest = failures.max(longest);
                thread::sleep(Duration::from_secs(2));
            }
            longest
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_over.store(true, Relaxed);
        outcome.unwrap();
        asking.join().unwrap()
    })
}

#[test]
fn a_lone_box_in_a_shop_grows_to_three_outlives_new_addresses_and_loses_the_first() {
    let lab = lab();
    let fleet = Fleet::start_behind(Door::Gateway, &lab, &lab.older_kubernetes, "--host-timeout=1m");
    let (site, shop) = (fleet.site(), lab.shop());
    apply(&site, fleet.generate_shop("store-17", "edge"));
    let first = shop.boot("box-1", Debian::Trixie);
    assert!(fleet.join_by_script(&first, "store-17").contains("host default/box-1 is reporting"));
    await_machines(&fleet, 1);
    let kubectl = testbed::tool("KUBE_BIN_DIR", "kubectl");
    let pods = site.cli(&format!("connect store-17 -- {} get pods -A", kubectl.display())).ok();
    assert!(pods.contains("etcd-box-1"), "{pods}");
    let (_connect, cluster) = fleet.connect("store-17");
    assert_eq!(cluster.pods_talk("box-1", "box-1"), "hello from box-1");
    assert_streams_work(&fleet, &cluster);
    assert!(site.cli("host logs box-1 --bootstrap").ok().contains("control-plane has initialized"));

    let mut boxes = [first, shop.boot("box-2", Debian::Bookworm), shop.boot("box-3", Debian::Trixie)];
    let failures = failures_during(&cluster, || {
        boxes[1..].iter().for_each(|host| drop(fleet.join_by_script(host, "store-17")));
        site.admin.patch(CONTROL_PLANE, json!({"spec": {"replicas": 3}})).ok();
        await_machines(&fleet, 3);
    });
    assert_eq!((failures, assert_are_nodes(&cluster, &boxes)), (0, 3));
    assert_eq!(cluster.pods_talk("box-2", "box-3"), "hello from box-3");
    let identities = || {
        Vec::from_iter(
            fleet.machines().iter().map(|it| json!([it["metadata"]["uid"], it["status"]["addresses"][1]])),
        )
    };
    let before = identities();
    assert!(before.iter().all(|it| text(&it[1]["address"]).starts_with("10.254.0.")), "{before:?}");

    shop.hand_out(110..=119);
    boxes.iter().for_each(|host| await_lease(host, "192.168.1.11"));
    assert_eq!(cluster.pods_talk("box-3", "box-2"), "hello from box-2");
    await_machines(&fleet, 3);

    shop.set_uplink(false);
    boxes.iter().for_each(TestBox::power_off);
    shop.hand_out(210..=219);
    boxes.iter_mut().for_each(TestBox::power_on);
    boxes.iter().for_each(|host| await_lease(host, "192.168.1.21"));
    await_pods_on_site(&boxes[0], "box-2", "box-3");
    await_pods_on_site(&boxes[1], "box-1", "box-2");
    within(PATIENCE, "Cluster API has lost the site", || {
        (condition(&site.cluster("store-17"), "RemoteConnectionProbe")["status"] == "False").then_some(())
    });
    shop.set_uplink(true);
    await_machines(&fleet, 3);
    assert_eq!(identities(), before);

    let failures = failures_during(&cluster, || {
        boxes[0].power_off();
        site.admin.delete(&format!("{MACHINES}/{}", machine_on(&fleet, "box-1").unwrap())).ok();
        within(PATIENCE, "the first Machine is gone", || machine_on(&fleet, "box-1").is_none().then_some(()));
    });
    // Only a request that was under way on the lost box may fail.
    assert!(failures <= 1, "{failures} requests in a row failed");
    assert_eq!(assert_are_nodes(&cluster, &boxes[1..]), 2);
    assert_eq!(cluster.pods_talk("box-2", "box-3"), "hello from box-3");
}

#[test]
fn a_shop_from_the_cluster_class_has_a_worker_and_gives_its_boxes_back() {
    let lab = lab();
    let fleet = Fleet::start_behind(Door::Gateway, &lab, &lab.kubernetes, "");
    let (site, shop) = (fleet.site(), lab.shop());
    let boxes = [shop.boot("box-1", Debian::Bookworm), shop.boot("box-2", Debian::Trixie)];
    boxes.iter().for_each(|host| drop(fleet.join_by_script(host, "store-17")));
    let stock = boxes.each_ref().map(state);
    apply(&site, fleet.generate_shop("store-17 --worker-machine-count=1", "edge-topology"));
    await_machines(&fleet, 2);
    let (_connect, cluster) = fleet.connect("store-17");
    assert_eq!(cluster.pods_talk("box-2", "box-1"), "hello from box-1");
    site.await_health("store-17", "Healthy", "");

    delete(&site, "store-17");
    boxes.iter().zip(&stock).for_each(|(host, stock)| assert_is_stock_again(host, stock));
    until("the name is gone", || site.admin.list("/api/v1/namespaces/hostgate-system/services").len() == 1);
}
