//! What one host or token can learn of another Host.

use axum::http::Request;
use serde_json::{Value, json};
use testbed::{Api, RUNTIME, merged};

use crate::support::site;

const MEDIA_TYPES: [&str; 7] = [
    "application/json",
    "application/yaml",
    "application/merge-patch+json",
    "application/json-patch+json",
    "application/strategic-merge-patch+json",
    "application/apply-patch+yaml",
    "application/apply-patch+cbor",
];

/// Valid ones, and those that fail at each stage: parsing, decoding, preconditions and the schema.
fn bodies() -> Vec<String> {
    let host = json!({"apiVersion": "hostgate.dev/v1alpha1", "kind": "Host", "metadata": {"name": "other"}});
    let changes = [
        json!({}),
        json!({"status": {"report": {"os": "x"}}}),
        json!({"status": {"report": {"cpus": "x"}}, "unknown": 1}),
        json!({"metadata": {"finalizers": 1}}),
        json!({"metadata": {"resourceVersion": "1"}}),
        json!({"metadata": {"uid": "another"}}),
        json!({"metadata": {"managedFields": [{}]}, "spec": 1}),
    ];
    let operations = [
        json!([{"op": "test", "path": "/metadata/labels/rack", "value": "guess"}]),
        json!([{"op": "copy", "from": "/metadata/labels", "path": "/kind"}]),
    ];
    let whole = changes.into_iter().map(|change| merged(host.clone(), change)).chain(operations);
    whole.map(|body| body.to_string()).chain(["{".into()]).collect()
}

/// Every answer that the sender gets about the Host `other` in this collection.
fn answers(sender: &Api, hosts: &str) -> Vec<String> {
    let mut requests = Vec::new();
    for path in ["", "/other", "/other/status", "/other/scale"] {
        for query in ["", "?dryRun=All&fieldManager=m&fieldValidation=Strict", "?watch=true&timeoutSeconds=1"]
        {
            let uri = format!("{hosts}{path}{query}");
            requests.extend(["GET", "DELETE"].map(|verb| (verb, uri.clone(), MEDIA_TYPES[0], String::new())));
            // RBAC refuses the other paths before it reads a body, so one is enough there.
            for body in bodies().into_iter().take(if path == "/other/status" { usize::MAX } else { 1 }) {
                let writes = MEDIA_TYPES.iter().enumerate().flat_map(|(index, media_type)| {
                    let verbs: &[&str] = if index < 2 { &["POST", "PUT"] } else { &["PATCH"] };
                    verbs.iter().map(|verb| (*verb, uri.clone(), *media_type, body.clone()))
                });
                requests.extend(writes);
            }
        }
    }
    let send = |(verb, uri, media_type, body): (&str, String, &str, String)| {
        let request = Request::builder().method(verb).uri(&uri).header("content-type", media_type);
        let reply = RUNTIME.block_on(sender.send(request, body.clone()));
        assert!(reply.code >= 400, "{verb} {uri} {body}: {reply:?}");
        format!("{verb} {uri} {media_type} {body}: {reply:?}")
    };
    requests.into_iter().map(send).collect()
}

#[test]
fn no_request_of_a_host_a_revoked_host_or_a_token_returns_anything_of_another_host() {
    let (site, elsewhere) = (site(), site());
    let token = site.token("--uses=3 --cluster=edge");
    let [host, revoked] = ["box", "revoked"].map(|name| site.enrol(name, &token));
    site.cli("host revoke revoked").ok();
    for site in [&site, &elsewhere] {
        let private =
            json!({"metadata": {"labels": {"rack": "private"}}, "spec": {"clusterName": "private"}});
        site.add_host("other", private);
        site.report_as(site.admin, "other", json!({"serial": "private"})).ok();
    }
    for (sender, site) in [(&host, &site), (&host, &elsewhere), (&revoked, &site), (&token.api, &site)] {
        let leak = answers(sender, &site.hosts()).into_iter().find(|answer| answer.contains("private"));
        assert_eq!(leak, None);
    }
    for (sender, verdict) in [(&host, "NotOwner"), (&revoked, "NotOwner"), (&token.api, "OutOfScope")] {
        let request = site.machine("other").ask(sender);
        assert_eq!(request.verdict(), verdict);
        let seen: Value = sender.get(&request.path());
        assert!(!seen["status"].to_string().contains("private"), "{}", seen["status"]);
    }
}
