//! The kinds that make hostgate a Cluster API infrastructure provider. Doc comments are the CRDs' descriptions.

use ipnet::Ipv4Net;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, OwnerReference};
use kube::{CustomResource, Resource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    cluster,
    condition::Condition,
    endpoint::ApiEndpoint,
    names::annotation::ENDPOINT_HOST,
    site::{Leg, SITE_REACHABLE},
    subject::ObjectKey,
    tunnel,
};

pub const FINALIZER: &str = "hostgate.dev/cleanup";
pub const DEFAULT_PORT: u16 = 6443;
/// The reason of a HostgateCluster's `Ready`, where the control plane brings the endpoint.
pub const HOSTED_CONTROL_PLANE: &str = "HostedControlPlane";
pub const HOST_REPORTING: &str = "HostReporting";
/// A HostgateMachine has this condition only while something is wrong with it.
pub const REPLACEABLE: &str = "Replaceable";
/// Its health check allows a share of the Machines that it sees, so it is shown the Cluster's sound ones too.
pub const LIMITED_BY_SHARE: &str = "LimitedByShare";
/// While a HostgateMachine has this condition, the policy `hostgate-drain-first` refuses its deletion.
pub const DRAIN_REQUIRED: &str = "DrainRequired";
/// On a HostgateCluster with `upgrade: InPlace`: whether all that this needs is installed.
pub const IN_PLACE_UPGRADES: &str = "InPlaceUpgrades";
/// A HostgateMachine has this condition only while its box is due for an upgrade in place. It is false while that
/// needs a person.
pub const UPGRADING: &str = "Upgrading";
pub const WAITING_TO_UPGRADE: &str = "Waiting";
pub const UPGRADE_STUCK: &str = "UpgradeStuck";
pub const UPGRADE_ROLLED_BACK: &str = "UpgradeRolledBack";
/// A HostgateMachine has this condition only while its box should have renewed its certificates, and has not.
pub const CERTIFICATES_ENDING: &str = "CertificatesEnding";

/// The endpoint of a cluster that is made of Hosts.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "HostgateCluster",
    namespaced,
    status = "InfrastructureStatus",
    category = "cluster-api",
    doc = "The endpoint of a cluster that is made of Hosts.",
    printcolumn = r#"{"name":"Endpoint","type":"string","jsonPath":".spec.controlPlaneEndpoint.host"}"#,
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = site_rules()))]
pub struct HostgateClusterSpec {
    /// A load balancer or virtual address. Without a host, hostgate fills in the initial Host's address, and the
    /// cluster can have only one control-plane Machine. A hosted control plane brings its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control_plane_endpoint: Option<ApiEndpoint>,
    /// The Host whose own address is the endpoint. It is kept for the control plane. Written by hostgate.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub endpoint_host_name: Option<String>,
    /// Reach the cluster through its hosts' links to the gateway. hostgate fills in the endpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tunnel: Option<bool>,
    /// Each Machine gets a lasting IPv4 address from this range, beside whatever DHCP gives its box.
    #[serde(rename = "nodeCIDR", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub node_cidr: Option<String>,
    /// What a change of only the Kubernetes version does. `Replace`, the default, replaces each Machine and wipes its
    /// box. `InPlace` upgrades each box where it stands.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("enum" = ["Replace", "InPlace"]))]
    pub upgrade: Option<UpgradeStrategy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum UpgradeStrategy {
    Replace,
    InPlace,
    #[serde(other)]
    Unknown,
}

fn site_rules() -> Value {
    json!([{
        "rule": "(has(self.tunnel) && self.tunnel) == (has(oldSelf.tunnel) && oldSelf.tunnel)",
        "message": "tunnel cannot change, since certificates name the endpoint; make a new Cluster",
    }, {
        "rule": "(has(self.nodeCIDR) ? self.nodeCIDR : '') == (has(oldSelf.nodeCIDR) ? oldSelf.nodeCIDR : '')",
        "message": "nodeCIDR cannot change, since Nodes have its addresses; make a new Cluster",
    }])
}

/// A Cluster API Machine that runs on a Host.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "HostgateMachine",
    namespaced,
    status = "InfrastructureStatus",
    category = "cluster-api",
    doc = "A Cluster API Machine that runs on a Host.",
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".metadata.labels['cluster\\.x-k8s\\.io/cluster-name']"}"#,
    printcolumn = r#"{"name":"Host","type":"string","jsonPath":".spec.hostName"}"#,
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = claim_rules()))]
pub struct HostgateMachineSpec {
    /// Limits the choice of a Host, and lets the Machine take an unbound one. An empty selector selects all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_selector: Option<LabelSelector>,
    /// The Host. hostgate writes its choice here, unless you have made it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub host_name: Option<String>,
    /// `hostgate://NAMESPACE/HOST`. Written by hostgate.
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    pub provider_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim: Option<ClaimRecord>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

/// What lets a Machine that is restored from before its claim find the box that ran it. Written by hostgate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Origin {
    /// Random. The id of each of its claims starts with this.
    #[schemars(length(min = 8, max = 32))]
    pub id: String,
    /// The UID of this object. Another one shows a restore, and none a restore from before there were origins.
    #[serde(default)]
    #[schemars(length(max = 64))]
    pub uid: String,
}

