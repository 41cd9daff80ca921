//! When a Cluster of Machines is healthy, and what is said while it is not.

use serde_json::json;
use testbed::{Installation, Site, condition, text, until};

use super::{SHARED, age_conditions, await_condition, machine_path, own_path, set_node, set_reach, site};
use crate::support::{BINARY, audit_lines, column, person};

#[test]
fn a_cluster_is_healthy_once_each_machine_has_its_node_on_its_version() {
    let hostgate = Installation::with_the_provider(BINARY);
    let (server, site) = (hostgate.serve("--log-format=json"), hostgate.site());
    site.add_provisioned_cluster("edge");
    site.add_bootstrap_data();
    let mut host = site.scripted_box("box", &site.token("--cluster=edge"));
    site.await_health("edge", "PlanPending", "no Machine runs on its hosts yet");
    site.add_machine("node", "edge", json!({}));
    site.await_health("edge", "PlanPending", "the Machine node is not bootstrapped yet");
    host.bootstraps("Failed");
    host.says(json!({"run": {"message": "exit status 1"}}));
    site.await_health("edge", "BootstrapFailed", "exit status 1");
    server.await_metric(r#"machines_by_reason{reason="BootstrapFailed"}"#, 1);
    assert!(site.cli("status --unhealthy").ok().contains("the Machine node failed"));

    host.says(json!({"run": {"phase": "Succeeded", "message": null}}));
    let cause = format!("no Node has the provider id hostgate://{}/box", site.name);
    site.await_health("edge", "PlanPending", &cause);
    await_condition(&site, "node", "Ready", "Provisioned", "");
    age_conditions(&site, &own_path(&site, "node"), 5);
    site.await_health("edge", "NodeMissing", &cause);
    let wait = format!("status edge -o json --kubeconfig={}", person(&site, "olga", "hostgate-operator"));
    site.cli(&format!("{wait} --wait=1s")).ends(1, &cause);
    assert_eq!(site.cli(&wait).json()["runningVersions"], json!([]));

    set_node(&site, "node", "True", "v1.33.4");
    site.await_health("edge", "PlanPending", "the Machine node does not run v1.34.0");
    assert_eq!(site.cli(&wait).json()["runningVersions"], json!(["v1.33.4"]));
    set_node(&site, "node", "Unknown", "v1.34.0");
    site.await_health("edge", "NodeMissing", "its Node is not ready: Kubelet stopped posting");
    set_node(&site, "node", "True", "v1.34.0");
    site.await_health("edge", "Healthy", "");
    server.await_metric(r#"hosts_by_version{version="v1.34.0"}"#, 1);
    assert_eq!(site.cli(&format!("{wait} --wait=80s")).json()["runningVersions"], json!(["v1.34.0"]));
    set_reach(&site, "False", 0);
    site.await_health("edge", "NodeMissing", "no longer reaches");
    set_reach(&site, "True", 0);
    site.annotate("edge", &[("version", "v1.35.0")]);
    site.cli(&format!("{wait} --wait=1s")).ends(1, "the Machine node does not run v1.35.0");

    let actions = column(&audit_lines(&server, &site, "box").into(), "action");
    assert_eq!(actions.iter().filter(|it| *it == "Claimed").count(), 1);
    until("the claim is an Event", || site.events("box").contains(&"Claimed".into()));
}

fn add_control_plane(site: &Site<'_>, spec: serde_json::Value) -> String {
    let group = "controlplane.cluster.x-k8s.io";
    let all = format!("/apis/{group}/v1beta2/namespaces/{}/controlplanes", site.name);
    let metadata = json!({"name": "edge"});
    let object = json!({"apiVersion": format!("{group}/v1beta2"), "kind": "ControlPlane", "metadata": metadata, "spec": spec});
    site.admin.create(&all, &object).ok();
    let reference = json!({"apiGroup": group, "kind": "ControlPlane", "name": "edge"});
    site.admin.patch(&site.cluster_path("edge"), json!({"spec": {"controlPlaneRef": reference}})).ok();
    format!("{all}/edge")
}

#[test]
fn a_wait_does_not_pass_before_a_new_version_of_the_control_plane_has_begun_to_roll() {
    let site = site();
    let control_plane =
        add_control_plane(&site, json!({"version": "v1.34.0", "replicas": 1, "machineTemplate": {}}));
    site.add_machine("node", "edge", json!({}));
    let label = json!({"metadata": {"labels": {"cluster.x-k8s.io/control-plane": ""}}});
    site.admin.patch(&machine_path(&site, "node"), label).ok();
    site.scripted_box("box", &site.token("--cluster=edge")).bootstraps("Succeeded");
    set_node(&site, "node", "True", "v1.34.0");
    let wait = format!("status edge --kubeconfig={}", person(&site, "olga", "hostgate-operator"));
    site.cli(&format!("{wait} --wait=80s")).ok();
    site.admin.patch(&control_plane, json!({"spec": {"version": "v1.35.0"}})).ok();
    site.cli(&format!("{wait} --wait=1s")).ends(1, "edge wants v1.35.0");
}

/// A waiting Cluster and its HostgateCluster, neither with an endpoint. Returns the path of the latter.
fn add_cluster_without_an_endpoint(site: &Site<'_>) -> String {
    let group = "infrastructure.cluster.x-k8s.io";
    let reference = json!({"apiGroup": group, "kind": "HostgateCluster", "name": "edge"});
    let cluster = site
        .try_cluster("edge", json!({"spec": {"controlPlaneEndpoint": null, "infrastructureRef": reference}}))
        .ok();
    let owner = json!({"apiVersion": cluster["apiVersion"], "kind": "Cluster", "name": "edge", "uid": cluster["metadata"]["uid"]});
    let own = json!({
        "apiVersion": format!("{group}/v1alpha1"), "kind": "HostgateCluster",
        "metadata": {"name": "edge", "ownerReferences": [owner]}, "spec": {},
    });
    let all = format!("/apis/{group}/v1alpha1/namespaces/{}/hostgateclusters", site.name);
    site.admin.create(&all, &own).ok();
    format!("{all}/edge")
}

#[test]
fn a_lone_box_without_a_default_route_is_named_as_the_cause() {
    let site = SHARED.0.site();
    let mut host = site.scripted_box("box", &site.token("--cluster=edge"));
    host.says(json!({"mainAddress": null}));
    let own = add_cluster_without_an_endpoint(&site);
    site.await_health("edge", "NoEndpoint", "box has no default route");
    assert!(site.cli("status edge").ok().contains("box has no default route"));
    assert_eq!(site.cli("status -o json").json()[0]["problems"][0]["reason"], "NoEndpoint");
    host.says(json!({"mainAddress": "192.0.2.7"}));
    site.admin.await_object(&own, "has it", |own| own["spec"]["controlPlaneEndpoint"]["host"] == "192.0.2.7");
}

#[test]
fn only_a_control_plane_on_machines_gets_a_hosts_address_as_its_endpoint() {
    for (spec, expected) in
        [(json!({"replicas": 2}), None), (json!({"machineTemplate": {}}), Some("192.0.2.1"))]
    {
        let site = SHARED.0.site();
        let own = add_cluster_without_an_endpoint(&site);
        add_control_plane(&site, spec);
        let mut host = site.scripted_box("box", &site.token("--cluster=edge"));
        let own =
            site.admin.await_object(&own, "is ready", |own| condition(own, "Ready")["status"] == "True");
        assert_eq!(own["spec"]["controlPlaneEndpoint"]["host"].as_str(), expected);
        assert_eq!(own["status"]["initialization"]["provisioned"], true);

        let provisioned = json!({"status": {"initialization": {"infrastructureProvisioned": true}}});
        site.admin.patch(&format!("{}/status", site.cluster_path("edge")), provisioned).ok();
        site.add_bootstrap_data();
        site.add_machine("worker", "edge", json!({}));
        if expected.is_none() {
            assert_eq!(host.bootstraps("Succeeded"), "worker");
        } else {
            let waiting = await_condition(&site, "worker", "Ready", "WaitingForHost", "");
            assert!(text(&condition(&waiting, "Ready")["message"]).contains("kept for the control plane"));
        }
    }
}
