//! The health and the audit trail of a Cluster of Machines. The test plays Cluster API and the box, and runs nothing.

use serde_json::{Value, json};
use testbed::{Installation, text, until};

use crate::support::{BINARY, audit_lines, column, person};

#[test]
fn a_cluster_is_healthy_once_its_machines_are_provisioned_on_its_version() {
    let hostgate = Installation::with_the_provider(BINARY);
    let (server, site) = (hostgate.serve("--log-format=json"), hostgate.site());
    let (admin, namespace) = (site.admin, &site.name);
    site.add_cluster("edge", &[("version", "v1.34.0")]);
    let provisioned = json!({"status": {"initialization": {"infrastructureProvisioned": true}}});
    admin.patch(&format!("{}/status", site.cluster_path("edge")), provisioned).ok();
    let (token, disk) = (site.token("--cluster=edge"), site.disk("box"));
    site.agent("box", &token, "--run-bootstrap --cleanup=/bin/true --once").run().ok();
    let host =
        testbed::Api::new(&testbed::documents(&site.sandbox.read(&format!("{disk}/kubeconfig"))).remove(0));
    site.await_health("edge", "PlanPending", "no Machine runs on its hosts yet");

    let secret = json!({"metadata": {"name": "data"}, "stringData": {"value": "#cloud-config\n"}});
    admin.create(&format!("/api/v1/namespaces/{namespace}/secrets"), &secret).ok();
    site.add_machine("node", "edge", json!({}));
    let sealed =
        admin.await_object(&site.host_path("box"), "has data", |it| it["status"]["bootstrap"].is_object());
    site.await_health("edge", "PlanPending", "the Machine node is not bootstrapped yet");

    let report = |phase: &str, message: Value| {
        let run = json!({"id": text(&sealed["spec"]["machine"]["id"]), "phase": phase, "message": message});
        let time = jiff::Timestamp::now();
        site.report_as(&host, "box", json!({"time": time, "agent": {"time": time, "run": run}})).ok();
    };
    report("Failed", "exit status 1".into());
    site.await_health("edge", "BootstrapFailed", "exit status 1");
    server.await_metric(r#"machines_by_reason{reason="BootstrapFailed"}"#, 1);
    assert!(site.cli("status --unhealthy").ok().contains("the Machine node failed"));

    report("Succeeded", Value::Null);
    site.await_health("edge", "Healthy", "run v1.34.0");
    server.await_metric(r#"hosts_by_version{version="v1.34.0"}"#, 1);
    let wait = format!("status edge -o json --kubeconfig={}", person(&site, "olga", "hostgate-operator"));
    assert_eq!(site.cli(&format!("{wait} --wait=80s")).json()["runningVersions"], json!(["v1.34.0"]));
    site.annotate("edge", &[("version", "v1.35.0")]);
    site.cli(&format!("{wait} --wait=1s")).ends(1, "the Machine node does not run v1.35.0");

    assert_eq!(
        column(&audit_lines(&server, &site, "box").into(), "action")
            .iter()
            .filter(|it| *it == "Claimed")
            .count(),
        1
    );
    until("the claim is an Event", || site.events("box").contains(&"Claimed".into()));
}