/// hostgate's record of the claim. It is in the spec, so that it survives a move or a restore.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClaimRecord {
    /// A random id, which the Host holds too.
    #[schemars(length(max = 64))]
    pub id: String,
    /// The only disk that the bootstrap data may go to.
    #[schemars(length(max = 64))]
    pub disk: String,
    /// The Machine whose deletion cleans the Host. After a restore or a move, hostgate records the new one here.
    #[serde(rename = "machineUID", default)]
    #[schemars(length(max = 64))]
    pub machine_uid: String,
    /// The Host has reported that it runs the data, which is therefore not sent again.
    #[serde(default)]
    pub begun: bool,
    /// The bootstrap has succeeded.
    #[serde(default)]
    pub provisioned: bool,
    /// The Machine's lasting address, with the length of `nodeCIDR`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", length(max = 18))]
    pub address: Option<Ipv4Net>,
}

fn claim_rules() -> Value {
    json!([{
        "rule": "!has(oldSelf.claim) || (has(self.claim) && self.claim.id == oldSelf.claim.id && \
                 self.claim.disk == oldSelf.claim.disk && (self.claim.provisioned || !oldSelf.claim.provisioned) && \
                 (!has(oldSelf.claim.address) || (has(self.claim.address) && self.claim.address == oldSelf.claim.address)) && \
                 (!has(oldSelf.hostName) || (has(self.hostName) && self.hostName == oldSelf.hostName)) && \
                 (!has(oldSelf.providerID) || (has(self.providerID) && self.providerID == oldSelf.providerID)))",
        "message": "hostName, providerID and claim cannot change once a Host is claimed; delete the Machine instead",
    }])
}

/// What hostgate last observed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct InfrastructureStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initialization: Option<Initialization>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// Of a Machine's Host.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<Address>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Initialization {
    #[serde(default)]
    pub provisioned: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Address {
    #[serde(rename = "type")]
    pub kind: String,
    pub address: String,
}

impl InfrastructureStatus {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }
}

/// The reasons of a HostgateMachine's `Ready`.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::EnumString, strum::EnumIter)]
pub enum MachineReason {
    WaitingForCluster,
    WaitingForBootstrapData,
    WaitingForAddress,
    WaitingForHost,
    HeldForUpgrade,
    Bootstrapping,
    BootstrapFailed,
    Provisioned,
    CleaningUp,
}

/// The reasons of a HostgateMachine's `Replaceable`.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::EnumString, strum::EnumIter)]
pub enum ReplaceableReason {
    Upgrading,
    SiteOutOfReach,
    NoSpareHost,
    Outage,
    SiteJustBack,
    SpareHost,
    RetryPause,
    AnotherFirst,
    Retry,
    Requested,
}

/// The owner of this kind, if it is one of Cluster API's.
pub fn owner<'a>(object: &'a impl Resource, kind: &str) -> Option<&'a OwnerReference> {
    let is_it = |owner: &&OwnerReference| {
        owner.kind == kind && owner.api_version.split('/').next() == Some(cluster::GROUP)
    };
    object.owner_references().iter().find(is_it)
}

