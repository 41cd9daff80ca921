//! The agent: it runs on a host, joins the pool, reports, renews its certificate, and applies its plan or
//! runs its bootstrap data.
//!
//! Whatever it must remember is on disk before it acts on it, so it may be killed at any point.

mod credential;
mod error;
mod facts;
mod firmware;
pub(crate) mod install;
pub(crate) mod job;
mod kubeconfig_reporter;
pub(crate) mod machine;
pub(crate) mod node;
mod plan;
#[cfg(test)]
mod properties;
mod run;
mod settings;
pub(crate) mod site;
mod state;
pub(crate) mod status;
mod status_file;
pub(crate) mod tpm;
pub(crate) mod update;

pub use plan::{Executable, Provisioner};
pub use run::Error;
pub use settings::Agent;
