//! The feature gate `BYOH`.

use serde_json::{Value, json};
use testbed::{Crd, Installation, Plane, Site, Token, merged, pkcs10::Draft, until};

use crate::support::{BINARY, WAITING, gate, own, site};

/// A token as BYOH's BootstrapKubeconfig makes one, with the rights that BYOH gives it.
fn byoh_token(site: &Site<'_>, id: &str) -> Token {
    let plane = &site.hostgate.plane;
    plane.grant("system:bootstrappers:byoh", "create,get", "certificatesigningrequests");
    let secret = format!("{:016x}", fastrand::u64(..));
    let data = json!({
        "token-id": id, "token-secret": secret,
        "usage-bootstrap-authentication": "true", "auth-extra-groups": "system:bootstrappers:byoh",
    });
    let object = json!({
        "metadata": {"name": format!("bootstrap-token-{id}")},
        "type": "bootstrap.kubernetes.io/token",
        "stringData": data,
    });
    site.admin.create("/api/v1/namespaces/kube-system/secrets", &object).ok();
    let token = site.token_in(&plane.kubeconfig(&json!({"token": format!("{id}.{secret}")})).to_string());
    until("it may ask", || token.api.read(&format!("{}/none", testbed::CSRS)).code == 404);
    token
}

fn as_byoh_sends(name: &str) -> Value {
    json!({
        "metadata": {"name": format!("byoh-csr-{name}")},
        "spec": {"usages": ["client auth"], "expirationSeconds": 365 * 86_400},
    })
}

fn draft(name: &str) -> Draft {
    Draft::new("byoh:hosts", &format!("byoh:host:{name}")).with_key(&rcgen::PKCS_RSA_SHA256)
}

#[test]
fn a_request_shaped_as_the_byoh_agents_is_approved_and_its_name_alone_gets_nothing() {
    let site = site();
    let (token, hostgates) = (byoh_token(&site, "byoh01"), site.token(""));
    site.admin.patch(&token.path(), Site::annotated(&[("uses", "2")])).ok();
    let verdict = |draft: Draft, sender: &Token, name: &str| {
        site.machine_with(draft).ask_with(&sender.api, as_byoh_sends(name)).verdict()
    };
    assert_eq!(verdict(draft("box"), &token, "box"), "Joined");
    assert_eq!(verdict(Draft::new("kubeadm:cluster-admins", "byoh:host:x"), &token, "x"), "InvalidSubject");
    assert_eq!(verdict(Draft::host(&site.name, "y"), &token, "y"), "InvalidSubject");
    assert_eq!(verdict(draft("z"), &hostgates, "z"), "InvalidSubject");
    assert_eq!(verdict(draft("box"), &token, "box-again"), "Joined");
    assert_eq!(verdict(draft("third"), &token, "third"), "TokenExhausted");
    assert_eq!(site.admin.list(&site.hosts()).len(), 0);
}

#[test]
fn a_byoh_cluster_counts_the_free_byohosts_that_match() {
    let site = Site { version: "v1beta1", ..site() };
    let all = format!("/apis/infrastructure.cluster.x-k8s.io/v1beta1/namespaces/{}/byohosts", site.name);
    let add = |name: &str, labels: Value| {
        let metadata = json!({"name": name, "labels": labels});
        site.admin.create(&all, &json!({
            "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1", "kind": "ByoHost", "metadata": metadata,
        })).ok();
    };
    let describe = |name: &str| {
        drop(
            site.admin
                .patch(&format!("{all}/{name}/status"), json!({"status": {"hostinfo": {"osname": "linux"}}}))
                .ok(),
        )
    };
    let reference =
        json!({"kind": "ByoCluster", "name": "edge", "apiGroup": "infrastructure.cluster.x-k8s.io"});
    let reference = json!({"spec": {"infrastructureRef": reference}});
    site.try_cluster(
        "by-kind",
        merged(reference, Site::annotated(&[("min-hosts", "2"), ("host-selector", "rack=a")])),
    )
    .ok();
    site.add_cluster("by-annotation", &[("host-source", "byoh"), ("min-hosts", "3")]);
    add("free", json!({"rack": "a"}));
    add("silent", json!({"rack": "a"}));
    add("taken", json!({"rack": "a", "cluster.x-k8s.io/cluster-name": "other"}));
    add("far", json!({"rack": "b"}));
    ["free", "taken", "far"].into_iter().for_each(describe);
    site.add_ready_host("not-byoh", json!({"metadata": {"labels": {"rack": "a"}}}));
    site.await_cluster("by-annotation", "WaitingForNodes", "2 of 3");
    site.await_cluster("by-kind", "WaitingForNodes", "1 of 2");
    assert_eq!(site.cli("status by-kind -o json").json()["ready"], 1);
    describe("silent");
    site.await_cluster("by-kind", "HostsReported", "");
    site.await_cluster("by-annotation", "HostsReported", "");
    assert!(site.host("not-byoh")["spec"]["clusterName"].is_null());
}

#[test]
fn with_the_gate_off_byohs_requests_are_untouched_and_its_clusters_say_why_they_wait() {
    let hostgate = own();
    let _server = hostgate.serve("");
    let site = hostgate.site();
    let request =
        site.machine_with(draft("box")).ask_with(&byoh_token(&site, "byoh02").api, as_byoh_sends("box"));
    site.add_cluster("edge", &[("host-source", "byoh")]);
    site.enrol("box", &site.token("--cluster=edge"));
    assert!(request.is_pending());
    assert_eq!(gate(&site.await_cluster("edge", "WaitingForNodes", "the feature gate BYOH is off")), WAITING);
}

#[test]
fn a_source_that_cannot_be_listed_holds_up_only_its_own_clusters() {
    let plane = Plane::start();
    [Crd::Clusters, Crd::ByoHosts].into_iter().for_each(|crd| plane.install(crd));
    let hostgate = Installation::by_url(plane, BINARY, "BYOH=true", "");
    let (site, crd) =
        (hostgate.site(), "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/hosts.hostgate.dev");
    // The guard knows the CRD by this label.
    site.admin.patch(crd, json!({"metadata": {"labels": null}})).ok();
    site.admin.delete(crd).ok();
    until("the Host CRD is gone", || site.admin.read(crd).code == 404);
    let _server = hostgate.serve("");
    site.add_cluster("pool", &[]);
    site.add_cluster("byoh", &[("host-source", "byoh")]);
    site.await_cluster("pool", "WaitingForNodes", "cannot list Hosts");

    let all = format!("/apis/infrastructure.cluster.x-k8s.io/v1beta1/namespaces/{}/byohosts", site.name);
    let host = json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1", "kind": "ByoHost", "metadata": {"name": "box"}});
    site.admin.create(&all, &host).ok();
    site.admin.patch(&format!("{all}/box/status"), json!({"status": {"hostinfo": {"osname": "linux"}}})).ok();
    site.await_cluster("byoh", "HostsReported", "");
}
