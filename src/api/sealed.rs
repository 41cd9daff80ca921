//! A secret on its way to a host. The doc comments are the CRD's descriptions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Text that only the running agent can open.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sealed {
    /// The id of what it is for.
    pub id: String,
    /// The sealing key that it was sealed to.
    pub recipient: String,
    /// In base64.
    pub ciphertext: String,
}
