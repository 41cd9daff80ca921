//! The provider, with the test in the parts of Cluster API and of the boxes.

mod claims;
mod health;
mod remediation;
mod restores;
mod wiping;

use std::{sync::LazyLock, time::Duration};

use serde_json::{Value, json};
use testbed::{Installation, Server, Site, condition, text, until};

use crate::support::BINARY;

static SHARED: LazyLock<(Installation, Server)> = LazyLock::new(|| {
    let hostgate = Installation::with_the_provider(BINARY);
    let server = hostgate.serve("--log-format=json --host-timeout=10m");
    (hostgate, server)
});

/// A namespace with bootstrap data, and the Cluster `edge`, which is ready for Machines.
fn site() -> Site<'static> {
    let site = SHARED.0.site();
    site.add_bootstrap_data();
    site.add_provisioned_cluster("edge");
    site
}

fn own_path(site: &Site<'_>, name: &str) -> String {
    format!("{}/{name}", site.hostgate_machines())
}

fn machine_path(site: &Site<'_>, name: &str) -> String {
    format!("/apis/cluster.x-k8s.io/v1beta2/namespaces/{}/machines/{name}", site.name)
}

/// The HostgateMachine, once this condition has this reason and these words.
#[track_caller]
fn await_condition(site: &Site<'_>, name: &str, kind: &str, reason: &str, words: &str) -> Value {
    site.admin.await_object(&own_path(site, name), &format!("is {reason}: {words}"), |machine| {
        let found = condition(machine, kind);
        found["reason"] == reason && text(&found["message"]).contains(words)
    })
}

/// Gives the Machine a Node, whose `Ready` has this status.
fn set_node(site: &Site<'_>, name: &str, ready: &str, version: &str) {
    let ready =
        json!({"type": "NodeReady", "status": ready, "message": "Kubelet stopped posting node status."});
    let status =
        json!({"nodeRef": {"name": name}, "nodeInfo": {"kubeletVersion": version}, "conditions": [ready]});
    site.admin.patch(&machine_path(site, name), json!({"status": status})).ok();
}

/// Deletes a Machine as Cluster API does, with `meanwhile` as the box's part.
#[track_caller]
fn delete_machine(site: &Site<'_>, name: &str, meanwhile: impl FnOnce()) {
    let (admin, path, own) = (site.admin, machine_path(site, name), own_path(site, name));
    admin.patch(&path, json!({"metadata": {"finalizers": ["machine.cluster.x-k8s.io"]}})).ok();
    admin.delete(&path).ok();
    let drained = json!({"type": "Deleting", "status": "True", "reason": "WaitingForInfrastructureDeletion"});
    admin.patch(&path, json!({"status": {"conditions": [drained]}})).ok();
    until("its deletion is let through", || admin.delete(&own).code == 200);
    meanwhile();
    until("the HostgateMachine is gone", || admin.read(&own).code == 404);
    admin.patch(&path, json!({"metadata": {"finalizers": null}})).ok();
}

fn minutes_ago(minutes: u64) -> String {
    format!("{:.0}", jiff::Timestamp::now() - Duration::from_mins(minutes))
}

/// Makes the conditions of an object this old.
fn age_conditions(site: &Site<'_>, path: &str, minutes: u64) {
    let mut conditions = site.admin.get(path)["status"]["conditions"].take();
    for condition in conditions.as_array_mut().unwrap() {
        condition["lastTransitionTime"] = minutes_ago(minutes).into();
    }
    site.admin.patch(&format!("{path}/status"), json!({"status": {"conditions": conditions}})).ok();
}

fn set_reach(site: &Site<'_>, status: &str, minutes: u64) {
    let probe = json!({
        "type": "RemoteConnectionProbe", "status": status, "reason": "Probed", "message": "",
        "lastTransitionTime": minutes_ago(minutes),
    });
    site.admin
        .patch(&format!("{}/status", site.cluster_path("edge")), json!({"status": {"conditions": [probe]}}))
        .ok();
}
