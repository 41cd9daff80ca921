//! Hosts that have no part in an upgrade do not hold it up. The tests play the agents.

use serde_json::{Value, json};
use testbed::{Site, merged, until};

use crate::support::site;

fn bound() -> Value {
    json!({"spec": {"clusterName": "edge"}})
}

fn await_plan(site: &Site<'_>, name: &str, version: &str) -> Value {
    let has_it = |host: &Value| host["spec"]["plan"]["version"] == version;
    site.admin.await_object(&site.host_path(name), version, has_it)["spec"]["plan"].take()
}

fn apply(site: &Site<'_>, name: &str, version: &str) {
    let plan = await_plan(site, name, version);
    site.report_as(site.admin, name, json!({"appliedPlan": plan["hash"], "plan": plan})).ok();
}

#[test]
fn a_deleted_host_that_a_finalizer_holds_is_passed_by() {
    for held in ["a", "b"] {
        let site = site();
        site.add_cluster("edge", &[("version", "v1.0.0"), ("initial-host", "a")]);
        for name in ["a", "b", "c"] {
            site.add_ready_host(
                name,
                merged(bound(), json!({"metadata": {"finalizers": ["example.com/wipe"]}})),
            );
            apply(&site, name, "v1.0.0");
        }
        site.admin.delete(&site.host_path(held)).ok();
        site.annotate("edge", &[("version", "v2.0.0")]);
        for name in ["a", "b", "c"].into_iter().filter(|name| *name != held) {
            apply(&site, name, "v2.0.0");
        }
        assert_eq!(site.cli("status edge --wait=80s -o json").json()["runningVersions"], json!(["v2.0.0"]));
        assert_eq!(site.host(held)["spec"]["plan"]["version"], "v1.0.0");
    }
}

#[test]
fn a_spare_holds_nothing_up_once_it_is_unbound_or_while_that_is_refused() {
    let site = site();
    site.add_cluster("edge", &[("version", "v1.0.0")]);
    site.add_ready_host("box", bound());
    apply(&site, "box", "v1.0.0");
    site.await_cluster("edge", "HostsReported", "");
    site.add_ready_host("spare", bound());
    await_plan(&site, "spare", "v1.0.0");
    site.annotate("edge", &[("version", "v2.0.0")]);
    assert!(site.cli("status edge").ok().contains("The upgrade is waiting for spare"));
    site.cli("host unbind spare").ok();
    apply(&site, "box", "v2.0.0");

    // As a second replica leaves a claim that the Cluster turns out not to need.
    let claim = json!({"metadata": {"annotations": {"hostgate.dev/claimed-by": "edge"}}});
    site.add_host("surplus", merged(bound(), claim));
    let frozen = json!({"expression": "object.metadata.name != 'surplus'", "message": "frozen"});
    let (policy, path) = (site.enforce_on("hosts", "UPDATE", frozen), site.host_path("surplus"));
    until("the policy is in force", || {
        site.admin.patch(&format!("{path}?dryRun=All"), json!({"spec": {"unschedulable": true}})).code == 422
    });
    site.report_as(site.admin, "surplus", json!({})).ok();
    site.await_host("surplus", "Reporting");
    site.annotate("edge", &[("version", "v3.0.0")]);
    apply(&site, "box", "v3.0.0");
    site.admin.delete(&policy).ok();
    site.admin.await_object(&path, "is unbound", |host| host["spec"]["clusterName"].is_null());
}

#[test]
fn after_the_release_a_claimed_host_that_waits_for_a_machine_stays_when_another_joins() {
    let site = site();
    site.agent("claimed", &site.token(""), "--run-bootstrap --once").run().ok();
    site.add_ready_host("first", bound());
    let settings =
        [("host-selector", ""), ("min-hosts", "2"), ("initial-host", "first"), ("version", "v1.0.0")];
    site.add_cluster("edge", &settings);
    site.await_cluster("edge", "HostsReported", "");
    // Its plan shows that the planner has been over all three.
    site.add_ready_host("later", bound());
    await_plan(&site, "later", "v1.0.0");
    assert_eq!(site.host("claimed")["spec"]["clusterName"], "edge");
}
