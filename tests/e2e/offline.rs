//! The commands that need no cluster.

use serde_json::{Value, json};
use testbed::{Ran, Sandbox, Site, documents};

use crate::support::{BINARY, gate, site};

const GOOD: &str = "apiVersion: cluster.x-k8s.io/v1beta2\nkind: Cluster\nmetadata:\n  name: edge\n";

fn check(input: &str) -> Ran {
    Sandbox::default().task(BINARY, "check - -o json").stdin(input).run()
}

fn outcomes(output: &str) -> Value {
    let checked: Vec<Value> = serde_json::from_str(output).unwrap();
    checked.iter().map(|each| json!([each["document"], each["name"], each["outcome"]])).collect()
}

#[test]
fn check_reads_files_as_they_are_really_saved() {
    let object = documents(GOOD).remove(0);
    for input in [
        GOOD.to_owned(),
        format!(
            "kind: Pod\n{GOOD}  labels:\n    hostgate.dev/ignore: 'true'\n    hostgate.dev/ignore: 'false'\n"
        ),
        format!(
            "{object}\n{}{}",
            json!({"apiVersion": "v1", "kind": "Pod"}),
            json!({"apiVersion": "v1", "kind": "Secret"})
        ),
        format!("{GOOD}  annotations:\n    hostgate.dev/host-selector:\n"),
        format!("\u{feff}# a comment\n---\n---\n{GOOD}---\n# nothing more\n").replace('\n', "\r\n"),
        serde_json::to_string_pretty(&object).unwrap().replace("  ", "\t"),
        json!({
            "apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1", "kind": "Secret"}, object],
        })
        .to_string(),
    ] {
        assert_eq!(outcomes(&check(&input).ok()), json!([[1, "edge", "Gated"]]), "{input}");
    }
    let other_kinds = format!(
        "{}---\napiVersion: v1\nkind: Pod\n",
        GOOD.replace("cluster.x-k8s.io", "postgresql.example.com")
    );
    assert_eq!(check(&other_kinds).ends(0, "no Cluster found"), "[]\n");
}

#[test]
fn check_names_the_file_and_the_document_of_each_fault() {
    let sandbox = Sandbox::default();
    sandbox.write("good.yaml", GOOD);
    sandbox
        .write("bad.yaml", format!("{GOOD}---\n{GOOD}spec:\n  clusterNetwork:\n    apiServerPort: 70000\n"));
    sandbox.write("broken.yaml", format!("{GOOD}---\nkind: [\n"));
    let report =
        sandbox.task(BINARY, "check good.yaml bad.yaml").run().ends(1, "1 of 3 Cluster(s) would be refused");
    assert!(
        report.contains(
            "bad.yaml, document 2: Cluster edge would be refused\n  error: spec.clusterNetwork.apiServerPort"
        ),
        "{report}"
    );
    sandbox.task(BINARY, "check broken.yaml").run().ends(1, "broken.yaml, document 2");
    sandbox.task(BINARY, "check absent.yaml good.yaml").run().ends(1, "cannot read absent.yaml");
    let unquoted =
        check(&format!("{GOOD}  annotations:\n    hostgate.dev/min-hosts: 2\n")).ends(1, "refused");
    assert!(unquoted.contains("hostgate.dev/min-hosts: invalid type: integer"), "{unquoted}");
    for (right, wrong) in
        [("Cluster", "cluster"), ("Cluster", "Cluster."), ("Cluster", "''"), ("x-k8s", "X-K8S")]
    {
        check(&GOOD.replace(right, wrong)).ends(1, "is misspelt");
    }
    check(&"[".repeat(100_000)).ends(1, "document 1");
}

#[test]
fn check_warns_of_a_cluster_that_refers_to_nothing() {
    let warnings = |spec: &str| check(&format!("{GOOD}spec: {spec}\n")).json()[0]["warnings"].to_string();
    for spec in ["", "{paused: false}", "{topology: null}"] {
        assert!(warnings(spec).contains("Cluster API refuses a Cluster without"), "{spec}");
    }
    for field in ["infrastructureRef", "controlPlaneRef", "topology"] {
        assert_eq!(warnings(&format!("{{{field}: {{name: edge}}}}")), "[]");
    }
}

#[test]
fn check_agrees_with_the_webhooks() {
    let site = site();
    for change in [
        json!({}),
        json!({"spec": {"paused": true}}),
        json!({"metadata": {"labels": {"hostgate.dev/gate": "released"}}}),
        json!({"metadata": {"labels": {"hostgate.dev/ignore": "true", "hostgate.dev/typo": "x"}}}),
        json!({"spec": {"clusterNetwork": {"pods": {"cidrBlocks": ["10.0.0.0"]}}}}),
        json!({"metadata": {"labels": {"velero.io/restore-name": "nightly"}}}),
        Site::annotated(&[("min-hosts", "0")]),
    ] {
        let name = site.sandbox.fresh("edge");
        let reply = site.try_cluster(&name, change.clone());
        let expected = match (reply.code, gate(&reply.body)) {
            (201, (true, "waiting")) => "Gated",
            (201, _) => "Untouched",
            (422, _) => "Refused",
            _ => panic!("{reply:?}"),
        };
        assert_eq!(
            outcomes(&check(&site.manifest(&name, change).to_string()).stdout),
            json!([[1, name, expected]])
        );
    }
}

#[test]
fn wrong_usage_is_exit_2_and_a_failure_exit_1() {
    let sandbox = Sandbox::default();
    for (command, words) in [
        ("serve --feature-gates=Secure=true", "GATE is SecureAccess"),
        ("manifests --feature-gates=Provider=true", "needs SecureAccess=true"),
        ("serve --tls-lifetime=9s", "at least 10s"),
        ("serve --tls-cert=tls.crt", "--tls-key"),
        ("token create --uses=1001", "1 to 1000"),
        ("token create --ttl=24", "a duration such as"),
        ("manifests --webhook-url=http://127.0.0.1", "https://HOST:PORT"),
        ("agent --state-dir=empty", "--bootstrap-kubeconfig"),
        ("agent --run-bootstrap --provisioner=a", "cannot be used with '--provisioner"),
        ("agent --run-bootstrap --adopt", "cannot be used with '--adopt"),
        ("agent --run-bootstrap --kubeconfig=a", "an identity of the host's own"),
        ("release", "<NAME>"),
    ] {
        assert_eq!(sandbox.task(BINARY, command).run().ends(2, words), "");
    }
    sandbox.task(BINARY, "status --kubeconfig=absent").run().ends(1, "cannot use the kubeconfig absent");
}

#[test]
fn a_flag_stays_text_in_the_manifests_and_completions_name_the_commands() {
    let sandbox = Sandbox::default();
    let image = "x\n---\nkind: Secret # \u{1b}";
    let objects = documents(&sandbox.task(BINARY, "manifests --image").arg(image).run().ok());
    let deployment = objects.iter().find(|object| object["kind"] == "Deployment").unwrap();
    assert_eq!(deployment["spec"]["template"]["spec"]["containers"][0]["image"], image);
    for shell in ["bash", "zsh", "fish"] {
        assert!(sandbox.task(BINARY, &format!("completion {shell}")).run().ok().contains("existing-only"));
    }
}
