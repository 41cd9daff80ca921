//! Replicas whose clocks are wrong.

use std::collections::HashSet;

use jiff::Timestamp;
use serde_json::json;
use testbed::{Installation, Server, free_port, text, until};

use crate::support::{WAITING, gate, own, traffic::Traffic, wire::Dialer, with_clock};

const SECRETS: &str = "/api/v1/namespaces/hostgate-system/secrets";
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/hostgate-system/leases/hostgate";

fn replica(hostgate: &Installation, port: u16, flags: &str, offset: &str) -> Server {
    hostgate.launch(port, flags, |task| with_clock(task, offset)).ready()
}

/// Fails if the Lease changes hands, or is renewed at another time than the real one.
fn await_two_renewals(hostgate: &Installation, holder: &str) {
    let mut renewals = HashSet::new();
    until("the Lease is renewed twice", || {
        let spec = hostgate.plane.admin.get(LEASE)["spec"].take();
        let renewed: Timestamp = text(&spec["renewTime"]).parse().unwrap();
        assert_eq!(spec["holderIdentity"], holder);
        assert!(Timestamp::now().duration_since(renewed).as_secs().abs() < 60, "{spec}");
        renewals.insert(renewed);
        renewals.len() > 2
    });
}

fn holder(hostgate: &Installation) -> String {
    let is_held = |lease: &serde_json::Value| lease["spec"]["holderIdentity"].is_string();
    text(&hostgate.plane.admin.await_object(LEASE, "is held", is_held)["spec"]["holderIdentity"])
}

#[test]
fn a_standby_with_a_wrong_clock_touches_neither_the_certificate_nor_the_lease() {
    let hostgate = own();
    let _leader = hostgate.serve("");
    let (holder, secrets) = (holder(&hostgate), hostgate.plane.admin.list(SECRETS));
    Traffic::during(&hostgate.site(), |_| {
        let _standbys = ["+100d", "+40d", "-100d"].map(|offset| replica(&hostgate, free_port(), "", offset));
        await_two_renewals(&hostgate, &holder);
    });
    assert!(hostgate.plane.admin.list(SECRETS) == secrets, "the Secret has changed");
}

#[test]
fn a_leader_with_a_wrong_clock_issues_and_rotates_certificates_that_work() {
    let hostgate = own();
    for offset in ["+100d", "-100d"] {
        let mut leader = replica(&hostgate, hostgate.port, "--tls-lifetime=15s --shutdown-delay=1s", offset);
        let mut certificates = HashSet::new();
        Traffic::during(&hostgate.site(), |_| {
            until("it has rotated", || {
                certificates.insert(Dialer::new(&hostgate).dial().check().unwrap());
                certificates.len() > 1
            });
            await_two_renewals(&hostgate, &holder(&hostgate));
        });
        leader.process.terminate();
        leader.process.finish().ok();
        hostgate.plane.admin.delete(&format!("{SECRETS}/hostgate-tls")).ok();
    }
}

#[test]
fn a_stored_certificate_that_is_not_valid_yet_is_replaced_at_once() {
    let hostgate = own();
    with_clock(hostgate.cli("certs --lifetime=90d"), "+100d").run().ok();
    let files = ["ca.crt", "tls.crt", "tls.key"];
    let data = files.map(|name| (name, hostgate.plane.sandbox.read(&format!("certs/{name}"))));
    let secret =
        json!({"metadata": {"name": "hostgate-tls"}, "stringData": serde_json::Value::from_iter(data)});
    hostgate.plane.admin.create(SECRETS, &secret).ok();
    let _server = hostgate.serve("");
    assert_eq!(gate(&hostgate.site().add_cluster("edge", &[])), WAITING);
}

#[test]
fn a_replica_whose_clock_is_past_the_end_of_its_certificate_files_serves_them() {
    let hostgate = own();
    hostgate.cli("certs --lifetime=90d").run().ok();
    hostgate.trust(&hostgate.plane.sandbox.read("certs/ca.crt"));
    let _server =
        replica(&hostgate, hostgate.port, "--tls-cert=certs/tls.crt --tls-key=certs/tls.key", "+100d");
    assert_eq!(gate(&hostgate.site().add_cluster("edge", &[])), WAITING);
}
