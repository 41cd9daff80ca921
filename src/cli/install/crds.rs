//! Keeps the CRD files equal to the Rust types. `make crd` writes them.

use std::{fs, path::Path};

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{
    api::{
        host::HostSchema,
        infrastructure::{HostgateCluster, HostgateMachine},
        join_token::JoinToken,
        templates::{HostgateClusterTemplate, HostgateMachineTemplate},
    },
    k8s::yaml,
};

const HEADER: &str = "# Generated from src/api by `make crd`.\n";
/// `clusterctl move` looks only at the kinds with this label.
const SEEN_BY_MOVE: &str = "clusterctl.cluster.x-k8s.io";

/// A CRD's deletion takes its objects along, so no installer may remove it.
fn keep() -> Value {
    json!({
        "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
        "helm.sh/resource-policy": "keep",
        "kustomize.toolkit.fluxcd.io/prune": "disabled",
    })
}

fn schema(crd: &mut Value) -> &mut Value {
    let schema = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    // A name alone makes each of these objects.
    schema.as_object_mut().unwrap().remove("required");
    schema
}

/// With whole bounds as integers, as kustomize and Helm print them.
fn written(crd: &Value) -> String {
    yaml::write(crd).unwrap().replace(".0\n", "\n")
}

fn host() -> String {
    let mut crd = json!(HostSchema::crd());
    crd["metadata"]["labels"][SEEN_BY_MOVE] = json!("");
    crd["metadata"]["annotations"] = keep();
    schema(&mut crd);
    written(&crd)
}

fn join_token() -> String {
    let mut crd = json!(JoinToken::crd());
    crd["metadata"]["labels"][SEEN_BY_MOVE] = json!("");
    crd["metadata"]["annotations"] = keep();
    let schema = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    schema["x-kubernetes-validations"] = json!([{
        "rule": "self.metadata.name.matches('^[a-z0-9]{6}$')",
        "message": "the name is the token's id: six lower-case letters and digits",
    }]);
    // Or applying an old copy would give a token its uses back.
    schema["properties"]["spec"]["x-kubernetes-validations"] = json!([
        {
            "rule": "!has(oldSelf.ledger) || (has(self.ledger) && size(self.ledger.spent) >= size(oldSelf.ledger.spent))",
            "message": "the ledger cannot be dropped or lose spent uses; make a new token",
        },
        {"rule": "self.secretHash == oldSelf.secretHash", "message": "secretHash cannot change; make a new token"},
    ]);
    written(&crd)
}

/// As a template of the chart.
fn gated(gate: &str, file: &str) -> String {
    format!("{{{{- if .Values.featureGates.{gate} }}}}\n{file}{{{{- end }}}}\n")
}

fn provider() -> String {
    let crds = [
        HostgateCluster::crd(),
        HostgateClusterTemplate::crd(),
        HostgateMachine::crd(),
        HostgateMachineTemplate::crd(),
    ];
    let documents = crds.map(|crd| {
        let mut crd = json!(crd);
        // Cluster API finds the version that meets its contract by this label.
        crd["metadata"]["labels"] =
            json!({"app.kubernetes.io/name": "hostgate", "cluster.x-k8s.io/v1beta2": "v1alpha1", SEEN_BY_MOVE: ""});
        crd["metadata"]["annotations"] = keep();
        let is_template = crd["spec"]["names"]["kind"].as_str().unwrap().ends_with("Template");
        let spec = &mut schema(&mut crd)["properties"]["spec"];
        if is_template {
            spec["default"] = json!({"template": {}});
            spec["properties"]["template"]["properties"]["spec"]["default"] = json!({});
        } else {
            spec["default"] = json!({});
        }
        written(&crd)
    });
    documents.join("---\n")
}

#[test]
fn the_crd_files_match_the_rust_types() {
    let (host, provider) = (HEADER.to_owned() + &host(), HEADER.to_owned() + &provider());
    let join_token = HEADER.to_owned() + &join_token();
    for (file, wanted) in [
        ("base/crd.yaml", &host),
        ("chart/crds/hosts.yaml", &host),
        ("components/provider/crds.yaml", &provider),
        ("chart/templates/provider-crds.yaml", &gated("Provider", &provider)),
        ("components/gateway/crd.yaml", &join_token),
        ("chart/templates/gateway-crd.yaml", &gated("Gateway", &join_token)),
    ] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("manifests").join(file);
        // The binary embeds these files, so a needless write would cost a build.
        if std::env::var_os("UPDATE_CRD").is_some() && fs::read_to_string(&path).ok().as_ref() != Some(wanted)
        {
            fs::write(&path, wanted).unwrap();
        }
        assert!(fs::read_to_string(&path).unwrap() == *wanted, "{file} is stale; run `make crd`");
    }
}