impl HostgateCluster {
    pub fn ready_condition(&self) -> Option<&Condition> {
        self.status.as_ref()?.condition("Ready")
    }

    /// 0.1.0 stored it as the annotation only.
    pub fn endpoint_host_name(&self) -> Option<&str> {
        self.spec.endpoint_host_name.as_ref().or(self.annotations().get(ENDPOINT_HOST)).map(String::as_str)
    }

    pub fn endpoint_address(&self) -> Option<&str> {
        self.spec.control_plane_endpoint.as_ref()?.host()
    }

    pub fn has_a_tunnel(&self) -> bool {
        self.spec.tunnel == Some(true)
    }

    pub fn upgrades_in_place(&self) -> bool {
        self.spec.upgrade == Some(UpgradeStrategy::InPlace)
    }

    /// What its upgrades in place lack.
    pub fn upgrade_obstacle(&self) -> Option<String> {
        let condition = self.status.as_ref()?.condition(IN_PLACE_UPGRADES)?;
        (!condition.is_true()).then(|| condition.message.clone())
    }

    /// The endpoint's name, if it is one that hostgate has made for the Cluster that owns this.
    pub fn tunnel_name(&self) -> Option<&str> {
        let cluster = ObjectKey::new(self.namespace()?, &owner(self, "Cluster")?.name);
        self.endpoint_address().filter(|name| self.has_a_tunnel() && tunnel::is_name_of(name, &cluster))
    }

    /// As it was written. An empty one is none, as a template's unset variable gives it.
    pub fn node_cidr(&self) -> Option<&str> {
        self.spec.node_cidr.as_deref().filter(|range| !range.is_empty())
    }

    /// Why the tunnel does not lead to a cluster that has been built.
    pub fn site_obstacle(&self) -> Option<String> {
        let condition = self.status.as_ref()?.condition(SITE_REACHABLE)?;
        (condition.status == "False" && condition.reason != <&str>::from(Leg::NoControlPlane))
            .then(|| condition.message.clone())
    }

    pub fn has_a_hosted_control_plane(&self) -> bool {
        self.ready_condition().is_some_and(|ready| ready.reason == HOSTED_CONTROL_PLANE)
    }

    /// Why it has no endpoint, if it waits for one.
    pub fn endpoint_obstacle(&self) -> Option<String> {
        self.ready_condition().filter(|ready| !ready.is_true()).map(|ready| ready.message.clone())
    }
}

impl HostgateMachine {
    pub fn cluster_name(&self) -> Option<&str> {
        self.labels().get(cluster::NAME_LABEL).map(String::as_str)
    }

    pub fn host_name(&self) -> Option<&str> {
        self.spec.host_name.as_deref().filter(|name| !name.is_empty())
    }

    pub fn host_key(&self) -> Option<ObjectKey> {
        Some(ObjectKey::new(self.namespace()?, self.host_name()?))
    }

    pub fn address(&self) -> Option<Ipv4Net> {
        self.spec.claim.as_ref()?.address
    }

    pub fn is_provisioned(&self) -> bool {
        self.spec.claim.as_ref().is_some_and(|claim| claim.provisioned)
    }

    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn is_held_for_an_upgrade(&self) -> bool {
        self.condition("Ready").is_some_and(|ready| ready.reason.parse() == Ok(MachineReason::HeldForUpgrade))
    }

    /// Whether a claim or a run with this id is one that this Machine once began.
    pub fn has_issued(&self, id: &str) -> bool {
        self.spec.origin.as_ref().is_some_and(|origin| id.starts_with(&origin.id))
    }

    /// It is from a backup that has no claim of it, though it may have made one since.
    pub fn is_restored_unclaimed(&self) -> bool {
        let is_restored = |origin: &Origin| self.metadata.uid.as_ref() != Some(&origin.uid);
        self.spec.claim.is_none() && self.spec.origin.as_ref().is_some_and(is_restored)
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.as_ref()?.condition(kind)
    }

    pub fn has_claim(&self, id: &str) -> bool {
        self.spec.claim.as_ref().is_some_and(|claim| claim.id == id)
    }
}
