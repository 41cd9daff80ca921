//! What a provisioner learns beside its plan. None of it is in the plan's hash, so none of it starts a run.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// So few characters of a secret tell nothing, and turn up in other text by chance.
const SHORTEST_BLANKED: usize = 8;

/// What the host must know of its Cluster, which it cannot read, to carry out its plan. Written by hostgate.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct PlanContext {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control_plane_endpoint: Option<ControlPlaneEndpoint>,
    #[serde(rename = "podCIDRs", default, skip_serializing_if = "Vec::is_empty")]
    pub pod_cidrs: Vec<String>,
    #[serde(rename = "serviceCIDRs", default, skip_serializing_if = "Vec::is_empty")]
    pub service_cidrs: Vec<String>,
    /// The main address of the initial Host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initial_address: Option<String>,
    /// The Cluster has a secret, which the agent waits for before it runs its provisioner.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_secret: bool,
}

/// The address of a cluster's API.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ControlPlaneEndpoint {
    /// A name or an IP address.
    pub host: String,
    /// The TCP port.
    #[schemars(with = "i32", range(min = 0, max = 65535))]
    pub port: u16,
}

#[derive(Clone, PartialEq, Eq)]
pub struct ClusterSecret(String);

impl ClusterSecret {
    /// `None` unless it is 32 bytes in hex.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let bytes = hex::decode(text.trim_ascii()).ok().filter(|bytes| bytes.len() == 32)?;
        Some(Self(hex::encode(bytes)))
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// `text` without the secret, or any part of it: a tail of stderr can begin in its middle.
    pub fn blank(&self, text: &str) -> String {
        let is_part = |window: &[u8]| {
            self.0.as_bytes().windows(SHORTEST_BLANKED).any(|part| part.eq_ignore_ascii_case(window))
        };
        let mut blanked = text.as_bytes().to_vec();
        for (start, _) in text.as_bytes().windows(SHORTEST_BLANKED).enumerate().filter(|(_, it)| is_part(it))
        {
            blanked[start..start + SHORTEST_BLANKED].fill(b'*');
        }
        String::from_utf8_lossy(&blanked).into()
    }
}

impl fmt::Debug for ClusterSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{Plan, PlanDetails, Role, identity::sha256_hex};

    #[test]
    fn neither_the_secret_nor_a_part_of_it_is_shown() {
        let text = sha256_hex(b"");
        let secret = ClusterSecret::parse(format!("{text}\n").as_bytes()).unwrap();
        let said = format!("{} é --token {}, e3b0", &text[50..], text[..16].to_uppercase());
        assert_eq!(secret.blank(&said), "************** é --token ****************, e3b0");

        let details = PlanDetails { secret: Some(secret), ..PlanDetails::default() };
        let plan = Plan::new("edge", "uid", Role::Member, None).with_details(details.clone());
        assert_eq!(plan.details().unwrap().secret(), Some(text.as_str()));
        let shown = format!("{plan:?} {} {}", serde_json::json!(plan), serde_json::json!(details));
        assert!(!shown.contains(&text[..8]), "{shown}");
        assert_eq!(ClusterSecret::parse(&text.as_bytes()[2..]), None);
    }
}
