//! Claims on the capacity pool.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use testbed::{text, until};

use crate::support::{RELEASED, WAITING, first_revision, gate, own, revision, site, together};

fn in_rack(rack: &str) -> Value {
    json!({"metadata": {"labels": {"rack": rack}}})
}

#[test]
fn twenty_clusters_that_compete_for_thirty_hosts_get_none_twice_and_keep_no_partial_claim() {
    let hostgate = own();
    let _replicas = [hostgate.serve("--leader-elect=false"), hostgate.replica("--leader-elect=false")];
    let site = hostgate.site();
    let recording = site.admin.record(&[&site.hosts()]);
    together(0..20, |n| {
        site.add_cluster(&format!("edge-{n}"), &[("min-hosts", "4"), ("host-selector", "rack=a")])
    });
    together(0..30, |n| site.add_ready_host(&format!("box-{n}"), in_rack("a")));

    let released = || -> BTreeSet<String> {
        let clusters = site.admin.list(&site.clusters());
        clusters
            .iter()
            .filter(|cluster| gate(cluster) == RELEASED)
            .map(|cluster| text(&cluster["metadata"]["name"]))
            .collect()
    };
    let bound = || {
        let mut counts = BTreeMap::new();
        for host in
            site.admin.list(&site.hosts()).iter().filter(|host| host["spec"]["clusterName"].is_string())
        {
            *counts.entry(text(&host["spec"]["clusterName"])).or_insert(0) += 1;
        }
        counts
    };
    until("seven Clusters have four Hosts each", || released().len() == 7 && bound().values().eq(&[4; 7]));
    assert_eq!(bound(), released().into_iter().map(|name| (name, 4)).collect());
    let mut planned_for = BTreeMap::new();
    for host in recording.history().iter().filter(|host| host["spec"]["plan"].is_object()) {
        let cluster = &host["spec"]["plan"]["clusterUID"];
        assert_eq!(planned_for.entry(text(&host["metadata"]["name"])).or_insert(cluster.clone()), cluster);
    }
}

#[test]
fn a_cluster_claims_all_that_it_lacks_or_none_and_only_by_its_selector() {
    let site = site();
    let recording = site.admin.record(&[&site.hosts()]);
    site.add_cluster("no-selector", &[]);
    site.add_cluster("edge", &[("min-hosts", "3"), ("host-selector", "rack in (a,b)")]);
    site.add_ready_host("bound", json!({"spec": {"clusterName": "edge"}}));
    site.add_ready_host("a", in_rack("a"));
    site.add_ready_host("c", in_rack("c"));
    site.add_ready_host(
        "cordoned",
        json!({"metadata": {"labels": {"rack": "a"}}, "spec": {"unschedulable": true}}),
    );
    site.await_host("cordoned", "Reporting");
    site.await_cluster("edge", "WaitingForNodes", "1 of 3");

    let last = site.add_host("b", in_rack("b"));
    site.report_as(site.admin, "b", json!({})).ok();
    let claim = first_revision(&recording, |host| {
        host["metadata"]["annotations"]["hostgate.dev/claimed-by"].is_string()
    });
    assert!(claim > revision(&last), "a Host was claimed before the pool could satisfy the Cluster");
    site.await_cluster("edge", "HostsReported", "");
    let owners = ["a", "b", "c", "cordoned"].map(|name| site.host(name)["spec"]["clusterName"].take());
    assert_eq!(json!(owners), json!(["edge", "edge", null, null]));
    assert_eq!(gate(&site.cluster("no-selector")), WAITING);
}

#[test]
fn a_half_made_claim_that_cannot_be_completed_goes_to_a_cluster_that_it_satisfies() {
    let site = site();
    site.add_cluster("large", &[("min-hosts", "2"), ("host-selector", "")]);
    site.add_cluster("small", &[("host-selector", "")]);
    site.await_cluster("small", "WaitingForNodes", "");
    // As a crash between two claims leaves it.
    let claim = json!({
        "metadata": {"annotations": {"hostgate.dev/claimed-by": "large"}}, "spec": {"clusterName": "large"},
    });
    site.add_ready_host("box", claim);
    site.await_cluster("small", "HostsReported", "");
    assert_eq!(gate(&site.await_cluster("large", "WaitingForNodes", "0 of 2")), WAITING);
}

#[test]
fn a_host_with_a_plan_stays_bound_to_a_deleted_cluster_until_it_is_unbound() {
    let site = site();
    site.add_ready_host("box", json!({}));
    site.add_cluster("first", &[("host-selector", "")]);
    site.await_cluster("first", "HostsReported", "");
    site.admin.delete(&site.cluster_path("first")).ok();
    let second = site.add_cluster("second", &[("host-selector", "")]);
    site.await_cluster("second", "WaitingForNodes", "0 of 1");
    assert_eq!(
        (gate(&site.cluster("second")), &site.host("box")["spec"]["clusterName"]),
        (WAITING, &json!("first"))
    );

    let listed = site.cli("host list").ok();
    assert!(
        listed.contains("first (missing)")
            && site.cli("host list -o json").json()[0]["clusterMissing"] == true
    );

    site.cli("host unbind box").ends(0, "may still run the Cluster first");
    site.await_cluster("second", "HostsReported", "");
    assert_eq!(site.host("box")["spec"]["plan"]["clusterUID"], second["metadata"]["uid"]);
}

#[test]
fn a_cluster_waits_for_its_preset_initial_host() {
    let site = site();
    site.add_cluster("edge", &[("initial-host", "z"), ("host-selector", "")]);
    site.add_ready_host("a", json!({"spec": {"clusterName": "edge"}}));
    site.await_cluster("edge", "WaitingForNodes", "1 of 1 hosts ready; the initial Host z has not joined");
    site.add_ready_host("z", json!({}));
    site.await_cluster("edge", "HostsReported", "");
    assert_eq!(["a", "z"].map(|name| text(&site.host(name)["spec"]["plan"]["role"])), ["member", "initial"]);
}
