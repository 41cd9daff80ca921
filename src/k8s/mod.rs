//! What every controller and command needs from the Kubernetes API: a client, watches, a work queue and writes.

pub mod cache;
pub mod caches;
pub mod client;
pub mod clock;
pub mod cluster_conditions;
pub mod clusters;
pub mod control_planes;
pub mod endpoint;
pub mod error;
pub mod events;
pub mod hosts;
pub mod index;
mod indexed;
pub mod lenient;
pub mod machines;
pub mod outages;
mod packing;
mod postings;
pub mod queue;
pub mod terms;
pub mod waitlist;
pub mod watch;
pub mod whoami;

use kube::api::PatchParams;

pub fn written_by(manager: &str) -> PatchParams {
    PatchParams { field_manager: Some(manager.into()), ..PatchParams::default() }
}
