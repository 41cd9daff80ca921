//! What hostgate's account, hosts and tokens may do with `DirectAccess=false`.

use serde_json::{Value, json};
use testbed::{
    Api, CSRS, Crd, Installation, MUTATING, Plane, Reply, VALIDATING, documents, free_port, merged, text,
    until,
};

use crate::support::{BINARY, words};

const GATES: &str = "SecureAccess=true,Provider=true,Gateway=true,DirectAccess=false";
const ACCOUNT: &str = "--as=system:serviceaccount:hostgate-system:hostgate";

/// What the account may do in every namespace. docs/security.md explains each line.
const EVERYWHERE: &str = "\
*.controlplane.cluster.x-k8s.io [] [] [get]
certificatesigningrequests.certificates.k8s.io [] [] [create get list watch]
certificatesigningrequests.certificates.k8s.io/approval [] [] [update]
certificatesigningrequests.certificates.k8s.io/status [] [] [update]
clusterroles.rbac.authorization.k8s.io [] [hostgate-secrets] [bind]
clusters.cluster.x-k8s.io [] [] [get list patch watch]
clusters.cluster.x-k8s.io/status [] [] [patch]
events [] [] [create]
events.events.k8s.io [] [] [create]
hostgateclusters.infrastructure.cluster.x-k8s.io [] [] [get list patch watch]
hostgateclusters.infrastructure.cluster.x-k8s.io/status [] [] [patch]
hostgatemachines.infrastructure.cluster.x-k8s.io [] [] [get list patch watch]
hostgatemachines.infrastructure.cluster.x-k8s.io/status [] [] [patch]
hostgatemachinetemplates.infrastructure.cluster.x-k8s.io [] [] [get]
hosts.hostgate.dev [] [] [create get list patch watch]
hosts.hostgate.dev/status [] [] [patch]
jointokens.hostgate.dev [] [] [delete get list patch watch]
machinehealthchecks.cluster.x-k8s.io [] [] [list]
machines.cluster.x-k8s.io [] [] [get list patch watch]
machines.cluster.x-k8s.io/status [] [] [patch]
mutatingwebhookconfigurations.admissionregistration.k8s.io [] [hostgate] [get patch]
rolebindings.rbac.authorization.k8s.io [] [] [create]
signers.certificates.k8s.io [] [hostgate.dev/host] [approve sign]
validatingwebhookconfigurations.admissionregistration.k8s.io [] [hostgate] [get patch]";
const IN_ITS_NAMESPACE: &str = "\
configmaps [] [] [create]
configmaps [] [hostgate-gateway] [delete get patch]
leases.coordination.k8s.io [] [] [create delete get list patch watch]
leases.coordination.k8s.io [] [hostgate] [get patch]
secrets [] [] [create]
secrets [] [hostgate-ca] [get]
secrets [] [hostgate-tls] [get update]
services [] [] [create delete list watch]";

/// Applied over an installation with direct access, whose rights must not outlast that. No gateway runs.
fn switched_over() -> Installation {
    let hostgate = Installation::with_the_provider(BINARY);
    let urls = format!(
        "--gateway-url=https://127.0.0.1:{} --webhook-url=https://127.0.0.1:{}",
        free_port(),
        hostgate.port
    );
    hostgate.plane.apply(hostgate.cli(&format!("manifests --feature-gates={GATES} {urls}")).run().ok());
    until("it is in force", || {
        hostgate.account.read("/api/v1/namespaces/kube-system/secrets/any").code == 403
    });
    hostgate
}

/// The lines of `kubectl auth can-i --list`, in order, without those that any account has.
fn rights(plane: &Plane, who: &str, namespace: &str) -> Vec<String> {
    let list =
        |who: &str| words(&plane.kubectl(&format!("auth can-i --list -n {namespace} {who}")).run().ok());
    let anyones = list("--as=system:serviceaccount:default:nobody");
    let mut lines = Vec::from_iter(list(who).iter().filter(|line| !anyones.contains(line)).map(|line| {
        let (start, verbs) = line.trim_end_matches(']').rsplit_once('[').unwrap();
        let verbs = std::collections::BTreeSet::from_iter(verbs.split(' '));
        format!("{start}[{}]", Vec::from_iter(verbs).join(" "))
    }));
    lines.sort();
    lines
}

/// The API server takes a second to learn of a policy.
#[track_caller]
fn await_refusal(reason: &str, attempt: impl Fn() -> Reply) {
    until(reason, || attempt().code >= 400);
    let reply = attempt();
    assert!(text(&reply.body["message"]).contains(reason), "{}", reply.body);
}

#[test]
fn the_account_has_these_rights_and_hosts_and_tokens_have_none() {
    let hostgate = switched_over();
    let plane = &hostgate.plane;
    for namespace in ["default", "kube-system"] {
        assert_eq!(rights(plane, ACCOUNT, namespace), Vec::from_iter(EVERYWHERE.lines()), "{namespace}");
        for group in ["hostgate:hosts", "system:bootstrappers:hostgate"] {
            assert_eq!(rights(plane, &format!("--as=box --as-group={group}"), namespace), [""; 0], "{group}");
        }
    }
    let mut at_home = rights(plane, ACCOUNT, "hostgate-system");
    at_home.retain(|line| !EVERYWHERE.lines().any(|known| known == line));
    assert_eq!(at_home, Vec::from_iter(IN_ITS_NAMESPACE.lines()));
}

