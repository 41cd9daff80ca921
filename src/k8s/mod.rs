//! What every controller and command needs from the Kubernetes API: a client, watches, a work queue and writes.

pub mod backoff;
pub mod cache;
pub mod client;
pub mod clock;
pub mod endpoint;
pub mod error;
pub mod events;
pub mod index;
pub mod indexed;
pub mod inverted_index;
pub mod lenient;
pub mod outages;
pub mod queue;
pub mod terms;
pub mod watch;
pub mod whoami;
pub mod yaml;

use kube::api::PatchParams;

pub fn written_by(manager: &str) -> PatchParams {
    PatchParams { field_manager: Some(manager.into()), ..PatchParams::default() }
}
