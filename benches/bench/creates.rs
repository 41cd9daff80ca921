//! A dry run of a Cluster's creation, through the API server.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use testbed::{Crd, Installation, MUTATING, Part, Plane, Site, VALIDATING, merged, until};

use crate::{
    binary, empty,
    measure::{interleaved, judge, milliseconds, show},
};

const ARMS: [&str; 5] = ["none", "cel", "empty", "fixed-patch", "hostgate"];

/// A Cluster as people write them, of about 3 KB.
pub fn cluster(site: &Site<'_>) -> Value {
    let variable =
        |n| json!({"name": format!("setting-{n}"), "value": {"enabled": true, "note": "n".repeat(60)}});
    let network =
        json!({"pods": {"cidrBlocks": ["10.244.0.0/16"]}, "services": {"cidrBlocks": ["10.96.0.0/12"]}});
    let topology = json!({
        "classRef": {"name": "edge"},
        "version": "v1.34.3",
        "variables": Vec::from_iter((0..21).map(variable)),
    });
    let change = json!({
        "metadata": {"labels": {"site": "a"}}, "spec": {"clusterNetwork": network, "topology": topology},
    });
    site.manifest("edge", merged(change, Site::annotated(&[("min-hosts", "3"), ("host-selector", "site=a")])))
}

/// Copies of hostgate's two Cluster webhooks, with the same rules and conditions, for one arm.
fn copy_webhooks(plane: &Plane, arm: &str, urls: [String; 2]) {
    for (path, url) in [MUTATING, VALIDATING].into_iter().zip(urls) {
        let mut webhook = plane.admin.get(path)["webhooks"][0].take();
        webhook["clientConfig"] =
            json!({"url": url, "caBundle": BASE64_STANDARD.encode(plane.sandbox.read("certs/ca.crt"))});
        webhook["namespaceSelector"]["matchExpressions"][1] =
            json!({"key": "arm", "operator": "In", "values": [arm]});
        plane
            .admin
            .create(
                path.trim_end_matches("/hostgate"),
                &json!({"metadata": {"name": arm}, "webhooks": [webhook]}),
            )
            .ok();
    }
}

pub fn run() {
    let plane = Plane::start();
    let policies = "--feature-gates=MutatingAdmissionPolicy=true \
                    --runtime-config=admissionregistration.k8s.io/v1beta1=true";
    plane.restart(Part::ApiServer, policies);
    plane.install(Crd::Clusters);
    let hostgate = Installation::by_url(plane, binary(), "", "--opt-in");
    let (plane, server, (_empty, url)) = (&hostgate.plane, hostgate.serve(""), empty::start(&hostgate));
    copy_webhooks(plane, "empty", ["nothing"; 2].map(|path| format!("{url}/{path}")));
    copy_webhooks(plane, "fixed-patch", ["fixed-patch", "nothing"].map(|path| format!("{url}/{path}")));
    plane.apply(include_str!("policies.yaml"));

    let requests = ARMS.map(|arm| {
        let labels = json!({"arm": arm, "hostgate.dev/enabled": (arm == "hostgate").to_string()});
        let site = hostgate.site_labelled(labels);
        let (path, cluster) = (format!("{}?dryRun=All", site.clusters()), cluster(&site));
        until(&format!("the arm {arm} is in force"), || {
            let reply = plane.admin.create(&path, &cluster);
            reply.code == 201 && (reply.body["spec"]["paused"] == true) != matches!(arm, "none" | "empty")
        });
        (path, cluster)
    });
    let samples = interleaved::<5>(2000, |arm| {
        milliseconds(|| drop(plane.admin.create(&requests[arm].0, &requests[arm].1).ok()))
    });
    for (arm, taken) in ARMS.iter().zip(&samples) {
        show(arm, format!("median {:.2} ms, p99 {:.2} ms", taken.median(), taken.quantile(0.99)));
    }
    let [_, cel, empty, fixed_patch, own] = samples.map(|taken| taken.median());
    judge("hostgate / fixed-patch", own / fixed_patch, ..=1.05);
    judge("hostgate / cel", own / cel, ..=1.5);
    show("hostgate / empty", format!("{:.2}", own / empty));
    let mean = |webhook: &str| {
        let [sum, count] = ["sum", "count"].map(|part| {
            server.metric(&format!(r#"admission_review_duration_seconds_{part}{{webhook="{webhook}"}}"#))
        });
        sum / count * 1000.0
    };
    show(
        "mean time in hostgate's two handlers",
        format!("{:.3} ms", mean("mutate-cluster") + mean("validate-cluster")),
    );
}