#[test]
fn the_account_makes_and_deletes_no_service_but_an_alias_of_the_tunnel() {
    let hostgate = switched_over();
    let services = "/api/v1/namespaces/hostgate-system/services";
    let alias = json!({
        "metadata": {"name": "tunnel-a"},
        "spec": {"type": "ExternalName", "externalName": "hostgate-tunnel.hostgate-system.svc.cluster.local"},
    });
    let create =
        |change| hostgate.account.create(&format!("{services}?dryRun=All"), &merged(alias.clone(), change));
    for change in [
        json!({"metadata": {"name": "hostgate"}}),
        json!({"spec": {"externalName": "thief.test"}}),
        json!({"spec": {"externalIPs": ["192.0.2.1"]}}),
        json!({"spec": {"type": "ClusterIP", "externalName": null, "ports": [{"port": 443}]}}),
    ] {
        await_refusal("only aliases of hostgate-tunnel", || create(change.clone()));
    }
    create(json!({})).ok();
    hostgate.plane.admin.create(services, &merged(alias, json!({"metadata": {"name": "other"}}))).ok();
    hostgate.account.delete(&format!("{services}/other")).refused(403, "only aliases of hostgate-tunnel");
}

#[test]
fn the_account_changes_only_the_ca_bundle_of_its_webhooks() {
    let hostgate = switched_over();
    for path in [MUTATING, VALIDATING] {
        let stored = hostgate.plane.admin.get(path)["webhooks"].take();
        let patch = |change: Value| hostgate.account.patch(&format!("{path}?dryRun=All"), change);
        let first_with = |change: Value| {
            let mut webhooks = stored.clone();
            webhooks[0] = merged(webhooks[0].take(), change);
            json!({ "webhooks": webhooks })
        };
        let on_secrets = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["CREATE"]});
        let more = [
            stored.as_array().unwrap().clone(),
            vec![merged(stored[0].clone(), json!({"name": "more.hostgate.dev"}))],
        ];
        for change in [
            first_with(json!({"rules": [on_secrets]})),
            first_with(json!({"matchConditions": null})),
            first_with(json!({"failurePolicy": "Ignore"})),
            first_with(json!({"clientConfig": {"url": "https://127.0.0.1:1/"}})),
            json!({"webhooks": more.concat()}),
            json!({"webhooks": [stored[0]]}),
            json!({"webhooks": null}),
            json!({"metadata": {"annotations": {"cert-manager.io/inject-ca-from-secret": "a/b"}}}),
            json!({"metadata": {"labels": null}}),
        ] {
            await_refusal("may change only the caBundle", || patch(change.clone()));
        }
        patch(first_with(json!({"clientConfig": {"caBundle": "YQ=="}}))).ok();
    }
}

#[test]
fn the_account_creates_only_its_own_secrets_and_requests() {
    let hostgate = switched_over();
    let create = |name: &str, kind: &str| {
        let metadata =
            json!({"name": name, "annotations": {"kubernetes.io/service-account.name": "default"}});
        let secret = json!({"metadata": metadata, "type": kind});
        hostgate.account.create("/api/v1/namespaces/hostgate-system/secrets?dryRun=All", &secret)
    };
    await_refusal("a Secret of this type", || create("hostgate-ca", "kubernetes.io/service-account-token"));
    await_refusal("may create only the Secrets", || create("other", "Opaque"));
    create("hostgate-ca", "Opaque").ok();

    let key = rcgen::KeyPair::generate().unwrap();
    let pem = rcgen::CertificateParams::default().serialize_request(&key).unwrap().pem().unwrap();
    let file = |signer: &str| {
        let request = k8s_openapi::ByteString(pem.clone().into());
        let spec = json!({"request": request, "signerName": signer, "usages": ["client auth"]});
        hostgate
            .account
            .create(&format!("{CSRS}?dryRun=All"), &json!({"metadata": {"name": "a"}, "spec": spec}))
    };
    await_refusal("only for the signer", || file("kubernetes.io/kube-apiserver-client"));
    file("hostgate.dev/host").ok();
}

fn bind(api: &Api, namespace: &str, change: Value) -> Reply {
    let binding = json!({
        "metadata": {"name": "hostgate-secrets"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "hostgate-secrets"},
        "subjects": [{"kind": "ServiceAccount", "name": "hostgate", "namespace": "hostgate-system"}],
    });
    let path = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}/rolebindings?dryRun=All");
    api.create(&path, &merged(binding, change))
}

