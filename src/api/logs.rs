//! `hostgate host logs`: the request in a Host's spec, and the answer in its report.
//!
//! The doc comments are the CRD's descriptions.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// It leaves room for the rest of a report, in a message of the link.
pub const MAX_SEALED_LOG_LENGTH: usize = 40_000;

/// Asks the agent for the end of a log. `hostgate host logs` writes this, and removes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LogRequest {
    #[schemars(length(max = 64))]
    pub id: String,
    /// The public key that the answer is sealed to. Only the command that asks has the other half.
    #[schemars(length(max = 256))]
    pub recipient: String,
    /// The systemd unit whose journal is wanted. Without one, it is the output of the bootstrap, or of `upgrade`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 255))]
    pub unit: Option<String>,
    /// The output of the last command of an upgrade, or of a renewal of certificates, is wanted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<bool>,
    pub lines: u32,
    /// After this, the request is not answered.
    #[serde(deserialize_with = "super::time::required")]
    pub until: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LogAnswer {
    /// That of the request.
    #[schemars(length(max = 64))]
    pub id: String,
    /// Sealed, in base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_SEALED_LOG_LENGTH))]
    pub ciphertext: Option<String>,
    /// Why there is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub error: Option<String>,
}

/// One unit, and no pattern.
pub fn unit_name(text: &str) -> Result<String, &'static str> {
    let is_valid = (1..=255).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || ":-_.@\\".contains(c));
    is_valid.then(|| text.into()).ok_or("must name one systemd unit, such as kubelet")
}
