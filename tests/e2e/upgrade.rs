//! A fleet that the release afb9475 built, after the changelog's upgrade steps.
//!
//! `tests/fixtures/afb9475` is a record of that release, with Cluster API and kubeadm: a control-plane Machine on `box`,
//! a worker on `box-2`, and a worker that waits. Never record it again with newer code.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use testbed::{Api, Installation, condition, merged, text, until};

use crate::support::{
    BINARY,
    fixtures::{Secrets, assert_holds},
    provisioner::await_reports,
};

/// Owners first, or the garbage collector would take what they own.
const STORED: [(&str, &str); 5] = [
    ("cluster.x-k8s.io", "clusters"),
    ("infrastructure.cluster.x-k8s.io", "hostgateclusters"),
    ("cluster.x-k8s.io", "machines"),
    ("infrastructure.cluster.x-k8s.io", "hostgatemachines"),
    ("hostgate.dev", "hosts"),
];

fn recorded(file: &str, placeholders: &[(&str, String)]) -> Value {
    let text =
        std::fs::read_to_string(format!("{}/tests/fixtures/afb9475/{file}.json", env!("CARGO_MANIFEST_DIR")));
    serde_json::from_str(
        &placeholders.iter().fold(text.unwrap(), |text, (name, value)| text.replace(name, value)),
    )
    .unwrap()
}

fn path(object: &Value) -> String {
    let [version, kind, name] =
        [&object["apiVersion"], &object["kind"], &object["metadata"]["name"]].map(text);
    format!("/apis/{version}/namespaces/default/{}s/{name}", kind.to_lowercase())
}

#[test]
fn it_opens_whole_its_old_agents_go_on_reporting_and_no_box_runs_anything_again() {
    let hostgate = Installation::with_the_provider(BINARY);
    let (plane, site) = (&hostgate.plane, hostgate.site_named("default"));
    let mut placeholders = Secrets::fresh(plane, "default", "unused").placeholders(plane);
    // A cleaning, however wrong, must find no path of this machine in the record.
    placeholders.extend(
        ["\"/etc/", "\"/run/"].map(|root| (root, format!("\"{}/", site.sandbox.path("box").display()))),
    );
    let file = |name: &str| recorded(name, &placeholders);
    // Straight into etcd, since an upgrade keeps UIDs and statuses.
    let mut stored = Vec::new();
    for (group, plural) in STORED {
        for object in file(&format!("stored/{plural}")).as_array().unwrap() {
            let key = format!("/registry/{group}/{plural}/default/{}", text(&object["metadata"]["name"]));
            let [key, value] = [key, object.to_string()].map(|text| BASE64_STANDARD.encode(text));
            plane.etcd().create("/v3/kv/put", &json!({"key": key, "value": value})).ok();
            let read = site.admin.await_object(&path(object), "is stored", |_| true);
            if text(&object["kind"]).starts_with("Host") {
                assert_holds(&read, object, &path(object));
                stored.push(object.clone());
            }
        }
    }
    for (name, command) in [("status", "status edge"), ("host-list", "host list")] {
        let printed = site.cli(&format!("{command} -o json")).json();
        assert_holds(&printed, &file(&format!("printed/{name}")), command);
    }

    hostgate.let_old_agents_report();
    let recording = site.admin.record(&[&site.hosts()]);
    let _server = hostgate.serve("");
    let credential = &file("state/state")["current"];
    let [certificate, key] =
        ["certificate", "key"].map(|part| BASE64_STANDARD.encode(text(&credential[part])));
    let old_agent =
        Api::new(&plane.kubeconfig(&json!({"client-certificate-data": certificate, "client-key-data": key})));
    let report = merged(file("stored/hosts")[0]["status"]["report"].take(), json!({"receivedAt": null}));
    let status = format!("{}/status", site.host_path("box"));
    until("its patch is taken", || {
        old_agent.patch(&status, json!({"status": {"report": report}})).code == 200
    });
    for machine in file("stored/machines").as_array().unwrap() {
        site.admin.await_object(&path(machine), "is held", |machine| {
            machine["metadata"]["annotations"]["cluster.x-k8s.io/skip-remediation"] == "hostgate"
        });
    }

    plane.kubectl("delete clusterrolebinding hostgate-old-agents").run().ok();
    std::fs::create_dir(site.sandbox.path("disk")).unwrap();
    for name in ["state", "machine"] {
        site.sandbox.write(&format!("disk/{name}.json"), file(&format!("state/{name}")).to_string());
    }
    let agent = "agent --name=box --state-dir=disk --run-bootstrap --cleanup=/bin/false --interval=200ms";
    let _agent = site.sandbox.task(BINARY, agent).spawn();
    await_reports(&site, "box");

    for object in &stored {
        assert_holds(&site.admin.get(&path(object))["spec"], &object["spec"], &path(object));
    }
    let machines = site.admin.list(&site.hostgate_machines());
    let mut reasons =
        Vec::from_iter(machines.iter().map(|machine| text(&condition(machine, "Ready")["reason"])));
    reasons.sort();
    assert_eq!(reasons, ["Provisioned", "Provisioned", "WaitingForHost"]);
    let is_idle = |host: &Value| host["status"]["bootstrap"].is_null() && host["spec"]["cleanup"].is_null();
    assert!(recording.history().iter().all(is_idle));
    assert_eq!(site.host("box")["status"]["report"]["agent"]["run"], report["agent"]["run"]);
    assert_eq!(
        serde_json::from_str::<Value>(&site.sandbox.read("disk/machine.json")).unwrap(),
        file("state/machine")
    );
}
