//! What a Host is to become.

use std::{collections::BTreeMap, net::IpAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    identity::sha256_hex,
    plan_context::{ClusterSecret, ControlPlaneEndpoint},
    syntax,
};

/// A Host's part in its Cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// The one Host that starts the cluster.
    Initial,
    /// A Host that joins the cluster.
    Member,
}

/// What a Host is to become. The agent hands it to its provisioner once for each `hash`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
#[non_exhaustive]
pub struct Plan {
    /// The name of the Cluster that the plan was made for.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub cluster_name: Option<String>,
    /// The UID that the Cluster had then. A restore does not change it.
    #[serde(rename = "clusterUID")]
    #[schemars(length(max = 253))]
    pub cluster_uid: String,
    /// The Host's part in the Cluster.
    pub role: Role,
    /// The Kubernetes version, if the Cluster names one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub version: Option<String>,
    /// A digest of the UID, the role and the version.
    #[schemars(length(max = 128))]
    pub hash: String,
    #[serde(skip)]
    details: Option<Box<PlanDetails>>,
}

/// What the agent knows beside a plan, as [`Plan::details`] gives it to a provisioner.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PlanDetails {
    /// The Host's name.
    pub host: String,
    /// The Host's labels.
    pub labels: BTreeMap<String, String>,
    /// The Cluster's endpoint, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control_plane_endpoint: Option<ControlPlaneEndpoint>,
    /// The Cluster's ranges for Pods.
    #[serde(rename = "podCIDRs")]
    pub pod_cidrs: Vec<String>,
    /// The Cluster's ranges for Services.
    #[serde(rename = "serviceCIDRs")]
    pub service_cidrs: Vec<String>,
    /// The main address of the initial Host, if that has reported one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initial_address: Option<IpAddr>,
    /// The plan that this machine last applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<Plan>,
    #[serde(skip)]
    pub(crate) secret: Option<ClusterSecret>,
}

impl PlanDetails {
    /// 64 hex digits that all hosts of the Cluster share, with the feature gate `Provider`. Neither `Debug` nor
    /// `Serialize` shows them.
    pub fn secret(&self) -> Option<&str> {
        self.secret.as_ref().map(ClusterSecret::reveal)
    }
}

impl Plan {
    /// Makes a plan and computes its hash.
    pub fn new(cluster_name: &str, cluster_uid: &str, role: Role, version: Option<&str>) -> Self {
        let mut hash =
            sha256_hex(format!("{cluster_uid}\n{role}\n{}", version.unwrap_or_default()).as_bytes());
        hash.truncate(16);
        Self {
            cluster_name: Some(cluster_name.into()),
            cluster_uid: cluster_uid.into(),
            role,
            version: version.map(Into::into),
            hash,
            details: None,
        }
    }

    /// What the agent knows beside the plan. Only the plan that a provisioner is given has it.
    pub fn details(&self) -> Option<&PlanDetails> {
        self.details.as_deref()
    }

    pub(crate) fn with_details(self, details: PlanDetails) -> Self {
        Self { details: Some(details.into()), ..self }
    }

    /// Whether hostgate could have made this plan.
    pub(crate) fn is_well_formed(&self) -> bool {
        let version = self.version.as_deref();
        Self::new("", &self.cluster_uid, self.role, version).hash == self.hash
            && syntax::is_label_value(&self.cluster_uid)
            && version.is_none_or(|version| syntax::version(version).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Agents store the hash, so another formula would provision every host again.
    #[test]
    fn the_hash_is_stable() {
        assert_eq!(Plan::new("edge", "uid-1", Role::Initial, Some("v1.34.0")).hash, "145a2f2df0fe9c90");
    }
}
