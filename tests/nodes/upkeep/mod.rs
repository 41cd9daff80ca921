//! Upgrades in place, and certificates: real kubeadm from 1.33 to 1.34, in shops, through the tunnel.

mod certificates;
mod lone;
mod several;

use lab::{Debian, Fleet, Lab, PATIENCE, Shop, TestBox, Workload, tool};
use serde_json::{Value, json};
use testbed::{Door, condition, text, within};

use crate::{
    clusters::apply,
    shops::{CONTROL_PLANE, await_machines},
};

const JOURNAL: &str = "/var/lib/hostgate/machine.json";

/// With the older release for new clusters, and the newer one to be had.
fn fleet(lab: &Lab) -> Fleet<'_> {
    Fleet::start_behind(Door::Gateway, lab, &lab.older_kubernetes, "")
}

fn lone_box<'a>(fleet: &Fleet<'a>, shop: &Shop<'a>, flags: &str) -> TestBox<'a> {
    apply(&fleet.site(), fleet.generate_shop("store-17", "edge"));
    let host = shop.boot("box-1", Debian::Trixie);
    fleet.join_by_script(&host, &format!("store-17 {flags}"));
    await_machines(fleet, 1);
    host
}

fn set_version(fleet: &Fleet<'_>, version: &str) {
    fleet.site().admin.patch(CONTROL_PLANE, json!({"spec": {"version": version}})).ok();
}

/// As the box's own disk has it.
fn step(host: &TestBox<'_>) -> String {
    let journal: Value = host.read(JOURNAL).parse().unwrap_or_default();
    journal["run"]["upkeep"]["upgrade"]["step"].as_str().unwrap_or_default().into()
}

fn manifest(host: &TestBox<'_>, part: &str) -> String {
    host.read(&format!("/etc/kubernetes/manifests/{part}.yaml"))
}

/// Puts a script in the place of a part's image on this box, so that kubeadm does not pull the real one.
fn spoil(lab: &Lab, host: &TestBox<'_>, part: &str, script: &str) -> String {
    let name = lab.image_name(&lab.kubernetes, part);
    let file = lab
        .sandbox
        .path(&lab.sandbox.write(part, format!("#!/bin/busybox sh\n{script}\nexec busybox sleep 9999\n")));
    let (inside, busybox) = (format!("/bin/{part}"), tool("roots/prepared/bin/busybox"));
    host.load_image(&lab.image(
        &name,
        &[(&inside, &file), ("/bin/busybox", &busybox)],
        json!({"Env": ["PATH=/bin"]}),
    ));
    name
}

#[track_caller]
fn await_health(fleet: &Fleet<'_>, reason: &str, words: &str) {
    let mut last = Value::Null;
    within(PATIENCE, &format!("the Cluster is {reason}: {words}"), || {
        let health = condition(&fleet.site().cluster("store-17"), "HostsHealthy");
        if health["message"] != last {
            eprintln!("{:.0} {} {}", jiff::Timestamp::now(), health["reason"], health["message"]);
            last = health["message"].clone();
        }
        (health["reason"] == reason && text(&health["message"]).contains(words)).then_some(())
    });
}

/// Of the Machines that have Nodes, and of those Nodes.
fn identities(fleet: &Fleet<'_>, cluster: &Workload<'_>) -> Vec<Value> {
    let machines = fleet.machines().into_iter().filter(|it| it["status"]["nodeRef"].is_object());
    machines.chain(cluster.admin.list("/api/v1/nodes")).map(|it| it["metadata"]["uid"].clone()).collect()
}

/// Waits as a user would, and then holds Cluster API and the cluster to it.
#[track_caller]
fn await_version(fleet: &Fleet<'_>, cluster: &Workload<'_>, version: &str, machines: usize) {
    let mut wait = fleet.management.hostgate.cli("status store-17 --wait 40m").spawn();
    within(PATIENCE * 3, "the wait is over", || (!wait.is_running()).then_some(()));
    eprintln!("{}", wait.log());
    let shown = wait.finish().ok();
    assert!(shown.contains(&format!("running {version}")), "{shown}");
    within(PATIENCE, "Cluster API has only Machines that are up to date", || {
        let all = fleet.machines();
        let is_done =
            |it: &Value| it["spec"]["version"] == version && condition(it, "UpToDate")["status"] == "True";
        (all.len() == machines && all.iter().all(is_done)).then_some(())
    });
    assert_eq!(cluster.admin.get("/version")["gitVersion"], version);
    for node in cluster.admin.list("/api/v1/nodes") {
        assert_eq!(
            (&node["status"]["nodeInfo"]["kubeletVersion"], &node["spec"]["unschedulable"]),
            (&json!(version), &Value::Null)
        );
    }
}

#[track_caller]
fn await_kube_proxy(cluster: &Workload<'_>, version: &str) {
    within(PATIENCE, "kube-proxy follows", || {
        let pods =
            cluster.admin.list("/api/v1/namespaces/kube-system/pods?labelSelector=k8s-app%3Dkube-proxy");
        let is_new = |pod: &Value| {
            text(&pod["spec"]["containers"][0]["image"]).ends_with(version)
                && condition(pod, "Ready")["status"] == "True"
        };
        (!pods.is_empty() && pods.iter().all(is_new)).then_some(())
    });
}
