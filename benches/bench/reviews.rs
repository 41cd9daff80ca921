//! Reviews sent straight to the server, by `h2load`.

use serde_json::json;
use testbed::{Installation, merged};

use crate::{
    BINARY, creates, empty,
    measure::{interleaved, judge, show},
};

/// Many short rounds, so that a slow spell of the machine falls on every arm.
const ROUNDS: usize = 50;
const REQUESTS: usize = 10_000;

pub fn run() {
    let hostgate = Installation::standard(BINARY);
    let (server, (_empty, empty_url), site) = (hostgate.serve(""), empty::start(&hostgate), hostgate.site());
    let request = json!({
        "uid": "00000000-0000-0000-0000-000000000000", "operation": "CREATE", "name": "edge", "namespace": site.name,
        "kind": {"group": "cluster.x-k8s.io", "version": "v1beta2", "kind": "Cluster"},
        "resource": {"group": "cluster.x-k8s.io", "version": "v1beta2", "resource": "clusters"},
        "userInfo": {"username": "admin", "groups": ["system:authenticated"]},
    });
    let request = merged(request, json!({"object": creates::cluster(&site)}));
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
    let file = site.sandbox.write("review.json", review.to_string());

    let own = |path: &str| format!("https://127.0.0.1:{}/{path}", server.port);
    let urls = [format!("{empty_url}/nothing"), own("mutate-cluster"), own("validate-cluster")];
    let rates = interleaved::<3>(ROUNDS, |arm| {
        let flags = format!("-n {REQUESTS} -c 8 -d {file} -H content-type:application/json {}", urls[arm]);
        let report = site.sandbox.task("h2load", &flags).run().ok();
        assert!(report.contains(&format!("{REQUESTS} 2xx")), "{report}");
        report.split(" req/s").next().and_then(|before| before.rsplit(' ').next()).unwrap().parse().unwrap()
    });
    for (webhook, outcome) in [("mutate-cluster", "patched"), ("validate-cluster", "allowed")] {
        let series = format!(r#"admission_reviews_total{{webhook="{webhook}",outcome="{outcome}"}}"#);
        assert!(server.metric(&series) >= (ROUNDS * REQUESTS) as f64, "{webhook} did not admit the review");
    }
    let [empty, mutate, validate] = rates.map(|rates| rates.median());
    show("reviews a second: empty, mutate, validate", format!("{empty:.0}, {mutate:.0}, {validate:.0}"));
    judge("mutate-cluster / empty", mutate / empty, 0.7..);
    judge("validate-cluster / empty", validate / empty, 0.7..);
}
