//! Removing the program keeps the data. Removing the data is a step of its own.

use serde_json::{Value, json};
use testbed::{Crd, Installation, Plane, Site, VALIDATING, documents, free_port, text, tool, until};

use crate::support::{BINARY, provisioner::await_reports};

const MANIFESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests");
const GATES: &str = "SecureAccess=true,Provider=true";
const HOST_CRD: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/hosts.hostgate.dev";
const NAMESPACE: &str = "/api/v1/namespaces/hostgate-system";

/// The commands of the block in docs/install.md that has these words.
fn follow_the_manual(plane: &Plane, words: &str) {
    let mut blocks =
        include_str!("../../docs/install.md").split("```sh\n").filter_map(|rest| rest.split("```").next());
    let folders =
        [tool("KUBE_BIN_DIR", "kubectl"), BINARY.into()].map(|it| it.parent().unwrap().display().to_string());
    let shell = plane.as_admin("/bin/sh", "-ec").env("PATH", format!("{}:/usr/bin:/bin", folders.join(":")));
    shell.arg(blocks.find(|block| block.contains(words)).unwrap()).run().ok();
}

/// What holds data, and is neither gone nor going.
fn kept(plane: &Plane) -> Vec<String> {
    let listed = plane.kubectl("get crds,namespaces -l app.kubernetes.io/name=hostgate -o json").run().json();
    let objects = listed["items"].as_array().unwrap().iter().map(|object| &object["metadata"]);
    objects.filter(|it| it["deletionTimestamp"].is_null()).map(|it| text(&it["name"])).collect()
}

/// The API server takes a second to learn of a policy.
fn await_the_guard(plane: &Plane) {
    let policies = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
    until("it is in force", || {
        plane.admin.list(policies).is_empty()
            || plane.admin.delete(&format!("{HOST_CRD}?dryRun=All")).code == 403
    });
}

/// Waits until a host's write, with the Host's present revision in it, is refused for want of the webhook.
fn await_no_writes(site: &Site<'_>, host: &testbed::Api, name: &str) {
    until("hosts can write nothing", || {
        let change = json!({"status": {"report": {"os": "forged"}}});
        let (path, whole) = (
            format!("{}/status?dryRun=All", site.host_path(name)),
            testbed::merged(site.host(name), change.clone()),
        );
        [host.patch(&path, change), host.call("PUT", &path, &whole)].iter().all(|reply| {
            let message = reply.body["message"].as_str().unwrap_or_default();
            message.contains("hostgate-hosts-need-the-webhook") || message.contains("is forbidden: User")
        })
    });
}

#[test]
fn deleting_the_manifests_any_number_of_times_keeps_the_data_and_the_boxes_go_on_after_a_new_apply() {
    let hostgate = Installation::with_the_provider(BINARY);
    let (plane, server) = (&hostgate.plane, hostgate.serve("--leader-elect=false"));
    let site = hostgate.site_named("hostgate-system");
    let token = site.token("--uses=2");
    let neighbour = site.enrol("neighbour", &token);
    let mut agent = site.agent("box", &token, "--interval=200ms").spawn();
    let identity = site.await_host("box", "Reporting")["spec"]["identity"].take();
    site.add_machine("machine", "edge", json!({}));
    await_the_guard(plane);
    let before = kept(plane);
    assert_eq!(before.len(), 6);
    drop(server);

    // Without the gates, the hosts' rights outlast the webhook.
    for flags in [String::new(), format!("--feature-gates={GATES}"), format!("--feature-gates={GATES}")] {
        let manifests = hostgate.cli(&format!("manifests {flags}")).run().ok();
        let deletion = plane.kubectl("delete --ignore-not-found --timeout=20s -f -").stdin(manifests).run();
        assert_eq!(kept(plane), before);
        deletion.ends(1, "Delete the data");
        assert_eq!(plane.admin.read(VALIDATING).code, 404);
        await_no_writes(&site, &neighbour, "box");
    }

    let url = format!("--webhook-url=https://127.0.0.1:{}", hostgate.port);
    plane.apply(hostgate.cli(&format!("manifests --feature-gates={GATES} {url}")).run().ok());
    let hostgate = Installation::adopt(hostgate.plane, BINARY, GATES, hostgate.port);
    let (_server, site) = (hostgate.serve("--leader-elect=false"), hostgate.site_named("hostgate-system"));
    await_reports(&site, "box");
    assert!(agent.is_running());
    assert_eq!(
        (&site.host("box")["spec"]["identity"], site.admin.list(&site.hostgate_machines()).len()),
        (&identity, 1)
    );
}

