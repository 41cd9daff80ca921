//! The three ways to install.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use testbed::{Crd, Installation, Plane, Sandbox, documents, free_port, text, tool, until};

use crate::support::{BINARY, gate, shared, traffic::Traffic};

const MANIFESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests");

fn by_name(yaml: &str) -> BTreeMap<String, Value> {
    let name = |object: &Value| format!("{}/{}", text(&object["kind"]), text(&object["metadata"]["name"]));
    documents(yaml).into_iter().map(|object| (name(&object), object)).collect()
}

#[test]
fn the_command_kustomize_and_the_chart_render_the_same_objects() {
    let sandbox = Sandbox::default();
    sandbox.task("cp", "-R").arg(MANIFESTS).arg("manifests").run().ok();
    std::fs::create_dir(sandbox.path("overlay")).unwrap();
    let options = [
        ("secure-access", "featureGates.SecureAccess", Some("--feature-gates=SecureAccess=true")),
        ("byoh", "featureGates.BYOH", Some("--feature-gates=BYOH=true")),
        ("provider", "featureGates.Provider", Some("--feature-gates=Provider=true")),
        ("opt-in", "optIn", Some("--opt-in")),
        ("cert-manager", "certManager.enabled", None),
    ];
    // The provider needs SecureAccess.
    for choice in (0..32).filter(|choice| choice & 0b101 != 0b100) {
        let chosen: Vec<_> = options
            .iter()
            .enumerate()
            .filter(|(bit, _)| choice >> bit & 1 == 1)
            .map(|(_, option)| option)
            .collect();
        let components: Vec<String> =
            chosen.iter().map(|(name, ..)| format!("../manifests/components/{name}")).collect();
        sandbox.write(
            "overlay/kustomization.yaml",
            json!({"resources": ["../manifests"], "components": components}).to_string(),
        );
        let mut built =
            by_name(&sandbox.task(tool("TEST_TOOLS_DIR", "bin/kustomize"), "build overlay").run().ok());

        if let Some(flags) = chosen.iter().map(|(.., flag)| *flag).collect::<Option<Vec<_>>>() {
            assert_eq!(
                by_name(&sandbox.task(BINARY, &format!("manifests {}", flags.join(" "))).run().ok()),
                built
            );
        }
        let values: String = chosen.iter().map(|(_, value, _)| format!(" --set {value}=true")).collect();
        let command = format!("template hostgate manifests/chart -n hostgate-system --include-crds {values}");
        built.remove("Namespace/hostgate-system").unwrap();
        assert_eq!(by_name(&sandbox.task(tool("TEST_TOOLS_DIR", "bin/helm"), &command).run().ok()), built);
    }
}

#[test]
fn the_service_monitor_selects_the_service_and_its_metrics_port() {
    let sandbox = Sandbox::default();
    let flags =
        "template hostgate -n hostgate-system --set serviceMonitor.enabled=true,serviceMonitor.labels.team=a";
    let objects = by_name(
        &sandbox.task(tool("TEST_TOOLS_DIR", "bin/helm"), flags).arg(format!("{MANIFESTS}/chart")).run().ok(),
    );
    let (monitor, service) = (&objects["ServiceMonitor/hostgate"], &objects["Service/hostgate"]);
    assert_eq!(monitor["spec"]["selector"]["matchLabels"], service["metadata"]["labels"]);
    assert_eq!(monitor["spec"]["endpoints"], json!([{"port": service["spec"]["ports"][1]["name"]}]));
    let component = sandbox
        .task(tool("TEST_TOOLS_DIR", "bin/kustomize"), "build")
        .arg(format!("{MANIFESTS}/components/service-monitor"));
    let built = documents(&component.run().ok()).remove(0);
    assert_eq!(testbed::merged(built, json!({"metadata": {"labels": {"team": "a"}}})), *monitor);
}

#[test]
fn the_pod_meets_the_restricted_level_and_the_account_has_no_wider_rights() {
    let hostgate = shared();
    let deployment = by_name(&hostgate.cli("manifests").run().ok()).remove("Deployment/hostgate").unwrap();
    let pod = |spec: &Value| {
        let pod = json!({"metadata": {"name": "hostgate"}, "spec": spec});
        hostgate.plane.admin.create("/api/v1/namespaces/hostgate-system/pods?dryRun=All", &pod)
    };
    let spec = &deployment["spec"]["template"]["spec"];
    pod(spec).ok();
    pod(&testbed::merged(spec.clone(), json!({"securityContext": null}))).refused(403, "restricted");
    for (method, path) in [
        ("GET", "/api/v1/namespaces/kube-system/secrets"),
        ("GET", "/api/v1/namespaces/default/secrets/any"),
        ("GET", "/api/v1/namespaces/hostgate-system/secrets/other"),
        ("POST", "/api/v1/namespaces/kube-system/secrets"),
        ("DELETE", "/apis/cluster.x-k8s.io/v1beta2/namespaces/default/clusters/any"),
        ("DELETE", "/apis/hostgate.dev/v1alpha1/namespaces/default/hosts/any"),
        ("PATCH", "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/other"),
    ] {
        hostgate.account.call(method, path, &Value::Null).refused(403, "cannot");
    }
}

#[test]
fn the_chart_installs_upgrades_and_uninstalls_and_the_hosts_survive() {
    let plane = Plane::start();
    plane.install(Crd::Clusters);
    let helm = |plane: &Plane, command: &str| {
        let helm =
            plane.as_admin(tool("TEST_TOOLS_DIR", "bin/helm"), &format!("-n hostgate-system {command}"));
        if command.starts_with("uninstall") { helm } else { helm.arg(format!("{MANIFESTS}/chart")) }
            .run()
            .ok();
    };
    helm(&plane, "install --create-namespace hostgate");
    let hostgate = Installation::adopt(plane, BINARY, "", free_port());
    let (admin, site) = (&hostgate.plane.admin, hostgate.site());
    // With no kubelet to run its Pods, the Service leads to a replica on loopback.
    let external = json!({"spec": {"type": "ExternalName", "externalName": "localhost"}});
    admin.patch("/api/v1/namespaces/hostgate-system/services/hostgate", external).ok();
    hostgate.edit_webhooks(|client| client["service"]["port"] = json!(hostgate.port));
    let _server = hostgate.serve("");
    site.add_host("box", json!({"spec": {"clusterName": "edge"}}));

    Traffic::during(&site, |_| {
        helm(&hostgate.plane, "upgrade --set featureGates.SecureAccess=true --set replicas=3 hostgate");
    });
    until("the approver has its rights", || hostgate.account.read(testbed::CSRS).code == 200);

    helm(&hostgate.plane, "uninstall hostgate");
    until("nothing gates a Cluster", || {
        let reply = site.try_cluster(&site.sandbox.fresh("edge"), json!({}));
        reply.code == 201 && gate(&reply.body) == (false, "none")
    });
    let table = site.kubectl("get hosts").run().ok();
    assert!(
        table.split_whitespace().take(11).eq([
            "NAME", "CLUSTER", "READY", "ROLE", "VERSION", "RUNNING", "MACHINE", "REPORTED", "AGE", "box",
            "edge"
        ]),
        "{table}"
    );
}
