//! Where `serve` listens, and where its Pods may run.

use serde_json::json;
use testbed::{Sandbox, documents};

use crate::support::BINARY;

#[test]
fn by_default_it_answers_on_ipv4_and_ipv6() {
    let sandbox = Sandbox::default();
    sandbox.write("both_families.py", include_str!("support/both_families.py"));
    let server = json!({"server": "http://127.0.0.1:1"});
    let kubeconfig = json!({
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "clusters": [{"name": "a", "cluster": server}],
    });
    sandbox.write("nowhere", kubeconfig.to_string());
    let inside = sandbox.task("unshare", "-Urn python3 both_families.py").arg(BINARY);
    let answered = inside.arg("serve").arg("--kubeconfig=nowhere").run().ok();
    assert_eq!(answered, "127.0.0.1 9443\n127.0.0.1 8080\n::1 9443\n::1 8080\n");
}

#[test]
fn the_pods_tolerate_control_plane_nodes() {
    let objects = documents(&Sandbox::default().task(BINARY, "manifests").run().ok());
    let deployment = objects.iter().find(|object| object["kind"] == "Deployment").unwrap();
    let tolerated = ["master", "control-plane"]
        .map(|role| json!({"key": format!("node-role.kubernetes.io/{role}"), "effect": "NoSchedule"}));
    assert_eq!(deployment["spec"]["template"]["spec"]["tolerations"], json!(tolerated));
}
