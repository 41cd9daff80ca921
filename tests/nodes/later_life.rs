//! What happens to a cluster of Machines after it is built: an upgrade, a dead box and a move.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use lab::{Boot, Fleet, PATIENCE, TestBox, Workload};
use serde_json::{Value, json};
use testbed::{Api, Door, Plane, condition, text, until, within};

use crate::{
    clusters::{FAST, INFRASTRUCTURE, MACHINES, apply, assert_are_nodes, machine_on},
    lab,
};

/// A client for each API server itself, past the load balancer.
fn api_servers(cluster: &Workload<'_>, boxes: &[TestBox<'_>]) -> Vec<Api> {
    let config = cluster.kubectl("config view --raw -o json").run().json();
    let direct = |host: &TestBox<'_>| {
        let mut config = config.clone();
        config["clusters"][0]["cluster"]["server"] = json!(format!("https://{}:6443", host.address));
        Api::new(&config)
    };
    boxes.iter().map(direct).collect()
}

#[test]
fn three_control_plane_nodes_roll_to_the_next_minor_release_without_a_spare() {
    let lab = lab();
    let fleet = Fleet::start_with(&lab, &lab.older_kubernetes, "");
    let (site, new) = (fleet.site(), &lab.kubernetes.version);
    apply(&site, fleet.generate("edge", 3, 0, &[("CONTROL_PLANE_MAX_SURGE", "0")]));
    let (token, boxes) =
        (site.token("--cluster=edge --uses=3"), ["box-1", "box-2", "box-3"].map(|it| fleet.boot(it)));
    boxes.iter().for_each(|host| fleet.join(host, &token, FAST));
    let cluster = fleet.await_nodes("edge", 3);
    let versions = || -> Vec<Value> {
        fleet
            .machines()
            .iter()
            .map(|machine| machine["status"]["nodeInfo"]["kubeletVersion"].clone())
            .collect()
    };
    until("all three are old", || versions() == [lab.older_kubernetes.version.as_str(); 3]);
    let kept = "/api/v1/namespaces/default/configmaps/kept";
    cluster
        .admin
        .create("/api/v1/namespaces/default/configmaps", &json!({"metadata": {"name": "kept"}}))
        .ok();

    let (servers, is_over) = (api_servers(&cluster, &boxes), AtomicBool::new(false));
    let rounds = thread::scope(|scope| {
        let traffic = scope.spawn(|| {
            let mut rounds = Vec::new();
            while !is_over.load(Relaxed) {
                // A write needs etcd's quorum. As behind a balancer, one that fails goes to the next server.
                let count = json!({"data": {"round": rounds.len().to_string()}});
                rounds.push(servers.iter().any(|server| server.patch(kept, count.clone()).code == 200));
                thread::sleep(Duration::from_millis(500));
            }
            rounds
        });
        let roll = scope.spawn(|| {
            let path = "/apis/controlplane.cluster.x-k8s.io/v1beta2/namespaces/default/kubeadmcontrolplanes";
            site.admin.patch(&format!("{path}/edge-control-plane"), json!({"spec": {"version": new}})).ok();
            within(PATIENCE, "all three are new", || (versions() == [new.as_str(); 3]).then_some(()));
            fleet.await_nodes("edge", 3);
        });
        let outcome = roll.join();
        is_over.store(true, Relaxed);
        outcome.unwrap();
        traffic.join().unwrap()
    });
    assert!(rounds.len() > 20 && rounds.iter().all(|was_written| *was_written), "{rounds:?}");
    assert_eq!(assert_are_nodes(&cluster, &boxes), 3);
    for server in servers {
        assert_eq!(server.get("/version")["gitVersion"], *new);
    }
}

#[test]
fn a_cluster_of_the_class_gets_its_nodes_and_a_dead_worker_is_replaced_and_cleans_when_it_returns() {
    let lab = lab();
    let fleet = Fleet::start_with(&lab, &lab.kubernetes, "--host-timeout=30s");
    let site = fleet.site();
    apply(&site, fleet.generate("edge --flavor=topology", 1, 1, &[("NODE_SILENCE_TIMEOUT_SECONDS", "15")]));
    assert_eq!(site.await_cluster("edge", "WaitingForNodes", "")["spec"]["infrastructureRef"], Value::Null);
    let mut boxes = ["box-1", "box-2", "box-3"].map(|name| fleet.boot(name));
    let token = site.token("--cluster=edge --uses=3");
    for host in &boxes {
        fleet.join(host, &token, FAST);
        site.await_host(&host.name, "Reporting");
    }
    let cluster = fleet.await_nodes("edge", 2);
    assert_eq!(assert_are_nodes(&cluster, &boxes[..2]), 1);

    until("its kubelet is not to register again", || {
        boxes[1].read("/var/lib/kubelet/config.yaml").contains("registerNode")
    });
    // So that the kubelet is first when the box returns.
    boxes[1].sh("systemctl disable hostgate-agent").ok();
    boxes[1].power_off();
    within(PATIENCE, "the spare is a Node, and the old Machine gone", || {
        machine_on(&fleet, "box-3").filter(|_| fleet.machines().len() == 2)
    });
    fleet.await_nodes("edge", 2);
    let state = || site.cli("host list -o json").json()[1]["state"].take();
    assert_eq!(state(), "Dirty");

    let recording = site.admin.record(&[&site.hosts()]);
    boxes[1].power_on();
    let is_missed = |log: String| {
        log.contains("Error updating node status") || log.contains("Unable to update node status")
    };
    within(PATIENCE, "its kubelet misses its Node", || is_missed(boxes[1].journal("kubelet")).then_some(()));
    boxes[1].sh("systemctl start hostgate-agent").ok();
    within(PATIENCE, "the old box is free", || (state() == "Ready").then_some(()));
    boxes[1].sh("test ! -e /etc/kubernetes/kubelet.conf; ! systemctl is-active kubelet").ok();
    let history = recording.history();
    let freed =
        history.iter().find(|host| host["metadata"]["name"] == "box-2" && host["spec"]["machine"].is_null());
    assert!(freed.unwrap()["status"]["report"]["agent"]["cleaned"].is_string());
    assert_eq!(cluster.admin.read("/api/v1/nodes/box-2").code, 404);

    // A Node that is deleted by mistake comes back with the box's next boot, as on any cluster.
    until("its kubelet is not to register again", || {
        boxes[2].read("/var/lib/kubelet/config.yaml").contains("registerNode")
    });
    cluster.admin.delete("/api/v1/nodes/box-3").ok();
    boxes[2].power_cycle();
    until("the Node is back", || cluster.admin.read("/api/v1/nodes/box-3").code == 200);
}

