//! What a Host records of the way to another API server. The doc comments are the CRD's descriptions.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sealed::Sealed;

/// Where the agent may turn once this API server no longer accepts it. Written by `hostgate host handover`.
// In the status, which a move drops: on the other side, the Host has no handover yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Handover {
    /// A random id, which the agent reports once it has stored the handover.
    pub id: String,
    /// The other server's address.
    pub server: String,
    /// When its token ends.
    #[serde(deserialize_with = "super::time::required")]
    pub expires: Timestamp,
    /// It leads to another cluster, and not to a new address or CA of this one.
    #[serde(default)]
    pub is_move: bool,
    /// The server, its CAs, the namespace and the token, until the agent has taken them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sealed: Option<Sealed>,
}
