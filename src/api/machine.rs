//! What a Host records of its Machine, and what hostgate and the agent tell each other about it.
//!
//! The doc comments are the CRD's descriptions.

use std::fmt;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{logs::LogAnswer, sealed::Sealed, site::Site, update::BinaryReport, upkeep::NodeReport};

/// The Machine that has claimed this Host. Written by hostgate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachineRef {
    /// The name of the HostgateMachine.
    #[schemars(length(max = 253))]
    pub name: String,
    /// A random id, which the HostgateMachine holds too. Unlike a UID, it survives a restore.
    #[schemars(length(max = 64))]
    pub id: String,
    /// The disk that the bootstrap data may go to. Once it is set, the Host needs cleaning.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub disk: Option<String>,
    /// The Host was unbound when it was claimed, and will be again once it is clean.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub from_pool: bool,
}

/// A Machine's bootstrap data, and what the agent must know beside it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BootstrapData {
    #[serde(flatten)]
    pub sealed: Sealed,
    /// The Machine's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes_version: Option<String>,
    #[serde(default)]
    pub network: ClusterNetwork,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site: Option<Site>,
}

/// A Cluster's addresses. They never go through a proxy, and a cleaning takes them off the box.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterNetwork {
    /// The name or address of its API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint_host: Option<String>,
    /// Of its Pods and Services.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cidrs: Vec<String>,
}

impl ClusterNetwork {
    pub fn ranges(&self) -> Vec<IpNet> {
        self.cidrs.iter().filter_map(|range| range.parse().ok()).collect()
    }
}

/// The order to clean the machine. Nothing else makes an agent do so.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CleanupOrder {
    /// The id of the Machine to undo, or with `plan` a random one. The agent obeys each id once.
    #[schemars(length(max = 64))]
    pub id: String,
    /// The hash of the plan to undo.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128))]
    pub plan: Option<String>,
    /// A box has reported that it ran this, so one that finds nothing to undo is not that box.
    #[serde(rename = "hasRun", default, skip_serializing_if = "std::ops::Not::not")]
    pub has_run: bool,
}

/// The part of a report that counts only as the host itself last sent it. Admission undoes anyone else's edit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AgentReport {
    // Absent fields are sent as null, so that a merge patch clears them.
    /// Not read. A replica of 0.1.0 ignores a report without it, so the schema keeps it through an upgrade.
    #[serde(skip_serializing)]
    #[schemars(with = "Option<String>", length(max = 64))]
    pub time: serde::de::IgnoredAny,
    /// How often it reports, unless it runs only once.
    pub interval_seconds: Option<u32>,
    /// It keeps a link to the gateway, and so reports only when something has changed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_linked: bool,
    /// The agent was started with `--run-bootstrap`.
    pub runs_bootstrap: bool,
    /// The agent was started with `--cleanup`, and so can undo a plan.
    pub cleans: bool,
    /// The hash of the plan that the provisioner was last given.
    #[schemars(length(max = 128))]
    pub attempted_plan: Option<String>,
    /// The public half of the key that this agent process opens sealed data with, in base64.
    #[schemars(length(max = 256))]
    pub sealing_key: Option<String>,
    /// A random id of the state folder.
    #[schemars(length(max = 64))]
    pub disk: Option<String>,
    /// The source address of the default route.
    #[schemars(length(max = 64))]
    pub main_address: Option<String>,
    /// The bootstrap that the machine has begun, until it is cleaned.
    pub run: Option<Run>,
    /// The last bootstrap failed, even if the machine has been cleaned since.
    pub last_run_failed: bool,
    /// The agent has no provisioner and no plan to adopt, so it applies none.
    pub no_provisioner: bool,
    /// An agent of 0.1.0 recorded plans as applied for want of a provisioner. Nothing was done for them.
    pub only_noted_plans: bool,
    /// The id of the Host's cleanup order, once nothing of what it names is left or will ever run.
    #[schemars(length(max = 64))]
    pub cleaned: Option<String>,
    /// Nothing that this order names had run here.
    pub found_nothing: bool,
    /// Why the last try to clean failed.
    #[schemars(length(max = 1024))]
    pub cleanup_error: Option<String>,
    /// The agent has a plan to apply, and needs the Cluster's secret for it.
    pub needs_secret: bool,
    /// The id of the handover that the agent has stored, and would follow.
    #[schemars(length(max = 64))]
    pub handover: Option<String>,
    /// What would keep this box from being a Node. Only an agent that is free for a Machine looks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub findings: Vec<Finding>,
    /// The box can run the service that `tunnel` and `nodeCIDR` need.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub runs_sites: bool,
    /// The lasting address of the run, with the length of its range.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 18))]
    pub lasting_address: Option<String>,
    /// What is wrong with the API server of a control-plane box behind a tunnel.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub api_server_error: Option<String>,
    /// The answer to the Host's `logRequest`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log: Option<LogAnswer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub binary: Option<BinaryReport>,
}

/// The reason of a finding that keeps a Host from being claimed.
pub const FOREIGN_KUBERNETES: &str = "ForeignKubernetes";

/// Something on the box that a Node cannot live with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// As `hostgate node check` names it. Only `ForeignKubernetes` keeps a Machine away.
    #[schemars(length(max = 64))]
    pub reason: String,
    /// `Blocking`, `Warning`, or `Mendable` by `hostgate node prepare`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub severity: Option<String>,
    /// What was found, and its fix.
    #[schemars(length(max = 512))]
    pub message: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.reason, self.message)?;
        self.severity.iter().try_for_each(|severity| write!(f, " ({severity})"))
    }
}

/// One run of bootstrap data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    /// The id of its Machine.
    #[schemars(length(max = 64))]
    pub id: String,
    pub phase: RunPhase,
    /// Why it failed.
    #[schemars(length(max = 1024))]
    pub message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum RunPhase {
    Running,
    Succeeded,
    Failed,
}

/// The `providerID` of the Machine and Node on this Host.
pub fn provider_id(host: &super::subject::ObjectKey) -> String {
    format!("hostgate://{host}")
}
