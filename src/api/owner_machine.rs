//! The few fields of Cluster API's `Machine` that the provider reads, at v1beta2.

use kube::{
    ResourceExt,
    api::{ApiResource, GroupVersionKind, Object},
};
use serde::Deserialize;

use super::{
    cluster,
    condition::Condition,
    machine::provider_id,
    names::{HOSTGATE, annotation::UPDATE_IN_PROGRESS},
    subject::ObjectKey,
};

pub const NODE_READY: &str = "NodeReady";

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
    pub config_ref: Option<Reference>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub kind: String,
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MachineStatus {
    pub conditions: Vec<Condition>,
    node_ref: Option<Reference>,
    node_info: Option<NodeInfo>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct NodeInfo {
    kubelet_version: String,
}

/// In the message of a Node that is not ready.
pub const NO_NETWORK_PLUGIN: &str = "NetworkPluginNotReady";

/// A Machine's Node, as Cluster API last saw it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Node {
    /// None has had the Machine's provider id.
    #[default]
    Unmatched,
    Ready,
    /// Not ready for that reason alone, as every Node of a new cluster is.
    AwaitsNetworkPlugin,
    NotReady,
    /// Its kubelet has stopped reporting, it was deleted, or its cluster is out of reach.
    Silent,
}

impl Node {
    pub fn is_sound(self) -> bool {
        matches!(self, Self::Ready | Self::AwaitsNetworkPlugin)
    }
}

/// How a control-plane Machine differs from what its KubeadmControlPlane wants.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Drift<'a> {
    None,
    /// It wants this version, and nothing else.
    Version(&'a str),
    More,
}

/// `None` until the control plane has said. It gives each difference a line of this message.
pub fn drift(machine: &Machine) -> Option<Drift<'_>> {
    let verdict = condition(machine, "UpToDate").filter(|it| it.status != "Unknown")?;
    Some(match Vec::from_iter(verdict.message.split(' '))[..] {
        _ if verdict.reason != "NotUpToDate" => Drift::None,
        ["*", "Version", _, wanted, "required"] => Drift::Version(wanted),
        _ => Drift::More,
    })
}

/// Whether Cluster API waits for hostgate to give the Machine the version in its spec.
pub fn is_being_updated(machine: &Machine) -> bool {
    machine.annotations().contains_key(UPDATE_IN_PROGRESS)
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

/// Whether someone other than hostgate has given it this annotation.
pub fn is_annotated_by_hand(machine: &Machine, key: &str) -> bool {
    machine.annotations().get(key).is_some_and(|value| value != HOSTGATE)
}

pub fn condition<'a>(machine: &'a Machine, kind: &str) -> Option<&'a Condition> {
    machine.status.as_ref()?.conditions.iter().find(|condition| condition.kind == kind)
}

pub fn node(machine: &Machine) -> Node {
    if machine.status.as_ref().is_none_or(|status| status.node_ref.is_none()) {
        return Node::Unmatched;
    }
    match condition(machine, NODE_READY).filter(|ready| !ready.is_true()) {
        None => Node::Ready,
        Some(ready) if ready.status != "False" || ready.reason == "NodeDeleted" => Node::Silent,
        Some(ready) if ready.message.contains(NO_NETWORK_PLUGIN) => Node::AwaitsNetworkPlugin,
        Some(_) => Node::NotReady,
    }
}

pub fn kubelet_version(machine: &Machine) -> Option<&str> {
    Some(&machine.status.as_ref()?.node_info.as_ref()?.kubelet_version)
}

/// Whether its deletion has come to the infrastructure, so that the Node is drained and out of etcd.
pub fn awaits_infrastructure_deletion(machine: &Machine) -> bool {
    machine.metadata.deletion_timestamp.is_some()
        && condition(machine, "Deleting").is_some_and(|it| it.reason == "WaitingForInfrastructureDeletion")
}

/// Whether Cluster API has drained its Node, and has then deleted its HostgateMachine or tried to.
pub fn is_drained(machine: &Machine) -> bool {
    awaits_infrastructure_deletion(machine)
        || condition(machine, "Deleting")
            .is_some_and(|it| it.message.starts_with("Failed to delete HostgateMachine"))
}
