//! The provider's two templates. Only Cluster API reads them, so these types serve only to make their CRDs.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::infrastructure::HostgateClusterSpec;

/// The model of the HostgateClusters that a ClusterClass makes.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "HostgateClusterTemplate",
    namespaced,
    category = "cluster-api",
    doc = "The model of the HostgateClusters that a ClusterClass makes."
)]
pub struct HostgateClusterTemplateSpec {
    pub template: Template<HostgateClusterSpec>,
}

/// The model of the HostgateMachines of a control plane or a MachineDeployment.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "HostgateMachineTemplate",
    namespaced,
    category = "cluster-api",
    doc = "The model of the HostgateMachines of a control plane or a MachineDeployment."
)]
pub struct HostgateMachineTemplateSpec {
    pub template: Template<HostChoice>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Template<Spec> {
    pub metadata: Option<TemplateMeta>,
    pub spec: Option<Spec>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TemplateMeta {
    pub labels: Option<BTreeMap<String, String>>,
    pub annotations: Option<BTreeMap<String, String>>,
}

/// The part of a HostgateMachine's spec that is yours to write.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HostChoice {
    /// Limits the choice of a Host, and lets the Machine take an unbound one. An empty selector selects all.
    pub host_selector: Option<LabelSelector>,
    /// The one Host to use.
    #[schemars(length(max = 253))]
    pub host_name: Option<String>,
}
