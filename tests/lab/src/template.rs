//! The shipped cluster template, and the few changes that boxes need.

use serde_json::{Value, json};
use testbed::{Sandbox, documents, merged, text};

use crate::{Management, Mirror};

const TEMPLATE: &str = include_str!("../../../manifests/templates/cluster-template.yaml");

/// A box has the machine's kernel and swap. An upgrade also looks for the add-ons, and for the real pause image.
pub const IGNORED_CHECKS: [&str; 6] =
    ["SystemVerification", "Swap", "CoreDNSUnsupportedPlugins", "CoreDNSMigration", "ImagePull", "CreateJob"];

/// All that stock boxes ignore. It checks the shared kernel's version, build options and cgroups.
pub const KERNEL_CHECKS: [&str; 1] = ["SystemVerification"];

/// The zeros keep kube-proxy from settings of the whole kernel. Only `kubeadm init` has this file.
const CONFIGURE_KUBE_PROXY: &str = "if [ -e /run/kubeadm/kubeadm.yaml ]; then printf '%s\\n' '' --- \
    'apiVersion: kubeproxy.config.k8s.io/v1alpha1' 'kind: KubeProxyConfiguration' 'oomScoreAdj: 0' \
    'conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}' \
    >>/run/kubeadm/kubeadm.yaml; fi";

/// Builds what `make clusterctl` does, and returns the flag that names it to clusterctl.
pub fn repository(sandbox: &Sandbox, gateway_url: &str) -> &'static str {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/build-clusterctl-repository.sh");
    sandbox
        .task(script, "repository")
        .arg(testbed::tool("TEST_TOOLS_DIR", "bin/kustomize"))
        .arg(gateway_url)
        .run()
        .ok();
    "--config=repository/clusterctl.yaml"
}

/// As after the walkthrough's `clusterctl init`, which itself needs cert-manager and Nodes.
fn record_the_provider(management: &Management<'_>, version: &str) {
    let plane = &management.hostgate.plane;
    repository(&plane.sandbox, "");
    plane
        .sandbox
        .task("install", "-D repository/clusterctl.yaml .config/cluster-api/clusterctl.yaml")
        .run()
        .ok();
    // It makes its own CRD before it looks.
    management.clusterctl("generate cluster any").run().ends(1, "default infrastructure provider");
    plane.apply(json!({
        "apiVersion": "clusterctl.cluster.x-k8s.io/v1alpha3", "kind": "Provider",
        "metadata": { "name": "infrastructure-hostgate", "namespace": "hostgate-system" },
        "providerName": "hostgate", "type": "InfrastructureProvider", "version": version,
    }));
}

/// What `clusterctl generate cluster` prints for these arguments and variables, with each object adapted.
pub fn generate(
    management: &Management<'_>,
    arguments: &str,
    variables: &[(&str, String)],
    adapt: fn(Value) -> Value,
) -> Value {
    let sandbox = &management.hostgate.plane.sandbox;
    // As the docs do it: only a flavor needs the provider repository.
    let version = management.hostgate.cli("--version").run().ok().trim().replace("hostgate ", "v");
    let source = if arguments.contains("--flavor edge") {
        record_the_provider(management, &version);
        String::new()
    } else if arguments.contains("--flavor") {
        format!("{} --infrastructure=hostgate:{version}", repository(sandbox, ""))
    } else if arguments.contains("--from") {
        String::new()
    } else {
        sandbox.write("cluster-template.yaml", TEMPLATE);
        "--from=cluster-template.yaml".into()
    };
    let clusterctl = management.clusterctl(&format!("generate cluster {arguments} {source}"));
    let printed = variables.iter().fold(clusterctl, |task, (name, value)| task.env(name, value)).run().ok();
    let objects: Vec<Value> = documents(&printed).into_iter().map(adapt).collect();
    json!({ "apiVersion": "v1", "kind": "List", "items": objects })
}

/// There are no images of CoreDNS and kube-proxy.
pub fn for_boxes(object: Value) -> Value {
    let lenient = json!({ "nodeRegistration": { "ignorePreflightErrors": IGNORED_CHECKS } });
    let control_plane = json!({
        "metadata": { "annotations": {
            "controlplane.cluster.x-k8s.io/skip-coredns": "", "controlplane.cluster.x-k8s.io/skip-kube-proxy": "",
        } },
        "spec": { "kubeadmConfigSpec": {
            "initConfiguration": merged(lenient.clone(), json!({ "skipPhases": ["addon"] })),
            "joinConfiguration": lenient,
        } },
    });
    let change = match text(&object["kind"]).as_str() {
        "KubeadmControlPlane" => control_plane,
        "KubeadmControlPlaneTemplate" => json!({ "spec": { "template": control_plane } }),
        "KubeadmConfigTemplate" => {
            json!({ "spec": { "template": { "spec": { "joinConfiguration": lenient } } } })
        }
        _ => json!({}),
    };
    merged(object, change)
}

/// Changes only what the shared kernel forces.
pub fn for_stock_boxes(mut object: Value) -> Value {
    let (spec, is_control_plane) = match text(&object["kind"]).as_str() {
        "KubeadmControlPlane" => (&mut object["spec"]["kubeadmConfigSpec"], true),
        "KubeadmControlPlaneTemplate" => (&mut object["spec"]["template"]["spec"]["kubeadmConfigSpec"], true),
        "KubeadmConfigTemplate" => (&mut object["spec"]["template"]["spec"], false),
        _ => return object,
    };
    spec["joinConfiguration"]["nodeRegistration"]["ignorePreflightErrors"] = json!(KERNEL_CHECKS);
    if is_control_plane {
        spec["initConfiguration"]["nodeRegistration"]["ignorePreflightErrors"] = json!(KERNEL_CHECKS);
        let mut commands = spec["preKubeadmCommands"].as_array().cloned().unwrap_or_default();
        commands.push(CONFIGURE_KUBE_PROXY.into());
        spec["preKubeadmCommands"] = commands.into();
    }
    object
}

/// For a box that no Machine sets up.
pub fn prepare_command(mirror: &Mirror<'_>, version: &str) -> String {
    format!("/opt/hostgate node prepare --kubernetes-version {version} --release-url {}", mirror.url)
}
