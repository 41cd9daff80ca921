//! The few fields of Cluster API's `Machine` that the provider reads, at v1beta2.

use kube::{
    ResourceExt,
    api::{ApiResource, GroupVersionKind, Object},
};
use serde::Deserialize;

use super::{cluster, condition::Condition, machine::provider_id, subject::ObjectKey};

pub type Machine = Object<MachineSpec, MachineStatus>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MachineSpec {
    pub cluster_name: String,
    pub bootstrap: Bootstrap,
    pub infrastructure_ref: Reference,
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    pub version: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bootstrap {
    pub data_secret_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub kind: String,
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct MachineStatus {
    conditions: Vec<Condition>,
}

pub fn resource() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(cluster::GROUP, "v1beta2", "Machine"))
}

/// The name of its HostgateMachine, if it has one.
pub fn infrastructure_name(machine: &Machine) -> Option<&str> {
    let reference = &machine.spec.infrastructure_ref;
    (reference.kind == "HostgateMachine").then_some(&reference.name)
}

/// The Host in its own namespace that its provider id names.
pub fn host_key(machine: &Machine) -> Option<ObjectKey> {
    let unnamed = ObjectKey::new(machine.namespace()?, "");
    let name = machine.spec.provider_id.as_ref()?.strip_prefix(&provider_id(&unnamed))?;
    Some(ObjectKey::new(unnamed.namespace, name))
}

pub fn is_control_plane(machine: &Machine) -> bool {
    machine.labels().contains_key("cluster.x-k8s.io/control-plane")
}

/// Whether its deletion has come to the infrastructure, so that the Node is drained and out of etcd.
pub fn awaits_infrastructure_deletion(machine: &Machine) -> bool {
    let mut conditions = machine.status.iter().flat_map(|status| &status.conditions);
    machine.metadata.deletion_timestamp.is_some()
        && conditions.any(|it| it.kind == "Deleting" && it.reason == "WaitingForInfrastructureDeletion")
}
