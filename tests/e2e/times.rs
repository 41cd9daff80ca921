//! The last second of the year 9999, with which Kubernetes and X.509 say "never".

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;
use testbed::text;

use crate::support::{WAITING, gate, own, site};

const NEVER: &str = "9999-12-31T23:59:59Z";

#[test]
fn a_token_and_a_host_with_that_time_work() {
    let site = site();
    let token = site.token("");
    site.admin.patch(&token.path(), json!({"data": {"expiration": BASE64_STANDARD.encode(NEVER)}})).ok();
    site.enrol("box", &token);
    let listed = site.cli("token list -o json").json();
    let listed = listed.as_array().unwrap().iter().find(|each| each["id"] == token.id).unwrap();
    assert!(listed["error"].is_null() && text(&listed["expires"]).starts_with("9999-12-3"), "{listed}");

    let mut host = site.host("box");
    *host.pointer_mut("/spec/identity/current/certificates/0/notAfter").unwrap() = json!(NEVER);
    let spec = json!({"clusterName": "edge", "identity": host["spec"]["identity"]});
    site.admin.patch(&site.host_path("box"), json!({"spec": spec})).ok();
    site.add_cluster("edge", &[]);
    site.await_cluster("edge", "HostsReported", "");
}

#[test]
fn a_serving_certificate_that_ends_then_is_served() {
    let hostgate = own();
    let (key, mut params) =
        (rcgen::KeyPair::generate().unwrap(), rcgen::CertificateParams::new(["127.0.0.1".into()]).unwrap());
    params.not_after = rcgen::date_time_ymd(9999, 12, 31) + std::time::Duration::from_secs(86_399);
    let certificate = params.self_signed(&key).unwrap().pem();
    hostgate.plane.sandbox.write("tls.crt", &certificate);
    hostgate.plane.sandbox.write("tls.key", key.serialize_pem());
    hostgate.trust(&certificate);
    let _server = hostgate.serve("--tls-cert=tls.crt --tls-key=tls.key");
    assert_eq!(gate(&hostgate.site().add_cluster("edge", &[])), WAITING);
}
