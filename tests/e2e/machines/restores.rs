//! Restores from before a claim, in the order of the manual.

use serde_json::{Value, json};
use testbed::{Site, merged, text, until};

use super::{SHARED, await_condition, own_path, site};

/// What a backup keeps of an object.
fn backup(site: &Site<'_>, path: &str) -> (String, Value) {
    let assigned =
        json!({"uid": null, "resourceVersion": null, "creationTimestamp": null, "managedFields": null});
    (path.into(), merged(site.admin.get(path), json!({"metadata": assigned, "status": null})))
}

fn erase(site: &Site<'_>, path: &str) {
    // Or hostgate would put its finalizer back.
    let _ = site.admin.patch(path, json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}}));
    until("it is gone", || {
        let _ = site.admin.delete(path);
        site.admin.patch(path, json!({"metadata": {"finalizers": null}})).code == 404
    });
}

fn restore(site: &Site<'_>, saved: &[(String, Value)]) {
    saved.iter().rev().for_each(|(path, _)| erase(site, path));
    for (path, object) in saved {
        site.admin.create(path.rsplit_once('/').unwrap().0, object).ok();
    }
}

/// Backs up two Hosts and the waiting Machine `m`, has the first box run that, and restores the backup.
fn run_after_the_backup<'a>(site: &'a Site<'a>, change: Value) -> [testbed::ScriptedBox<'a>; 2] {
    let token = site.token("--cluster=edge --uses=2");
    let [mut first, mut second] = ["first", "second"].map(|name| site.scripted_box(name, &token));
    for host in [&mut first, &mut second] {
        host.says(json!({"disk": null}));
    }
    site.add_machine("m", "edge", json!({}));
    await_condition(site, "m", "Ready", "WaitingForHost", "");
    let mut saved =
        [site.host_path("first"), site.host_path("second"), own_path(site, "m")].map(|it| backup(site, &it));
    saved[2].1 = merged(saved[2].1.take(), change);
    first.says(json!({"disk": "first"}));
    first.bootstraps("Succeeded");
    await_condition(site, "m", "Ready", "Provisioned", "");
    restore(site, &saved);
    second.says(json!({"disk": "second"}));
    await_condition(site, "m", "Ready", "WaitingForHost", "first has not reported since");
    [first, second]
}

#[test]
fn a_machine_that_ran_after_its_backup_stays_with_its_box() {
    let site = site();
    let [mut first, _] = run_after_the_backup(&site, json!({}));
    first.says(json!({}));
    assert_eq!(await_condition(&site, "m", "Ready", "Provisioned", "")["spec"]["hostName"], "first");
    let host = site
        .admin
        .await_object(&site.host_path("first"), "has it", |host| host["spec"]["machine"]["name"] == "m");
    assert_eq!([&host["status"]["bootstrap"], &site.host("second")["spec"]["machine"]], [&Value::Null; 2]);
    assert_eq!(site.cli("host get first -o json").json()["state"], "Ready");
}

#[test]
fn one_from_a_backup_of_0_1_waits_beside_an_unknown_run_until_a_person_says_so() {
    let site = site();
    let [mut first, mut second] = run_after_the_backup(&site, json!({"spec": {"origin": null}}));
    first.says(json!({}));
    let machine =
        await_condition(&site, "m", "Ready", "WaitingForHost", "first runs a Machine that is not known");
    let message = text(&testbed::condition(&machine, "Ready")["message"]);
    site.hostgate.plane.kubectl(message.split_once("run: kubectl ").unwrap().1).run().ok();
    assert_eq!(second.bootstraps("Succeeded"), "m");
}

#[test]
fn hosts_that_a_selector_bound_stay_bound_while_their_cluster_is_yet_to_be_restored() {
    let site = SHARED.0.site();
    let token = site.token("--uses=3");
    let mut boxes = ["a", "spare"].map(|name| site.scripted_box(name, &token));
    site.add_cluster("edge", &[("min-hosts", "2"), ("host-selector", "")]);
    site.await_cluster("edge", "HostsReported", "");
    let [a, spare, cluster] = [site.host_path("a"), site.host_path("spare"), site.cluster_path("edge")]
        .map(|it| backup(&site, &it));
    [&a, &spare, &cluster].iter().for_each(|(path, _)| erase(&site, path));
    // hostgate has seen all that by the time that it has seen this.
    site.add_ready_host("marker", json!({"spec": {"unschedulable": true}}));
    site.await_host("marker", "Reporting");

    restore(&site, &[a, spare]);
    for host in &mut boxes {
        host.says(json!({}));
        site.await_host(&host.name, "Reporting");
    }
    restore(&site, &[cluster]);
    site.await_health("edge", "PlanPending", "no Machine runs on its hosts yet");
    assert_eq!(site.host("spare")["spec"]["clusterName"], "edge");

    site.admin.delete(&site.cluster_path("edge")).ok();
    site.admin
        .await_object(&site.host_path("spare"), "is free", |host| host["spec"]["clusterName"].is_null());
}

#[test]
fn it_also_finds_a_box_that_was_bound_only_after_the_backup() {
    let site = site();
    let mut host = site.scripted_box("box", &site.token(""));
    site.add_machine("m", "edge", json!({}));
    await_condition(&site, "m", "Ready", "WaitingForHost", "");
    let saved = [site.host_path("box"), own_path(&site, "m")].map(|it| backup(&site, &it));
    site.admin.patch(&site.host_path("box"), json!({"spec": {"clusterName": "edge"}})).ok();
    host.bootstraps("Succeeded");
    await_condition(&site, "m", "Ready", "Provisioned", "");
    restore(&site, &saved);
    host.says(json!({}));
    assert_eq!(await_condition(&site, "m", "Ready", "Provisioned", "")["spec"]["hostName"], "box");
}
