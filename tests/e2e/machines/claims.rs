//! Claims among many Machines, and past a Host that hostgate may not write.

use serde_json::json;
use testbed::{Installation, Site, until};

use super::{await_condition, site};
use crate::support::BINARY;

/// Returns the path whose deletion lifts the policy.
fn lock_the_host_a(site: &Site<'_>) -> String {
    let rule = json!({"expression": "object.metadata.name != 'a'", "message": "it is locked"});
    let policy = site.enforce_on("hosts", "UPDATE", rule);
    let dry_run = format!("{}?dryRun=All", site.host_path("a"));
    until("the policy is in force", || site.admin.patch(&dry_run, json!({})).code == 422);
    policy
}

#[test]
fn machines_pass_over_a_host_that_a_policy_locks_and_take_it_once_that_is_lifted() {
    let site = site();
    let token = site.token("--cluster=edge --uses=2");
    let [mut a, mut b] = ["a", "b"].map(|name| site.scripted_box(name, &token));
    let policy = lock_the_host_a(&site);
    site.add_machine("first", "edge", json!({}));
    assert_eq!(b.bootstraps("Succeeded"), "first");
    site.add_machine("second", "edge", json!({}));
    await_condition(&site, "second", "Ready", "WaitingForHost", "it is locked");
    site.admin.delete(&policy).ok();
    assert_eq!(a.bootstraps("Succeeded"), "second");
}

#[test]
fn clusters_pass_over_a_host_that_a_policy_locks() {
    let site = site();
    for name in ["a", "b", "c"] {
        site.add_ready_host(name, json!({}));
        site.await_host(name, "Reporting");
    }
    lock_the_host_a(&site);
    for (cluster, host) in [("first", "b"), ("second", "c")] {
        site.add_cluster(cluster, &[("host-selector", "")]);
        site.await_cluster(cluster, "HostsReported", "");
        assert_eq!(site.host(host)["spec"]["clusterName"], cluster);
    }
}

#[test]
fn boxes_that_arrive_one_by_one_cause_no_race_and_no_rewrite_among_the_machines_that_wait() {
    const MACHINES: usize = 12;
    let hostgate = Installation::with_the_provider(BINARY);
    let (_server, site) = (hostgate.serve(""), hostgate.site());
    site.add_bootstrap_data();
    site.add_provisioned_cluster("edge");
    let names = Vec::from_iter((0..MACHINES).map(|number| format!("node-{number:02}")));
    names.iter().for_each(|name| site.add_machine(name, "edge", json!({})));
    names.iter().for_each(|name| drop(await_condition(&site, name, "Ready", "WaitingForHost", "")));
    let token = site.token("--cluster=edge --uses=0");
    let (conflicts, recording) =
        (hostgate.plane.conflicts(), site.admin.record(&[&site.hostgate_machines()]));
    for number in 0..MACHINES {
        let machine = site.scripted_box(&format!("box-{number:02}"), &token).bootstraps("Succeeded");
        await_condition(&site, &machine, "Ready", "Provisioned", "");
    }
    let (conflicts, revisions) = (hostgate.plane.conflicts() - conflicts, recording.count());
    assert!(
        conflicts < MACHINES && revisions <= 7 * MACHINES,
        "{conflicts} conflicts, {revisions} revisions"
    );
}

#[test]
fn each_of_many_waiting_machines_names_a_host_that_does_not_fit_until_it_is_taken() {
    let site = site();
    let names = ["m1", "m2", "m3", "m4", "m5", "m6"];
    let mut host = site.scripted_box("box", &site.token("--cluster=edge"));
    host.says(json!({"disk": null}));
    names.iter().for_each(|name| site.add_machine(name, "edge", json!({})));
    for name in names {
        await_condition(&site, name, "Ready", "WaitingForHost", "box cannot write its state folder");
    }
    host.says(json!({"disk": "mended"}));
    let taker = host.bootstraps("Succeeded");
    for name in names.into_iter().filter(|name| *name != taker) {
        await_condition(&site, name, "Ready", "WaitingForHost", "no free Host");
    }
}