#[test]
fn deleting_a_kustomization_keeps_the_data_though_hostgate_never_ran_and_the_manual_then_deletes_it() {
    let plane = Plane::start();
    plane.sandbox.task("cp", "-R").arg(MANIFESTS).arg("manifests").run().ok();
    let components = ["secure-access", "provider"].map(|name| format!("manifests/components/{name}"));
    let kustomization = json!({"resources": ["manifests"], "components": components});
    plane.sandbox.write("kustomization.yaml", kustomization.to_string());
    plane.kubectl("apply -k .").run().ok();
    await_the_guard(&plane);
    for _ in 0..2 {
        let deletion = plane.kubectl("delete --timeout=20s -k .").run();
        assert_eq!(kept(&plane).len(), 6);
        deletion.ends(1, "Delete the data");
    }
    assert_eq!(plane.admin.list("/apis/apps/v1/deployments"), [Value::Null; 0]);

    follow_the_manual(&plane, "kubectl delete crds");
    assert_eq!([HOST_CRD, NAMESPACE].map(|path| plane.admin.read(path).code), [404; 2]);
    let left = plane
        .kubectl("get clusterroles,validatingadmissionpolicies,validatingadmissionpolicybindings -o name");
    assert!(!left.run().ok().contains("hostgate"));
}

#[test]
fn after_the_steps_of_the_manual_the_hosts_are_there_until_their_crd_is_deleted() {
    let hostgate = Installation::with_the_provider(BINARY);
    let (plane, site) = (&hostgate.plane, hostgate.site());
    site.add_host("box", json!({}));
    await_the_guard(plane);
    follow_the_manual(plane, "hostgate release --all -A");
    plane.kubectl("delete namespace hostgate-system --wait=false").run().ok();
    assert_eq!(site.admin.list(&site.hosts()).len(), 1);
    plane.kubectl("delete crd hosts.hostgate.dev").run().ok();
}

#[test]
fn helm_keeps_the_data_without_the_provider_and_without_the_release_and_installs_again_under_any_name() {
    let plane = Plane::start();
    plane.install(Crd::Clusters);
    let helm = |plane: &Plane, command: &str| {
        let command = format!("-n hostgate-system {command}");
        plane.as_admin(tool("TEST_TOOLS_DIR", "bin/helm"), &command).run().ok();
    };
    plane.sandbox.task("cp", "-R").arg(format!("{MANIFESTS}/chart")).arg("chart").run().ok();
    let values = "--set featureGates.SecureAccess=true,featureGates.Provider=true";
    helm(&plane, &format!("install --create-namespace hostgate ./chart {values}"));
    let hostgate = Installation::adopt(plane, BINARY, GATES, free_port());
    let (plane, site) = (&hostgate.plane, hostgate.site());
    site.add_host("box", json!({}));
    await_the_guard(plane);
    plane.admin.delete(NAMESPACE).refused(403, "Delete the data");
    for command in [
        "upgrade hostgate ./chart --set featureGates.Provider=false",
        // Its default way to wait, by watches, can miss a deletion.
        "uninstall hostgate --wait=legacy",
        "install other ./chart",
        "upgrade other ./chart",
    ] {
        if command.starts_with("uninstall") {
            // Kubernetes can make an aggregated role anew if it goes along with its parts, and Helm would wait for ever.
            plane.kubectl("delete clusterrole hostgate-operator").run().ok();
        }
        helm(plane, command);
        assert_eq!((kept(plane).len(), site.admin.list(&site.hosts()).len()), (5, 1), "{command}");
    }
}

#[test]
fn what_holds_or_guards_data_tells_helm_flux_and_argo_cd_to_keep_it() {
    let sandbox = testbed::Sandbox::default();
    let mut objects =
        documents(&sandbox.task(BINARY, &format!("manifests --feature-gates={GATES}")).run().ok());
    objects.retain(|object| {
        ["Namespace", "CustomResourceDefinition"].contains(&text(&object["kind"]).as_str())
            || object["metadata"]["finalizers"].is_array()
    });
    let keep = json!({
        "helm.sh/resource-policy": "keep",
        "kustomize.toolkit.fluxcd.io/prune": "disabled",
        "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    });
    for object in &objects {
        assert_eq!(object["metadata"]["annotations"], keep, "{}", object["metadata"]["name"]);
    }
    assert_eq!(objects.len(), 11);
}
