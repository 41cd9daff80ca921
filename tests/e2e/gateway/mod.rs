//! What only the gateway has. The tests that hold for both doors are with their subjects.

mod ca;
mod commands;
mod doors;
mod faults;
mod limits;
mod linking;
mod tokens;
mod versions;

use serde_json::Value;
use testbed::{Installation, Site, condition};

use crate::support::BINARY;

const CA: &str = "/api/v1/namespaces/hostgate-system/secrets/hostgate-ca";
const LEASES: &str =
    "/apis/coordination.k8s.io/v1/namespaces/hostgate-system/leases?labelSelector=hostgate.dev/gateway";

fn own() -> Installation {
    Installation::with_the_gateway(BINARY)
}

fn is_linked(host: &Value) -> bool {
    host["status"]["report"]["agent"]["isLinked"] == true && condition(host, "Ready")["status"] == "True"
}

#[track_caller]
fn await_link(site: &Site<'_>, name: &str) -> Value {
    site.admin.await_object(&site.host_path(name), "is linked", is_linked)
}

/// Returns once a replica has renewed its Lease this often. Twelve take a `--host-timeout`.
#[track_caller]
fn await_renewals(site: &Site<'_>, count: usize) {
    let newest = || site.admin.list(LEASES).iter().map(|lease| lease["spec"]["renewTime"].to_string()).max();
    for _ in 0..count {
        let last = newest();
        testbed::until("a Lease is renewed", || newest() != last);
    }
}
