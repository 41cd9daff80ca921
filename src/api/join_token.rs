//! The `JoinToken` resource. Its doc comments are the CRD's descriptions.

use std::collections::BTreeMap;

use aws_lc_rs::constant_time;
use jiff::Timestamp;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{identity::sha256_hex, subject::ObjectKey};

/// The ledger lists every use, and must fit in its token.
pub const MAX_USES: u32 = 1000;

/// A token that admits hosts to its namespace, through the gateway. Its name is the token's id.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "hostgate.dev",
    version = "v1alpha1",
    kind = "JoinToken",
    namespaced,
    doc = "A token that admits hosts to its namespace, through the gateway. Its name is the token's id.",
    label("app.kubernetes.io/name", "hostgate"),
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".spec.cluster"}"#,
    printcolumn = r#"{"name":"Host","type":"string","jsonPath":".spec.host"}"#,
    printcolumn = r#"{"name":"Uses","type":"integer","jsonPath":".spec.uses"}"#,
    printcolumn = r#"{"name":"Expires","type":"string","jsonPath":".spec.expires"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct JoinTokenSpec {
    /// The SHA-256 of `NAMESPACE/ID.SECRET`, in hex.
    #[schemars(length(max = 64), regex(pattern = "^[0-9a-f]{64}$"))]
    pub secret_hash: String,
    /// When it ends. hostgate then deletes it.
    #[serde(deserialize_with = "super::time::required")]
    pub expires: Timestamp,
    /// How many hosts it admits; 0 for any number.
    #[schemars(range(max = MAX_USES))]
    pub uses: u32,
    /// The Cluster that its hosts are bound to.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub cluster: Option<String>,
    /// A glob over the names that it admits.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub host: Option<String>,
    /// It admits only Hosts that were made in advance.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub existing_only: bool,
    /// The labels of its Hosts.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Each request waits for `hostgate host approve`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub manual: bool,
    /// It certifies only keys that Hosts hold already.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub recover_only: bool,
    /// Each request must prove that its key is in a TPM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tpm: Option<TpmPolicy>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ledger: Option<Ledger>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display, strum::EnumString,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum TpmPolicy {
    /// Only Hosts that have a pin.
    Pinned,
    /// Others too, which are pinned to the TPM that they come with.
    FirstUse,
}

/// The count of its uses. Written by hostgate.
// In the spec, which a backup keeps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ledger {
    /// One digest of Host and key for each use.
    pub spent: Vec<String>,
    pub reserved: Vec<Reservation>,
}

/// A use whose Host has yet to get its key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reservation {
    pub host: ObjectKey,
    pub key: String,
    /// The revision that the write of the Host depends on, unless that is a create.
    pub host_version: Option<String>,
    pub time: Timestamp,
}

/// With the namespace, so that a copy of the hash in another one matches no token.
pub fn secret_hash(namespace: &str, token: &str) -> String {
    sha256_hex(format!("{namespace}/{token}").as_bytes())
}

impl JoinToken {
    /// Whether it stands for this `ID.SECRET`.
    pub fn is_for(&self, token: &str) -> bool {
        let hash = secret_hash(&self.namespace().unwrap_or_default(), token);
        constant_time::verify_slices_are_equal(hash.as_bytes(), self.spec.secret_hash.as_bytes()).is_ok()
    }
}
