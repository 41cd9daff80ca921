//! A real etcd, kube-apiserver and controller manager on loopback, with hostgate installed on them.
//!
//! The tests, the demo and the benchmarks all start from here. Calls block, and panic when they cannot go on.

mod ageing;
mod api;
mod crds;
mod door;
mod installation;
mod machine;
pub mod pkcs10;
mod pki;
mod plane;
mod process;
mod relay;
mod sandbox;
mod scripted;
mod site;
mod tripwire;
mod wait;

use std::sync::LazyLock;

pub use api::{Api, Recording, Reply, Watch};
pub use crds::Crd;
pub use door::Door;
pub use installation::{Installation, MUTATING, Server, VALIDATING};
pub use machine::{CSRS, Machine, Request};
pub use plane::{Part, Plane, tool};
pub use process::{Process, Ran};
pub use relay::Relay;
pub use sandbox::{Sandbox, Task, free_port};
pub use scripted::ScriptedBox;
use serde_json::Value;
pub use site::{Site, Token};
use tokio::runtime::Runtime;
pub use tripwire::Tripwire;
pub use wait::{eventually, until, within};

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    Runtime::new().unwrap()
});

/// `base` with a JSON merge patch applied.
pub fn merged(mut base: Value, change: Value) -> Value {
    json_patch::merge(&mut base, &change);
    base
}

/// The condition of this type in an object's status, or null.
pub fn condition(object: &Value, kind: &str) -> Value {
    let lists = [&object["status"]["v1beta2"]["conditions"], &object["status"]["conditions"]];
    let mut all = lists.into_iter().filter_map(Value::as_array).flatten();
    all.find(|condition| condition["type"] == kind).cloned().unwrap_or_default()
}

#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string")).into()
}

pub fn documents(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap()
}