testbed::through_both_doors!(
    clusterctl_move_is_held_until_a_handover_and_then_takes_the_cluster_and_its_hosts_along
);

fn clusterctl_move_is_held_until_a_handover_and_then_takes_the_cluster_and_its_hosts_along(door: Door) {
    let lab = lab();
    let [source, target] = [door; 2].map(|door| Fleet::start_behind(door, &lab, &lab.kubernetes, ""));
    let (site, there) = (source.site(), target.site());
    // Behind the gateway, the site has a tunnel.
    let flavor = if door == Door::Gateway { "--flavor=edge" } else { "" };
    apply(&site, source.generate(&format!("edge {flavor}"), 1, 1, &[]));
    let (token, boxes) =
        (site.token("--cluster=edge --uses=0"), ["box-1", "box-2"].map(|name| source.boot(name)));
    for host in &boxes {
        source.join(host, &token, FAST);
        site.await_host(&host.name, "Reporting");
    }
    let removed = ["deleted", "revoked"].map(|name| lab.boot(name, Boot::Light));
    let kubeconfig = source.management.bootstrap_kubeconfig(&site.token("--uses=0"));
    let agents = removed.each_ref().map(|host| host.agent(&kubeconfig, FAST).spawn());
    source.await_nodes("edge", 2);
    // The agent notes whether its Node takes Pods only at its next look.
    let what_ran = |host: &TestBox<'_>| {
        host.sh("grep -v takesPods /var/lib/hostgate/machine.json; pgrep -x kubelet").ok()
    };
    let before = boxes.each_ref().map(what_ran);

    let to = format!("--to-kubeconfig={}", there.sandbox.path(Plane::KUBECONFIG).display());
    let start_move = || source.management.clusterctl(&format!("move -n default -v 5 {to}")).spawn();
    let await_note = |words: &str| until(words, || site.cli("status edge").ok().contains(words));
    let mut held = start_move();
    held.says("Move blocked by");
    await_note("a `clusterctl move` is held: the Host box-1 has not confirmed a handover");

    // That move has not seen these Hosts' labels, so it must stay held.
    let server = target.management.door_to(there.hostgate.door_port());
    site.cli(&format!("host handover --all {to} --server={server}")).ok();
    await_note("is held: unpause the Cluster");
    assert!(held.is_running() && there.admin.list(&there.clusters()).is_empty());
    drop(held);
    site.admin.patch(&site.cluster_path("edge"), json!({"spec": {"paused": false}})).ok();
    site.admin.delete(&site.host_path("deleted")).ok();
    site.cli("host revoke revoked").ok();
    let machines = format!("{INFRASTRUCTURE}/hostgatemachines");
    until("nothing holds the move, and the revoked Host stays", || {
        let is_held =
            |it: &Value| it["metadata"]["annotations"]["clusterctl.cluster.x-k8s.io/block-move"].is_string();
        !site.admin.list(&machines).iter().any(is_held)
            && site.host("revoked")["metadata"]["labels"].is_null()
    });

    start_move().finish().ok();
    boxes.iter().for_each(|host| drop(there.await_host(&host.name, "Reporting")));
    let cluster = target.await_nodes("edge", 2);
    until("its Machines have their Hosts", || {
        there
            .admin
            .list(&machines)
            .iter()
            .all(|machine| condition(machine, "HostReporting")["status"] == "True")
    });
    assert_eq!(boxes.each_ref().map(what_ran), before);

    let worker = machine_on(&target, "box-2").unwrap();
    there.admin.delete(&format!("{MACHINES}/{worker}")).ok();
    within(PATIENCE, "the worker is replaced", || machine_on(&target, "box-2").filter(|new| *new != worker));
    target.await_nodes("edge", 2);
    assert_eq!(assert_are_nodes(&cluster, &boxes), 1);
    assert_eq!(what_ran(&boxes[0]), before[0]);

    agents.iter().for_each(|agent| agent.says("only certifies keys that Hosts hold"));
    let names = |site: &testbed::Site<'_>| -> Vec<String> {
        site.admin.list(&site.hosts()).iter().map(|host| text(&host["metadata"]["name"])).collect()
    };
    assert_eq!([names(&site).join(" "), names(&there).join(" ")], ["revoked", "box-1 box-2"]);
}
