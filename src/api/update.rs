//! `hostgate host update`: the order in a Host's spec, and what the agent says of its own program.
//!
//! The doc comments are the CRD's descriptions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Has the agent replace itself with the gateway's binary. `hostgate host update` writes this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UpdateOrder {
    /// Random. A binary that was rolled back is tried again only under a new one.
    #[schemars(length(max = 64))]
    pub id: String,
    /// The SHA-256 of the binary, in hex. The agent fetches it from its gateway, and from nowhere else.
    #[schemars(length(max = 64), regex(pattern = "^[0-9a-f]{64}$"))]
    pub digest: String,
}

/// The agent's own program.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BinaryReport {
    /// Its SHA-256, in hex.
    #[schemars(length(max = 64))]
    pub digest: String,
    /// Why it takes no order to update itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub refusal: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub update: Option<UpdateProgress>,
}

/// How far the agent is with the Host's order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UpdateProgress {
    /// That of the order.
    #[schemars(length(max = 64))]
    pub id: String,
    #[schemars(with = "String", length(max = 64))]
    pub state: UpdateState,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
pub enum UpdateState {
    /// It downloads the binary, or waits for a moment to try it.
    Updating,
    /// This report is from the new binary, which has yet to replace the old one.
    Trying,
    Updated,
    /// The binary cannot be had. Nothing has changed.
    UpdateFailed,
    UpdateRolledBack,
    #[serde(other)]
    Unknown,
}
