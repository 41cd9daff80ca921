//! The few fields of Cluster API's `Cluster` that hostgate reads, on v1beta2 and v1beta1.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{
    Resource, ResourceExt,
    api::{ApiResource, GroupVersionKind, ObjectMeta},
    core::DynamicResourceScope,
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    condition::Condition,
    endpoint::ApiEndpoint,
    names::{GATE_MANAGER, annotation, label},
    settings::Settings,
    syntax,
};

pub const GROUP: &str = "cluster.x-k8s.io";
/// The versions that hostgate understands, the preferred one first.
pub const VERSIONS: [&str; 2] = ["v1beta2", "v1beta1"];
pub const NAME_LABEL: &str = "cluster.x-k8s.io/cluster-name";
pub const HOSTS_READY: &str = "HostsReady";
pub const HOSTS_HEALTHY: &str = "HostsHealthy";

/// Where a Cluster stands with hostgate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, strum::Display)]
pub enum Phase {
    Waiting,
    Released,
    Unmanaged,
}

impl Phase {
    pub fn of(gate_label: Option<&str>) -> Self {
        match gate_label {
            Some(label::WAITING) => Self::Waiting,
            Some(label::RELEASED) => Self::Released,
            _ => Self::Unmanaged,
        }
    }
}

/// A read-only view of a Cluster API `Cluster`.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Stored")]
pub struct Cluster {
    pub(crate) metadata: ObjectMeta,
    pub(crate) settings: Settings,
    pub(crate) paused: bool,
    pub(crate) released_by_gate: bool,
    pub(crate) hosts_ready: Option<Condition>,
    pub(crate) hosts_healthy: Option<Condition>,
    pub(crate) infrastructure_name: Option<String>,
    pub(crate) is_infrastructure_provisioned: bool,
    /// Cluster API has Machines to make or replace. It takes them one at a time, so some may not exist yet.
    pub(crate) awaits_machines: bool,
    /// Whether Cluster API reaches the cluster's API server, and since when.
    pub(crate) reach: Option<Condition>,
    pub(crate) endpoint: Option<ApiEndpoint>,
    pub(crate) control_plane: Option<Reference>,
    pub(crate) pod_cidrs: Vec<String>,
    pub(crate) service_cidrs: Vec<String>,
    pub(crate) api_server_port: Option<u16>,
    /// Of all annotations, also those that a cache drops.
    annotations_digest: u64,
    is_v1beta1: bool,
    topology_version: Option<String>,
    infrastructure_kind: Option<String>,
}

impl Cluster {
    /// `metadata.name`.
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// `metadata.namespace`.
    pub fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    /// `metadata.uid`.
    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    /// The value of a label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels().get(key).map(String::as_str)
    }

    /// The value of an annotation.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations().get(key).map(String::as_str)
    }

    /// `spec.infrastructureRef.kind`.
    pub fn infrastructure_kind(&self) -> Option<&str> {
        self.infrastructure_kind.as_deref()
    }

    /// How many ready hosts the Cluster needs.
    pub fn min_hosts(&self) -> usize {
        self.settings.min_hosts
    }

    /// The Kubernetes version: the topology's, else the annotation's. A malformed one counts as none.
    pub fn kubernetes_version(&self) -> Option<&str> {
        let version = self.topology_version.as_deref().or(self.settings.version.as_deref());
        version.filter(|version| syntax::version(version).is_ok())
    }

    /// Whether a plan with this version is up to date. The `v` makes no difference.
    pub(crate) fn wants_version(&self, version: Option<&str>) -> bool {
        let [wanted, given] =
            [self.kubernetes_version(), version].map(|text| Some(text?.trim_start_matches('v')));
        wanted == given
    }

    /// The value of `hostgate.dev/version`, if it is malformed or the topology has another.
    pub(crate) fn ignored_version(&self) -> Option<&str> {
        self.annotation(annotation::VERSION).filter(|version| !self.wants_version(Some(version)))
    }

    /// Whether `hostgate.dev/initial-host` holds this name.
    pub(crate) fn names_as_initial(&self, host: &str) -> bool {
        self.settings.initial_host.as_deref() == Some(host)
    }

    pub(crate) fn phase(&self) -> Phase {
        Phase::of(self.label(label::GATE))
    }

    pub(crate) fn age(&self, now: jiff::Timestamp) -> std::time::Duration {
        let created = self.metadata.creation_timestamp.as_ref().map_or(now, |created| created.0);
        now.duration_since(created).try_into().unwrap_or_default()
    }

    pub(crate) fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub(crate) fn is_out_of_reach(&self) -> bool {
        self.reach.as_ref().is_some_and(|probe| probe.status == "False")
    }

    /// Cluster API honours the annotation as it does the field.
    pub(crate) fn is_paused(&self) -> bool {
        self.paused || self.annotation(annotation::PAUSED).is_some()
    }

    /// Whether two revisions have the same spec, labels and annotations, and their condition the same reason.
    ///
    /// The message is left out, so that a failure that reads differently each time does not cut its backoff short.
    pub(crate) fn decides_alike(&self, other: &Self) -> bool {
        let [this, other] = [self, other].map(|cluster| {
            let condition =
                cluster.hosts_ready.as_ref().map(|condition| (&condition.status, &condition.reason));
            let spec = (cluster.metadata.generation, cluster.paused, &cluster.topology_version);
            (
                cluster.uid(),
                cluster.is_deleting(),
                cluster.labels(),
                (&cluster.settings, cluster.annotations_digest),
                spec,
                condition,
            )
        });
        this == other
    }

    /// The Cluster, if the step from `old` to `new` can change a decision.
    pub(crate) fn changed<'a>(old: Option<&'a Self>, new: Option<&'a Self>) -> Option<&'a Self> {
        new.or(old).filter(|_| old.zip(new).is_none_or(|(old, new)| !old.decides_alike(new)))
    }

    /// The version that this was read at, and so is written at.
    pub(crate) fn resource(&self) -> ApiResource {
        resource(if self.is_v1beta1 { "v1beta1" } else { "v1beta2" })
    }

    /// A merge patch that opens the gate, if the Cluster is still as it was read.
    pub(crate) fn release_patch(&self, keep_paused: bool) -> Value {
        json!({
            "metadata": {
                "resourceVersion": self.metadata.resource_version,
                "labels": { label::GATE: label::RELEASED },
            },
            "spec": { "paused": keep_paused },
        })
    }

    /// A server-side apply of one condition. v1beta1's own `status.conditions` is atomic, so it is left alone.
    pub(crate) fn condition_patch(&self, condition: &Condition) -> Value {
        let conditions = json!({ "conditions": [condition] });
        json!({
            "apiVersion": self.resource().api_version,
            "kind": "Cluster",
            "metadata": { "resourceVersion": self.metadata.resource_version },
            "status": if self.is_v1beta1 { json!({ "v1beta2": conditions }) } else { conditions },
        })
    }
}

