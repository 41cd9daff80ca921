//! What the release a2565b9 stored still opens whole, and every field that it printed is still printed.
//!
//! `tests/fixtures/a2565b9` is a record of that release. Never record it again with newer code.

use serde_json::{Value, json};
use testbed::{Crd, Installation, Plane, condition, documents, merged, text, until};

use crate::support::{
    BINARY, RELEASED, WAITING,
    fixtures::{Secrets, assert_holds},
    gate,
    provisioner::{Provisioner, await_reports},
    wire::Dialer,
};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/a2565b9");
const TLS_SECRET: &str = "/api/v1/namespaces/hostgate-system/secrets/hostgate-tls";
/// Each file under `stored/`, and its collection.
const STORED: [(&str, &str); 5] = [
    ("host", "/apis/hostgate.dev/v1alpha1/namespaces/site/hosts"),
    ("cluster-released", "/apis/cluster.x-k8s.io/v1beta2/namespaces/site/clusters"),
    ("cluster-waiting", "/apis/cluster.x-k8s.io/v1beta2/namespaces/site/clusters"),
    ("token", "/api/v1/namespaces/kube-system/secrets"),
    ("tls", "/api/v1/namespaces/hostgate-system/secrets"),
];
/// Each file under `printed/`, and its command.
const PRINTED: [(&str, &str); 6] = [
    ("status", "status"),
    ("status-released", "status edge"),
    ("status-waiting", "status later"),
    ("host-list", "host list"),
    ("token-list", "token list"),
    ("check", "check clusters.yaml"),
];

fn recorded(file: &str) -> String {
    std::fs::read_to_string(format!("{FIXTURES}/{file}")).unwrap()
}

/// Today's installation, with no server running yet, over the objects of that release.
struct Upgraded {
    hostgate: Installation,
    secrets: Secrets,
}

impl Upgraded {
    fn new() -> Self {
        let plane = Plane::start();
        plane.install(Crd::Clusters);
        // The webhooks come last, since they would stamp the report anew.
        let manifests = documents(&plane.sandbox.task(BINARY, "manifests").run().ok());
        for object in manifests
            .iter()
            .filter(|object| object["kind"] == "CustomResourceDefinition" || object["kind"] == "Namespace")
        {
            plane.apply(object);
        }
        plane.admin.create("/api/v1/namespaces", &json!({"metadata": {"name": "site"}})).ok();
        until("Hosts are served", || plane.admin.read(STORED[0].1).code == 200);
        let tokens: Value = serde_json::from_str(&recorded("printed/token-list.json")).unwrap();
        let secrets = Secrets::fresh(&plane, "site", &text(&tokens[0]["id"]));
        for (file, collection) in STORED {
            let object: Value =
                serde_json::from_str(&fill(&format!("stored/{file}.json"), &secrets, &plane)).unwrap();
            let mut stored = plane.admin.create(collection, &object).ok();
            if object["status"].is_object() {
                let path = format!("{collection}/{}/status", text(&object["metadata"]["name"]));
                stored = plane.admin.patch(&path, json!({"status": object["status"]})).ok();
            }
            assert_holds(&stored, &object, file);
        }
        Self { hostgate: Installation::by_url(plane, BINARY, "SecureAccess=true", ""), secrets }
    }

    fn file(&self, file: &str) -> String {
        fill(file, &self.secrets, &self.hostgate.plane)
    }

    fn json(&self, file: &str) -> Value {
        serde_json::from_str(&self.file(file)).unwrap()
    }
}

fn fill(file: &str, secrets: &Secrets, plane: &Plane) -> String {
    secrets.placeholders(plane).iter().fold(recorded(file), |text, (name, value)| text.replace(name, value))
}

#[test]
fn every_field_that_it_printed_is_printed_with_the_same_value() {
    let upgraded = Upgraded::new();
    let site = upgraded.hostgate.site_named("site");
    site.sandbox.write("clusters.yaml", recorded("clusters.yaml"));
    for (file, command) in PRINTED {
        let ran = site.cli(&format!("{command} -o json"));
        let printed =
            if file == "check" { ran.ends(1, "1 of 3 Cluster(s) would be refused") } else { ran.ok() };
        assert_holds(
            &serde_json::from_str(&printed).unwrap(),
            &upgraded.json(&format!("printed/{file}.json")),
            command,
        );
    }
}

#[test]
fn what_it_stored_goes_on_working() {
    let upgraded = Upgraded::new();
    let (hostgate, site) = (&upgraded.hostgate, upgraded.hostgate.site_named("site"));
    let tls_secret = site.admin.get(TLS_SECRET);
    let _server = hostgate.serve("");
    let served = Dialer::new(hostgate).dial().check().unwrap();
    assert_eq!(served, pem::parse(&upgraded.secrets.tls[1]).unwrap().contents());

    // The state folder reports, with no token at hand.
    std::fs::create_dir(site.sandbox.path("disk")).unwrap();
    for file in ["state.json", "kubeconfig", "plan.json"] {
        site.sandbox.write(&format!("disk/{file}"), upgraded.file(&format!("state/{file}")));
    }
    let provisioner = Provisioner::new(&site);
    let _agent = site
        .sandbox
        .task(BINARY, &format!("agent --name=box --state-dir=disk {}", provisioner.flags()))
        .spawn();
    await_reports(&site, "box");

    // Of the token's two uses, one is spent.
    let token =
        site.token_in(&hostgate.plane.kubeconfig(&json!({"token": upgraded.secrets.token})).to_string());
    assert_eq!(site.used(&token), 1);
    let verdicts = ["second", "third"].map(|name| site.machine(name).ask(&token.api).verdict());
    assert_eq!(verdicts, ["Joined", "TokenExhausted"]);

    // A newcomer's plan shows that the planner has been over this Cluster.
    site.add_ready_host("newcomer", json!({"spec": {"clusterName": "edge"}}));
    let newcomer = site
        .admin
        .await_object(&site.host_path("newcomer"), "has a plan", |host| host["spec"]["plan"].is_object());
    let (old, host) = (upgraded.json("stored/host.json"), site.host("box"));
    let as_a_member = merged(old["spec"]["plan"].clone(), json!({"role": "member", "hash": null}));
    assert_holds(&newcomer["spec"]["plan"], &as_a_member, "the newcomer's plan");
    await_reports(&site, "box");
    assert_holds(&host["spec"], &old["spec"], "the Host's spec");
    assert_eq!(host["status"]["report"]["appliedPlan"], old["spec"]["plan"]["hash"]);
    assert_eq!(condition(&host, "Ready")["reason"], "Reporting");
    assert_eq!(provisioner.runs(), [""; 0]);
    let state: Value = serde_json::from_str(&site.sandbox.read("disk/state.json")).unwrap();
    assert_holds(&state, &upgraded.json("state/state.json"), "state.json");

    assert_eq!(gate(&site.cluster("edge")), RELEASED);
    assert_holds(
        &site.cluster("edge")["metadata"],
        &upgraded.json("stored/cluster-released.json")["metadata"],
        "edge",
    );
    assert_eq!(gate(&site.cluster("later")), WAITING);
    for name in ["a", "b"] {
        site.add_ready_host(name, json!({"metadata": {"labels": {"site": "later"}}}));
    }
    assert_eq!(gate(&site.await_cluster("later", "HostsReported", "")), RELEASED);
    assert_eq!(site.admin.get(TLS_SECRET), tls_secret);
}
