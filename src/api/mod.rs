//! The objects and names that hostgate reads and writes. Nothing here does I/O or depends on the rest.

pub(crate) mod audit;
pub(crate) mod caller;
pub(crate) mod cluster;
pub(crate) mod condition;
pub(crate) mod csr;
pub(crate) mod denial;
pub(crate) mod endpoint;
pub(crate) mod gateway;
pub(crate) mod handover;
pub(crate) mod hardware;
pub(crate) mod host;
pub(crate) mod identity;
pub(crate) mod infrastructure;
pub(crate) mod join_token;
pub(crate) mod link;
pub(crate) mod logs;
pub(crate) mod machine;
pub(crate) mod manual_approval;
pub(crate) mod names;
pub(crate) mod no_provisioner;
pub(crate) mod owner_machine;
mod placeholder;
pub(crate) mod plan;
pub(crate) mod plan_context;
pub(crate) mod refusal;
mod salvage;
pub(crate) mod sealed;
pub(crate) mod selector;
pub(crate) mod serial;
pub(crate) mod settings;
pub(crate) mod site;
pub(crate) mod subject;
pub(crate) mod syntax;
pub(crate) mod text;
pub(crate) mod time;
pub(crate) mod tunnel;
pub(crate) mod update;
pub(crate) mod upkeep;

#[cfg(test)]
pub(crate) mod fixtures;
#[cfg(test)]
pub(crate) mod templates;

pub use cluster::Cluster;
pub use plan::{Plan, PlanDetails, Role};
pub use plan_context::ControlPlaneEndpoint;
