//! Valid objects for unit tests to change one field of.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
pub use testbed::merged;

use super::{
    Cluster,
    host::Host,
    identity::{Certificate, Identity},
};

pub const TIMEOUT: Duration = Duration::from_secs(120);

pub fn now() -> Timestamp {
    "2030-01-01T12:00:00Z".parse().unwrap()
}

/// The same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases, ..Config::default() }
}

/// The waiting Cluster `default/edge`.
pub fn cluster(change: Value) -> Cluster {
    let base = json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2",
        "metadata": {
            "name": "edge", "namespace": "default", "uid": "uid-1", "creationTimestamp": "2030-01-01T11:00:00Z",
            "labels": {"hostgate.dev/gate": "waiting"},
        },
        "spec": {"paused": true},
    });
    serde_json::from_value(merged(base, change)).unwrap()
}

/// A Host of `edge` that has just reported.
pub fn host(name: &str, change: Value) -> Arc<Host> {
    let base = json!({
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"clusterName": "edge"},
        "status": {"report": {"receivedAt": now()}},
    });
    serde_json::from_value::<Host>(merged(base, change)).unwrap().into()
}

pub fn issue(identity: &mut Identity, key: &str, credential: &str) {
    identity.expect(key, credential);
    let signed = Certificate {
        request_uid: credential.into(),
        credential_id: Some(credential.into()),
        not_after: None,
    };
    identity.record(key, signed);
}
