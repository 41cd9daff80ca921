//! Valid objects for unit tests to change one field of.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
pub use testbed::merged;

use super::{
    cluster::Cluster,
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

/// A Host of `edge` that has joined by token, and whose agent runs bootstrap data.
pub fn consenting(name: &str, change: Value) -> Arc<Host> {
    let mut identity = Identity::default();
    issue(&mut identity, "key", "certificate");
    let agent = json!({
        "runsBootstrap": true, "disk": "disk-1", "mainAddress": "192.0.2.1",
        // The base point of X25519.
        "sealingKey": "CQAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=",
    });
    let base = json!({
        "spec": {"identity": identity},
        "status": {
            "report": {"credentialID": "certificate", "time": "1", "agent": agent},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    });
    // Nulls in the change must reach the Host's own base too.
    let unbinds = change["spec"].get("clusterName").is_some_and(Value::is_null);
    let mut whole = merged(base, change);
    if unbinds {
        whole["spec"]["clusterName"] = Value::Null;
    }
    host(name, whole)
}

pub fn issue(identity: &mut Identity, key: &str, credential: &str) {
    identity.expect(key, credential);
    let signed = Certificate {
        request_uid: credential.into(),
        credential_id: Some(credential.into()),
        ..Certificate::default()
    };
    identity.record(key, signed);
}