#[test]
fn the_account_binds_one_role_to_itself_and_only_beside_a_cluster() {
    let hostgate = switched_over();
    let (account, site, empty) = (&hostgate.account, hostgate.site(), hostgate.site());
    for namespace in [site.name.as_str(), "kube-system", "hostgate-system"] {
        let ignored = json!({"metadata": {"labels": {"hostgate.dev/ignore": "true"}}});
        hostgate.site_named(namespace).try_cluster("edge", ignored).ok();
    }
    await_refusal("hostgate-secrets-need-a-cluster", || bind(account, &empty.name, json!({})));
    until("it may bind beside a Cluster", || bind(account, &site.name, json!({})).code == 201);
    bind(account, &empty.name, json!({})).refused(422, "no params found");
    for namespace in ["kube-system", "hostgate-system"] {
        await_refusal("may not read the Secrets of this namespace", || bind(account, namespace, json!({})));
    }
    for change in [
        json!({"metadata": {"name": "other"}}),
        json!({"metadata": {"name": null, "generateName": "hostgate-secrets"}}),
        json!({"roleRef": {"name": "hostgate-view"}}),
        json!({"subjects": [{"kind": "Group", "name": "system:authenticated"}]}),
        json!({"subjects": [{"kind": "ServiceAccount", "name": "hostgate", "namespace": "default"}]}),
    ] {
        await_refusal("may create only the RoleBinding", || bind(account, &site.name, change.clone()));
    }
    let as_admin = json!({"roleRef": {"name": "cluster-admin"}});
    bind(account, &site.name, as_admin).refused(403, "not currently held");
    bind(&hostgate.plane.admin, &empty.name, json!({"metadata": {"name": "anyone-elses"}})).ok();
}

#[test]
fn it_binds_nothing_before_cluster_api_is_installed_and_needs_no_step_afterwards() {
    let hostgate = Installation::by_url(Plane::start(), BINARY, GATES, "");
    let site = hostgate.site();
    await_refusal("hostgate-secrets-need-a-cluster", || bind(&hostgate.account, &site.name, json!({})));
    hostgate.plane.install(Crd::Clusters);
    site.try_cluster("edge", json!({"metadata": {"labels": {"hostgate.dev/ignore": "true"}}})).ok();
    until("it may bind", || bind(&hostgate.account, &site.name, json!({})).code == 201);
}

#[test]
fn the_provider_gets_at_the_secrets_of_machines_and_plans_by_itself() {
    let hostgate = switched_over();
    // Scripted boxes come the direct way. Its bindings give no right to the Secrets of their namespaces.
    let direct = documents(&hostgate.cli("manifests --feature-gates=SecureAccess=true").run().ok());
    direct.iter().filter(|it| it["subjects"].is_array()).for_each(|binding| hostgate.plane.apply(binding));
    let _server = hostgate.serve("");

    let site = hostgate.site();
    site.add_bootstrap_data();
    site.add_provisioned_cluster("edge");
    let data = format!("/api/v1/namespaces/{}/secrets/data", site.name);
    hostgate.account.read(&data).refused(403, "cannot get");
    let mut node = site.scripted_box("box", &site.token("--direct --cluster=edge"));
    site.add_machine("first", "edge", json!({}));
    assert_eq!(node.bootstraps("Succeeded"), "first");
    let token = json!({
        "metadata": {"name": "a-hostgate", "annotations": {"kubernetes.io/service-account.name": "default"}},
        "type": "kubernetes.io/service-account-token",
    });
    hostgate.account.create(data.trim_end_matches("/data"), &token).refused(403, "a Secret of this type");

    let site = hostgate.site();
    let mut planned = site.scripted_box("box", &site.token("--direct --cluster=edge"));
    planned.says(json!({"runsBootstrap": false, "needsSecret": true}));
    site.add_cluster("edge", &[]);
    let path = site.host_path("box");
    site.admin.await_object(&path, "has the secret", |host| host["status"]["planSecret"].is_object());
}

#[test]
fn doctor_names_each_right_that_is_left_and_a_missing_policy() {
    let hostgate = switched_over();
    let plane = &hostgate.plane;
    let doctor = || hostgate.cli("doctor").run().ends(1, "check(s) failed");
    let report = doctor();
    for passed in
        ["ok    DirectAccess is off", "ok    admission policies confine", "ok    the gateway has its CRD"]
    {
        assert!(report.contains(passed), "{report}");
    }
    assert!(!report.contains("bootstrap tokens") && !report.contains("the signer"), "{report}");

    hostgate.let_old_agents_report();
    let stale = "-n kube-system create rolebinding stale --role=hostgate-tokens --serviceaccount=hostgate-system:hostgate";
    for command in [stale, "delete validatingadmissionpolicybinding hostgate-secrets-need-a-cluster"] {
        plane.kubectl(command).run().ok();
    }
    let report = doctor();
    for failure in [
        r#"a host can patch reports (by ClusterRoleBinding "hostgate-old-agents""#,
        r#"hostgate can read Secrets in kube-system (by RoleBinding "stale/kube-system""#,
        "hostgate-secrets-need-a-cluster or its binding is missing",
    ] {
        assert!(report.lines().any(|line| line.starts_with("FAIL") && line.contains(failure)), "{report}");
    }
}
