//! The three ways to install.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use testbed::{Crd, Installation, Plane, Ran, Sandbox, documents, free_port, text, tool, until};

use crate::support::{BINARY, gate, person, shared, traffic::Traffic};

const MANIFESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests");

fn by_name(yaml: &str) -> BTreeMap<String, Value> {
    let name = |object: &Value| format!("{}/{}", text(&object["kind"]), text(&object["metadata"]["name"]));
    documents(yaml).into_iter().map(|object| (name(&object), object)).collect()
}

/// A component, the chart's values for it, and the flags of `hostgate manifests` if that has any.
type Choice = (&'static str, &'static str, Option<&'static str>);

const SECURE_ACCESS: Choice =
    ("secure-access", "featureGates.SecureAccess=true", Some("--feature-gates=SecureAccess=true"));
const BYOH: Choice = ("byoh", "featureGates.BYOH=true", Some("--feature-gates=BYOH=true"));
const PROVIDER: Choice = ("provider", "featureGates.Provider=true", Some("--feature-gates=Provider=true"));
const IN_PLACE: Choice =
    ("in-place-upgrades", "featureGates.InPlaceUpgrades=true", Some("--feature-gates=InPlaceUpgrades=true"));
const OPT_IN: Choice = ("opt-in", "optIn=true", Some("--opt-in"));
const CERT_MANAGER: Choice = ("cert-manager", "certManager.enabled=true", None);
const GATEWAY: Choice = (
    "gateway",
    "featureGates.Gateway=true,gateway.url=https://gateway.example.com",
    Some("--feature-gates=Gateway=true --gateway-url=https://gateway.example.com"),
);
const GATEWAY_ONLY: Choice =
    ("gateway-only", "featureGates.DirectAccess=false", Some("--feature-gates=DirectAccess=false"));

fn template(sandbox: &Sandbox, flags: &str) -> Ran {
    let helm = sandbox
        .task(tool("TEST_TOOLS_DIR", "bin/helm"), &format!("template hostgate --include-crds {flags}"));
    helm.arg(format!("{MANIFESTS}/chart")).run()
}

fn assert_all_ways_agree(sandbox: &Sandbox, chosen: &[Choice]) {
    let mut components =
        Vec::from_iter(chosen.iter().map(|(name, ..)| format!("manifests/components/{name}")));
    if chosen.contains(&PROVIDER) && chosen.contains(&GATEWAY_ONLY) {
        components.push("manifests/components/gateway-only-provider".into());
    }
    let mut overlay = json!({"resources": ["manifests"], "components": components});
    if chosen.contains(&GATEWAY) {
        let mut blocks = include_str!("../../docs/install.md").split("```yaml\n").skip(1);
        let example = blocks.find(|block| block.starts_with("# kustomization.yaml")).unwrap();
        overlay["patches"] = documents(example.split("```").next().unwrap())[0]["patches"].take();
    }
    sandbox.write("kustomization.yaml", overlay.to_string());
    let mut built = by_name(&sandbox.task(tool("TEST_TOOLS_DIR", "bin/kustomize"), "build .").run().ok());

    if let Some(flags) = chosen.iter().map(|(.., flag)| *flag).collect::<Option<Vec<_>>>() {
        let printed = by_name(&sandbox.task(BINARY, &format!("manifests {}", flags.join(" "))).run().ok());
        assert_eq!(printed, built, "{components:?}");
    }
    let values: String = chosen.iter().map(|(_, value, _)| format!(" --set {value}")).collect();
    built.remove("Namespace/hostgate-system").unwrap();
    assert_eq!(
        by_name(&template(sandbox, &format!("-n hostgate-system {values}")).ok()),
        built,
        "{components:?}"
    );
}

#[test]
fn the_command_kustomize_and_the_chart_render_the_same_objects() {
    let sandbox = Sandbox::default();
    sandbox.task("cp", "-R").arg(MANIFESTS).arg("manifests").run().ok();
    let options = [SECURE_ACCESS, BYOH, PROVIDER, OPT_IN, CERT_MANAGER, GATEWAY, GATEWAY_ONLY];
    for bits in 0..1 << options.len() {
        let chosen = options.iter().enumerate().filter(|(bit, _)| bits >> bit & 1 == 1);
        let chosen = Vec::from_iter(chosen.map(|(_, option)| *option));
        let has = |option| chosen.contains(&option);
        let lacks_a_gate = [(PROVIDER, SECURE_ACCESS), (GATEWAY, SECURE_ACCESS), (GATEWAY_ONLY, GATEWAY)]
            .into_iter()
            .any(|(gate, needed)| has(gate) && !has(needed));
        if !(lacks_a_gate || has(GATEWAY_ONLY) && has(BYOH)) {
            assert_all_ways_agree(&sandbox, &chosen);
        }
    }
    assert_all_ways_agree(&sandbox, &[SECURE_ACCESS, PROVIDER, IN_PLACE, GATEWAY, GATEWAY_ONLY]);
    assert_all_ways_agree(&sandbox, &[SECURE_ACCESS, PROVIDER, IN_PLACE, CERT_MANAGER]);
}

#[test]
fn the_command_and_the_chart_refuse_gates_that_do_not_go_together() {
    let sandbox = Sandbox::default();
    let no_url = ("", "featureGates.Gateway=true", Some("--feature-gates=Gateway=true"));
    let only_url = ("", "gateway.url=https://a.example", Some("--gateway-url=https://a.example"));
    for (chosen, by_the_command, by_the_chart) in [
        (&[GATEWAY][..], "Gateway=true needs SecureAccess", "Gateway needs featureGates.SecureAccess"),
        (&[SECURE_ACCESS, IN_PLACE], "InPlaceUpgrades=true needs Provider", "needs featureGates.Provider"),
        (&[SECURE_ACCESS, no_url], "needs --gateway-url", "needs gateway.url"),
        (&[SECURE_ACCESS, only_url], "--gateway-url needs", "gateway.url needs"),
        (&[SECURE_ACCESS, GATEWAY_ONLY], "DirectAccess=false needs", "DirectAccess=false needs"),
        (&[SECURE_ACCESS, GATEWAY, GATEWAY_ONLY, BYOH], "BYOH=true needs", "BYOH needs"),
    ] {
        let flags = Vec::from_iter(chosen.iter().filter_map(|(.., flag)| *flag)).join(" ");
        sandbox.task(BINARY, &format!("manifests {flags}")).run().ends(2, by_the_command);
        let values = Vec::from_iter(chosen.iter().map(|(_, value, _)| *value)).join(",");
        template(&sandbox, &format!("-n hostgate-system --set {values}")).ends(1, by_the_chart);
    }
    let values = format!("--set {},{}", SECURE_ACCESS.1, GATEWAY.1);
    template(&sandbox, &format!("-n other {values}")).ends(1, "needs the namespace hostgate-system");
}

#[test]
fn the_gateways_service_has_the_port_of_its_url_and_the_charts_settings() {
    let sandbox = Sandbox::default();
    let chart = |values: &str| {
        by_name(
            &template(
                &sandbox,
                &format!("-n hostgate-system --set {},{},{values}", SECURE_ACCESS.1, GATEWAY.1),
            )
            .ok(),
        )
    };
    for (url, port) in [("https://a.example:8443/", 8443), ("https://[2001:db8::1]", 443)] {
        let flags = format!("manifests --feature-gates=SecureAccess=true,Gateway=true --gateway-url={url}");
        let mut printed = by_name(&sandbox.task(BINARY, &flags).run().ok());
        assert_eq!(printed["Service/hostgate-gateway"]["spec"]["ports"][0]["port"], port);
        printed.remove("Namespace/hostgate-system");
        assert_eq!(chart(&format!("gateway.url={url}")), printed);
    }
    let objects =
        chart("gateway.service.type=NodePort,gateway.service.annotations.a=b,resources.limits.memory=2Gi");
    let (service, pod) =
        (&objects["Service/hostgate-gateway"], &objects["Deployment/hostgate"]["spec"]["template"]);
    assert_eq!(service["spec"]["type"], "NodePort");
    assert_eq!(service["metadata"]["annotations"], json!({"a": "b"}));
    assert_eq!(pod["spec"]["containers"][0]["resources"]["limits"]["memory"], "2Gi");
}

#[test]
fn a_join_token_keeps_its_secret_and_its_spent_uses_and_only_operators_see_it() {
    let hostgate = Installation::with_the_gateway(BINARY);
    let site = hostgate.site();
    let tokens = format!("/apis/hostgate.dev/v1alpha1/namespaces/{}/jointokens", site.name);
    until("JoinTokens are served", || site.admin.read(&tokens).code == 200);
    let spec = json!({"secretHash": "a".repeat(64), "expires": "2100-01-01T00:00:00Z", "uses": 2});
    let create = |name: &str, spec: &Value| {
        let kind = json!({"apiVersion": "hostgate.dev/v1alpha1", "kind": "JoinToken"});
        site.admin.create(&tokens, &testbed::merged(kind, json!({"metadata": {"name": name}, "spec": spec})))
    };
    create("abc-12", &spec).refused(422, "six lower-case letters and digits");
    create("abc123", &Value::Null).refused(422, "spec: Required value");
    create("abc123", &spec).ok();
    let patch = |spec: Value| hostgate.account.patch(&format!("{tokens}/abc123"), json!({ "spec": spec }));
    patch(json!({"ledger": {"spent": ["one"], "reserved": []}})).ok();
    patch(json!({"ledger": null})).refused(422, "the ledger cannot be dropped");
    patch(json!({"ledger": {"spent": []}})).refused(422, "lose spent uses");
    patch(json!({"secretHash": "b".repeat(64)})).refused(422, "secretHash cannot change");

    for (role, answer) in [("hostgate-operator", "yes\n"), ("view", "no\n"), ("edit", "no\n")] {
        let kubeconfig = person(&site, role, role);
        for right in ["get jointokens", "create jointokens", "patch hosts --subresource=status"] {
            let may = || site.kubectl(&format!("auth can-i {right} --kubeconfig={kubeconfig}")).run().stdout;
            until(&format!("{role}: {right}"), || may() == answer);
        }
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