pub fn resource(version: &str) -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(GROUP, version, "Cluster"), "clusters")
}

impl Resource for Cluster {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }
    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }
    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }
    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }
    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }
    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// The stored shape. Whatever is not named here is skipped unread, however large or deep it is.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    api_version: String,
    metadata: StoredMeta,
    #[serde(default)]
    spec: StoredSpec,
    #[serde(default)]
    status: StoredStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StoredMeta {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    managed_fields: Vec<Manager>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Manager {
    manager: String,
    fields_v1: Owned,
}

#[derive(Default, Deserialize)]
struct Owned {
    #[serde(rename = "f:metadata", default)]
    metadata: OwnedMeta,
}

#[derive(Default, Deserialize)]
struct OwnedMeta {
    #[serde(rename = "f:labels", default)]
    labels: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredSpec {
    paused: Option<bool>,
    topology: Option<Topology>,
    infrastructure_ref: Option<Reference>,
    control_plane_ref: Option<Reference>,
    control_plane_endpoint: Option<ApiEndpoint>,
    #[serde(default)]
    cluster_network: Network,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Network {
    api_server_port: Option<i64>,
    pods: Ranges,
    services: Ranges,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Ranges {
    cidr_blocks: Vec<String>,
}

#[derive(Deserialize)]
pub struct Topology {
    pub version: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reference {
    pub name: Option<String>,
    pub kind: Option<String>,
    /// On v1beta1 a version follows it.
    #[serde(alias = "apiVersion")]
    pub api_group: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredStatus {
    /// Other writers' conditions need not be readable.
    conditions: Vec<Value>,
    v1beta2: Option<Box<StoredStatus>>,
    initialization: Initialization,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Initialization {
    infrastructure_provisioned: bool,
}

impl From<Stored> for Cluster {
    fn from(Stored { api_version, metadata: mut meta, spec, status }: Stored) -> Self {
        let is_v1beta1 = api_version.ends_with("/v1beta1");
        let status = if is_v1beta1 { *status.v1beta2.unwrap_or_default() } else { status };
        let condition = |kind: &str| {
            Condition::deserialize(status.conditions.iter().find(|condition| condition["type"] == kind)?).ok()
        };
        let gate_field = format!("f:{}", label::GATE);
        // A second copy of the whole object, which nothing here reads.
        meta.annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        Self {
            annotations_digest: BuildHasherDefault::<DefaultHasher>::new().hash_one(&meta.annotations),
            is_v1beta1,
            settings: Settings::read(&meta.annotations),
            paused: spec.paused == Some(true),
            released_by_gate: meta.managed_fields.iter().any(|entry| {
                entry.manager == GATE_MANAGER && entry.fields_v1.metadata.labels.contains_key(&gate_field)
            }),
            awaits_machines: ["ScalingUp", "RollingOut"]
                .into_iter()
                .any(|kind| condition(kind).is_some_and(|condition| condition.is_true())),
            reach: condition("RemoteConnectionProbe"),
            hosts_ready: condition(HOSTS_READY),
            hosts_healthy: condition(HOSTS_HEALTHY),
            topology_version: spec.topology.and_then(|topology| topology.version).filter(|v| !v.is_empty()),
            is_infrastructure_provisioned: status.initialization.infrastructure_provisioned,
            endpoint: spec.control_plane_endpoint,
            control_plane: spec.control_plane_ref,
            api_server_port: spec.cluster_network.api_server_port.and_then(|port| port.try_into().ok()),
            pod_cidrs: spec.cluster_network.pods.cidr_blocks,
            service_cidrs: spec.cluster_network.services.cidr_blocks,
            infrastructure_name: spec
                .infrastructure_ref
                .as_ref()
                .and_then(|reference| reference.name.clone()),
            infrastructure_kind: spec.infrastructure_ref.and_then(|reference| reference.kind),
            metadata: ObjectMeta {
                name: meta.name,
                namespace: meta.namespace,
                uid: meta.uid,
                resource_version: meta.resource_version,
                generation: meta.generation,
                creation_timestamp: meta.creation_timestamp,
                deletion_timestamp: meta.deletion_timestamp,
                labels: Some(meta.labels),
                annotations: Some(meta.annotations),
                ..ObjectMeta::default()
            },
        }
    }
}
