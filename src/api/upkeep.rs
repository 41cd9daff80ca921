//! What keeps a kubeadm Node current: hostgate's order to upgrade it in place, and what its agent reports.
//!
//! The doc comments are the CRD's descriptions.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The order to upgrade the box's Kubernetes. It stays until the box has answered it. Written by hostgate.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UpgradeOrder {
    /// Random. An upgrade that was rolled back is tried again only under a new one.
    #[schemars(length(max = 64))]
    pub id: String,
    /// The id of the Machine's claim.
    #[schemars(length(max = 64))]
    pub machine: String,
    #[schemars(length(max = 64))]
    pub version: String,
    /// Another Node can take this one's Pods.
    pub drain: bool,
    /// The version is no longer wanted. A box that has begun to change still goes on to the end.
    pub cancelled: bool,
}

/// Only a box that kubeadm has made a Node reports this.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeReport {
    /// Nobody has tainted or cordoned the Node.
    #[serde(default)]
    pub takes_pods: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificates: Option<Certificates>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<UpgradeProgress>,
}

/// Those of a control-plane box, without the CAs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Certificates {
    /// The earliest end.
    #[serde(deserialize_with = "super::time::required")]
    pub not_after: Timestamp,
    /// Halfway between the time at which the agent renews them, and their end.
    #[serde(deserialize_with = "super::time::required")]
    pub overdue_at: Timestamp,
    /// Why the last renewal failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub error: Option<String>,
}

/// How far the box is with the last order that it took.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UpgradeProgress {
    /// That of the order.
    #[schemars(length(max = 64))]
    pub id: String,
    #[schemars(length(max = 64))]
    pub version: String,
    #[schemars(with = "String", length(max = 64))]
    pub step: UpgradeStep,
    /// Why the step has failed, and is being tried again.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub error: Option<String>,
    /// Why the box goes back, or has gone back, to the old version.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub cause: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
pub enum UpgradeStep {
    /// Downloads and checks. Nothing that runs has changed yet.
    Preparing,
    Snapshot,
    Kubeadm,
    Draining,
    Kubelet,
    Finishing,
    Done,
    RollingBack,
    /// The old programs were not enough.
    RestoringEtcd,
    Resuming,
    RolledBack,
    Cancelled,
    #[serde(other)]
    Unknown,
}

impl UpgradeStep {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Done | Self::RolledBack | Self::Cancelled)
    }
}
