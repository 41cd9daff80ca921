//! Reviews sent straight to the server, by `h2load`.

use lab::{Lab, Management, Manager};
use serde_json::{Value, json};
use testbed::{Installation, Server, Site, merged, text};

use crate::{
    binary, creates, empty,
    measure::{interleaved, judge, show},
    usage::resident_mebibytes,
};

/// That arm runs as a process of its own, in the lab's namespaces.
pub const COMMAND: &str = "--reviews-in-the-lab";
/// Many short rounds, so that a slow spell of the machine falls on every arm.
const ROUNDS: usize = 30;

/// Returns the file of a review of this Cluster's creation.
pub fn write_review(site: &Site<'_>, cluster: Value) -> String {
    let kind = json!({"group": "cluster.x-k8s.io", "version": "v1beta2", "kind": "Cluster"});
    let request = json!({
        "uid": "00000000-0000-0000-0000-000000000000", "operation": "CREATE", "name": "edge", "namespace": site.name,
        "kind": kind, "resource": {"group": "cluster.x-k8s.io", "version": "v1beta2", "resource": "clusters"},
        "userInfo": {"username": "admin", "groups": ["system:authenticated"]}, "object": cluster,
    });
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
    site.sandbox.write("review.json", review.to_string())
}

/// The milliseconds of each of 400 reviews. They are sent on time, even if earlier ones are not answered yet.
pub fn paced_for_a_second(site: &Site<'_>, file: &str, url: &str) -> Vec<f64> {
    let log = site.sandbox.fresh("times");
    let flags = format!(
        "-n 400 -c 4 -m 100 --rps=100 --log-file={log} -d {file} -H content-type:application/json {url}"
    );
    let report = site.sandbox.task("h2load", &flags).run().ok();
    assert!(report.contains("400 2xx"), "{report}");
    site.sandbox
        .read(&log)
        .lines()
        .map(|line| line.split('\t').nth(2).unwrap().parse::<f64>().unwrap() / 1000.0)
        .collect()
}

/// The median reviews a second at each URL, for the creation of this Cluster.
fn rates<const ARMS: usize>(
    site: &Site<'_>,
    cluster: Value,
    urls: [String; ARMS],
    requests: usize,
) -> [f64; ARMS] {
    let file = write_review(site, cluster);
    let rates = interleaved::<ARMS>(ROUNDS, |arm| {
        let flags = format!("-n {requests} -c 8 -d {file} -H content-type:application/json {}", urls[arm]);
        let report = site.sandbox.task("h2load", &flags).run().ok();
        assert!(report.contains(&format!("{requests} 2xx")), "{report}");
        report.split(" req/s").next().and_then(|before| before.rsplit(' ').next()).unwrap().parse().unwrap()
    });
    rates.map(|rates| rates.median())
}

pub fn own_urls(server: &Server) -> [String; 2] {
    ["mutate", "validate"].map(|verb| format!("https://127.0.0.1:{}/{verb}-cluster", server.port))
}

fn assert_admitted(server: &Server, reviews: usize) {
    for (webhook, outcome) in [("mutate-cluster", "patched"), ("validate-cluster", "allowed")] {
        let series = format!(r#"admission_reviews_total{{webhook="{webhook}",outcome="{outcome}"}}"#);
        assert!(server.metric(&series) >= reviews as f64, "{webhook} did not admit the review");
    }
}

pub fn run() {
    const REQUESTS: usize = 10_000;
    let hostgate = Installation::with_the_provider(binary());
    let (server, (_empty, empty_url), site) = (hostgate.serve(""), empty::start(&hostgate), hostgate.site());
    let [mutating, validating] = own_urls(&server);
    let urls = [format!("{empty_url}/nothing"), mutating, validating];
    let [empty, mutate, validate] = rates(&site, creates::cluster(&site), urls, REQUESTS);
    assert_admitted(&server, ROUNDS * REQUESTS);
    show("reviews a second: empty, mutate, validate", format!("{empty:.0}, {mutate:.0}, {validate:.0}"));
    judge("mutate-cluster / empty", mutate / empty, 0.7..);
    judge("validate-cluster / empty", validate / empty, 0.7..);
}

pub fn beside_cluster_api() {
    assert!(lab::isolated().arg(COMMAND).status().unwrap().success());
}

pub fn measure_beside_cluster_api() {
    const REQUESTS: usize = 2000;
    let lab = Lab::start(binary());
    let management = Management::start(&lab, "SecureAccess=true,Provider=true", &[Manager::Core]);
    let (server, site) = (management.hostgate.serve(""), management.hostgate.site());
    let [their_mutating, their_validating] = ["mutating", "validating"].map(|verb| {
        let path = format!("/apis/admissionregistration.k8s.io/v1/{verb}webhookconfigurations/capi-{verb}-webhook-configuration");
        let webhooks = site.admin.get(&path)["webhooks"].take();
        let for_clusters = webhooks.as_array().unwrap().iter().find(|it| it["rules"][0]["resources"] == json!(["clusters"]));
        text(&for_clusters.unwrap()["clientConfig"]["url"])
    });
    // With a topology, their webhook would also look for its ClusterClass.
    let reference =
        json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "HostgateCluster", "name": "edge"});
    let cluster =
        merged(creates::cluster(&site), json!({"spec": {"topology": null, "infrastructureRef": reference}}));
    site.admin.create(&format!("{}?dryRun=All", site.clusters()), &cluster).ok();
    let [mutating, validating] = own_urls(&server);
    let rates = rates(&site, cluster, [mutating, their_mutating, validating, their_validating], REQUESTS);
    assert_admitted(&server, ROUNDS * REQUESTS);
    for (verb, [own, theirs]) in ["mutating", "validating"].into_iter().zip(rates.as_chunks().0) {
        show(&format!("{verb} reviews a second: hostgate, Cluster API"), format!("{own:.0}, {theirs:.0}"));
        judge("hostgate / Cluster API", own / theirs, 2.0..);
    }
    let [own, theirs] = [server.process.id(), management.managers[0].id()].map(resident_mebibytes);
    show("resident: hostgate, Cluster API's core manager", format!("{own:.0} MiB, {theirs:.0} MiB"));
}
