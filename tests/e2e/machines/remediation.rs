//! Which Machines hostgate lets a MachineHealthCheck see.

use serde_json::{Value, json};
use testbed::Site;

use super::{
    age_conditions, await_condition, delete_machine, machine_path, own_path, set_node, set_reach, site,
};

#[track_caller]
fn await_hold(site: &Site<'_>, name: &str, is_held: bool) -> Value {
    site.admin.await_object(&machine_path(site, name), &format!("is held: {is_held}"), |machine| {
        machine["metadata"]["annotations"]["cluster.x-k8s.io/skip-remediation"].is_string() == is_held
    })
}

#[track_caller]
fn await_verdict(site: &Site<'_>, name: &str, reason: &str) {
    await_condition(site, name, "Replaceable", reason, "");
    await_hold(site, name, !["SpareHost", "Retry"].contains(&reason));
}

#[test]
fn a_silent_machine_is_let_go_only_for_a_spare_of_its_own_at_a_settled_site() {
    let site = site();
    let token = site.token("--cluster=edge --uses=0");
    for name in ["a", "b", "c"] {
        site.add_machine(name, "edge", json!({}));
        await_hold(&site, name, true);
        site.scripted_box(name, &token).bootstraps("Succeeded");
        set_node(&site, name, "True", "v1.34.0");
        age_conditions(&site, &site.host_path(name), 60);
    }
    set_reach(&site, "True", 60);
    set_node(&site, "b", "Unknown", "v1.34.0");
    await_verdict(&site, "b", "NoSpareHost");
    assert!(site.cli("status edge").ok().contains("no other Host can take its place"));

    set_reach(&site, "False", 0);
    await_verdict(&site, "b", "SiteOutOfReach");
    site.scripted_box("spare", &token);
    set_reach(&site, "True", 0);
    await_verdict(&site, "b", "SiteJustBack");
    set_reach(&site, "True", 6);
    age_conditions(&site, &own_path(&site, "b"), 6);
    await_verdict(&site, "b", "SpareHost");

    // One spare is not enough for two, and with a limit of one, two are an outage.
    set_node(&site, "c", "Unknown", "v1.34.0");
    await_verdict(&site, "c", "NoSpareHost");
    let check = json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "MachineHealthCheck", "metadata": {"name": "edge"},
        "spec": {"clusterName": "edge", "remediation": {"triggerIf": {"unhealthyLessThanOrEqualTo": 1}}},
    });
    let checks = format!("/apis/cluster.x-k8s.io/v1beta2/namespaces/{}/machinehealthchecks", site.name);
    site.admin.create(&checks, &check).ok();
    await_verdict(&site, "b", "Outage");

    // The outage ends with the first box that is back, and the second gets its five minutes.
    set_node(&site, "c", "True", "v1.34.0");
    await_verdict(&site, "b", "SiteJustBack");

    // A person has the last word. A share of one Machine is none, so the health check is shown the sound ones.
    let share = json!({"spec": {"remediation": {"triggerIf": {"unhealthyLessThanOrEqualTo": "50%"}}}});
    site.admin.patch(&format!("{checks}/edge"), share).ok();
    let asked = json!({"metadata": {"annotations": {"cluster.x-k8s.io/remediate-machine": ""}}});
    site.admin.patch(&machine_path(&site, "a"), asked).ok();
    await_hold(&site, "a", false);
    await_hold(&site, "c", false);
    let withdrawn = json!({"metadata": {"annotations": {"cluster.x-k8s.io/remediate-machine": null}}});
    site.admin.patch(&machine_path(&site, "a"), withdrawn).ok();
    await_hold(&site, "c", true);
}

#[test]
fn failed_bootstraps_are_retried_in_turn_with_a_growing_pause_while_waiting_machines_stay_held() {
    let site = site();
    let token = site.token("--cluster=edge --uses=0");
    let [mut first, _second] = ["a", "b"].map(|name| {
        site.add_machine(name, "edge", json!({}));
        let mut host = site.scripted_box(name, &token);
        host.bootstraps("Failed");
        await_condition(&site, name, "Replaceable", "RetryPause", "a pause of 1m");
        host
    });
    site.add_machine("waiting", "edge", json!({}));
    await_hold(&site, "waiting", true);

    age_conditions(&site, &own_path(&site, "a"), 1);
    await_verdict(&site, "a", "Retry");
    assert!(
        await_hold(&site, "a", false)["metadata"]["annotations"]["cluster.x-k8s.io/remediate-machine"]
            .is_string()
    );
    age_conditions(&site, &own_path(&site, "b"), 1);
    await_verdict(&site, "b", "AnotherFirst");

    delete_machine(&site, "a", || first.cleans(json!({})));
    await_verdict(&site, "b", "Retry");
    assert_eq!(first.bootstraps("Failed"), "waiting");
    await_condition(&site, "waiting", "Replaceable", "RetryPause", "a pause of 2m");
}
