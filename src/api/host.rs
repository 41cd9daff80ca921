//! The `Host` resource. Its doc comments are the CRD's descriptions.

use std::{net::IpAddr, time::Duration};

use jiff::Timestamp;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    condition::Condition,
    handover::Handover,
    hardware::HardwareInfo,
    identity::Identity,
    logs::LogRequest,
    machine::{AgentReport, BootstrapData, CleanupOrder, Finding, MachineRef, Run},
    names::{annotation, label},
    plan::{Plan, Role},
    plan_context::PlanContext,
    sealed::Sealed,
    subject::ObjectKey,
    update::{BinaryReport, UpdateOrder},
    upkeep::{NodeReport, UpgradeOrder},
};

pub const READY: &str = "Ready";
/// A condition that a Host has only while its Machine is gone and it has no order to clean.
pub const MACHINE_GONE: &str = "MachineGone";
pub const MAX_ADDRESSES: usize = 32;

/// A machine in its namespace's capacity pool.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "hostgate.dev",
    version = "v1alpha1",
    kind = "Host",
    namespaced,
    status = "HostStatus",
    root = "HostSchema",
    doc = "A machine in its namespace's capacity pool.",
    selectable = ".spec.clusterName",
    label("app.kubernetes.io/name", "hostgate"),
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".spec.clusterName"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Role","type":"string","jsonPath":".spec.plan.role"}"#,
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".spec.plan.version"}"#,
    printcolumn = r#"{"name":"Running","type":"string","jsonPath":".status.report.plan.version"}"#,
    printcolumn = r#"{"name":"Machine","type":"string","jsonPath":".spec.machine.name"}"#,
    printcolumn = r#"{"name":"Reported","type":"date","jsonPath":".status.report.receivedAt"}"#,
    printcolumn = r#"{"name":"Serial","type":"string","jsonPath":".status.report.serial","priority":1}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = binding_rules()))]
pub struct HostSpec {
    /// The Cluster in this namespace that the Host belongs to. Without it, the Host can be claimed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub cluster_name: Option<String>,
    /// Keeps the Host from being counted or claimed, and lets an upgrade pass it by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unschedulable: Option<bool>,
    /// Bans the name: no certificate reports for it, and no token joins as it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revoked: Option<bool>,
    /// What `hostgate tpm-id` prints on the machine. Only keys that are proved to be in that TPM get certificates.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), regex(pattern = "^[0-9a-f]{64}$"))]
    pub tpm: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<Identity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<Plan>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan_context: Option<PlanContext>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine: Option<MachineRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cleanup: Option<CleanupOrder>,
    /// How many Machines in a row have failed to bootstrap here. Each doubles the pause before a retry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_bootstraps: Option<u32>,
    /// The Cluster whose selector bound the Host. Until it has a plan, it can go back to the pool. Written by hostgate.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub selected_by: Option<String>,
    /// Only the box vouches for the version in its plan, so no other Host is given it. Written by hostgate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unverified_version: Option<bool>,
    /// The hash of the plan that the box had at `hostgate host unbind`, and may still report. Written by hostgate.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128))]
    pub unbound_from: Option<String>,
    /// The time of `hostgate host reset`. Requests made up to that second are denied. Written by hostgate.
    #[serde(default, deserialize_with = "super::time::optional", skip_serializing_if = "Option::is_none")]
    pub reset_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_request: Option<LogRequest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub update: Option<UpdateOrder>,
}

/// In the CRD, and not in a webhook, so that they also hold while hostgate is down.
fn binding_rules() -> serde_json::Value {
    // The API server cannot bound the cost of optional fields' `?`, hence all the `has`.
    let is_unchanged = "(has(self.clusterName) ? has(oldSelf.clusterName) && self.clusterName == oldSelf.clusterName \
                        : !has(oldSelf.clusterName))";
    let unbinds = "(!has(self.clusterName) && !has(self.plan))";
    let goes_back = "(has(self.clusterName) && has(oldSelf.plan.clusterName) && \
                     self.clusterName == oldSelf.plan.clusterName)";
    serde_json::json!([{
        "rule": format!("!has(oldSelf.plan) || {is_unchanged} || {unbinds} || {goes_back}"),
        "message": "clusterName cannot change while the Host has a plan, since its machine may run that Cluster; \
                    wipe the machine, then run `hostgate host unbind`",
    }, {
        "rule": format!("!has(oldSelf.machine) || !has(self.machine) || {is_unchanged}"),
        "message": "clusterName cannot change while the Host has a Machine; delete that Machine, or if it is gone, \
                    run `hostgate host clean`",
    }])
}

/// What the host and hostgate last observed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HostStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report: Option<Report>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_denial: Option<LastDenial>,
    /// The bootstrap data of the Machine with this id, until the agent has taken it. Written by hostgate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bootstrap: Option<BootstrapData>,
    /// The addresses of the control-plane boxes of a site with a tunnel. Written by hostgate.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub control_planes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<UpgradeOrder>,
    /// The secret of the Cluster with this UID, while the agent needs it. Written by hostgate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan_secret: Option<Sealed>,
    /// Why the agent cannot have that secret. Written by hostgate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan_secret_error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handover: Option<Handover>,
    /// A Machine may soon claim this Host, so until then its agent reports more often.
    #[serde(default, deserialize_with = "super::time::optional", skip_serializing_if = "Option::is_none")]
    pub machine_expected_until: Option<Timestamp>,
    /// The agent processes whose reports another has lately replaced. Written by hostgate.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub displaced_agents: Vec<DisplacedAgent>,
    /// When one of those last reported again, which shows that two boxes have this identity. Written by hostgate.
    #[serde(default, deserialize_with = "super::time::optional", skip_serializing_if = "Option::is_none")]
    pub cloned_at: Option<Timestamp>,
}

/// The host's last word. Only `receivedAt` and `credentialID`, which hostgate stamps, are trusted.
// Atomic, or `managedFields` would list each field, in etcd and in the answer to each report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
#[serde(rename_all = "camelCase")]
pub struct Report {
    // Absent fields are sent as null, so that a merge patch clears them.
    /// The host's own clock, in RFC 3339.
    #[schemars(length(max = 64), extend("format" = "date-time"))]
    pub time: Option<String>,
    #[schemars(length(max = MAX_ADDRESSES), inner(length(max = 253)))]
    pub addresses: Option<Vec<String>>,
    #[schemars(length(max = 256))]
    pub os: Option<String>,
    #[schemars(length(max = 64))]
    pub architecture: Option<String>,
    #[serde(flatten)]
    pub hardware: HardwareInfo,
    pub cpus: Option<i64>,
    pub memory_bytes: Option<i64>,
    #[schemars(length(max = 64))]
    pub agent_version: Option<String>,
    /// The hash of the last plan that the host applied.
    #[schemars(length(max = 128))]
    pub applied_plan: Option<String>,
    /// That plan, whole, unless the box has stored only its hash.
    pub plan: Option<Plan>,
    /// Why the provisioner failed on the present plan, or why the agent cannot write its state folder.
    #[schemars(length(max = 1024))]
    pub plan_error: Option<String>,
    pub agent: Option<AgentReport>,
    /// When hostgate admitted the report.
    pub received_at: Option<Timestamp>,
    /// The credential that sent the report.
    #[serde(rename = "credentialID")]
    pub credential_id: Option<String>,
}

impl Report {
    /// What it says of the box, without its time and hostgate's stamp.
    pub fn substance(&self) -> Self {
        Self { time: None, received_at: None, credential_id: None, ..self.clone() }
    }

    /// `appliedPlan`, unless the agent says that it did nothing for it.
    pub fn applied_hash(&self) -> Option<&str> {
        let is_only_noted = |agent: &AgentReport| agent.only_noted_plans;
        self.applied_plan.as_deref().filter(|_| !self.agent.as_ref().is_some_and(is_only_noted))
    }
}

/// An agent that has restarted, or that runs on in a copy of the box.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DisplacedAgent {
    /// The start of its sealing key, which each process makes anew.
    pub key: String,
    pub time: Timestamp,
}

/// The last certificate request for this name that hostgate denied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LastDenial {
    #[serde(deserialize_with = "super::time::required")]
    pub time: Timestamp,
    pub reason: String,
    pub message: String,
    /// The name of the CertificateSigningRequest.
    pub request: String,
}

/// A Host as it is stored. Unlike the derived `HostSchema`, it may lack a spec: a name alone reserves it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, kube::Resource)]
#[resource(inherit = HostSchema)]
#[serde(from = "StoredHost")]
pub struct Host {
    pub metadata: kube::api::ObjectMeta,
    pub spec: HostSpec,
    #[serde(skip_serializing)]
    pub status: HostStatus,
    /// The paths of the stored fields that cannot be read, and so are left out here.
    #[serde(skip)]
    pub unreadable: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredHost {
    metadata: kube::api::ObjectMeta,
    spec: HostSpec,
    status: HostStatus,
}

/// 0.1.0 stored four fields as annotations only. The next write of such a Host stores the fields.
impl From<StoredHost> for Host {
    fn from(StoredHost { metadata, mut spec, status }: StoredHost) -> Self {
        let annotated = |key: &str| metadata.annotations.as_ref()?.get(key).cloned();
        spec.selected_by = spec.selected_by.or_else(|| annotated(annotation::CLAIMED_BY));
        spec.unbound_from = spec.unbound_from.or_else(|| annotated(annotation::UNBOUND_FROM));
        spec.unverified_version =
            spec.unverified_version.or(annotated(annotation::UNVERIFIED_VERSION).map(|_| true));
        // A time that cannot be read lets no request in, until the next reset.
        let reset_at = annotated(annotation::RESET_AT).map(|time| time.parse().unwrap_or(Timestamp::MAX));
        spec.reset_at = spec.reset_at.max(reset_at);
        Self { metadata, spec, status, unreadable: Vec::new() }
    }
}

/// Whether a Host is there, by its reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumIter)]
pub enum Presence {
    Reporting,
    NoReport,
    ReportTimedOut,
    Revoked,
}

impl Host {
    /// A Host that has only a name.
    pub fn named(key: &ObjectKey) -> Self {
        let mut host = Self::default();
        host.metadata.namespace = Some(key.namespace.clone());
        host.metadata.name = Some(key.name.clone());
        host
    }

    /// With the annotations that the manual shows for four of the fields.
    pub fn annotated(mut self) -> Self {
        let spec = &self.spec;
        for (key, value) in [
            (annotation::CLAIMED_BY, spec.selected_by.clone()),
            (annotation::UNBOUND_FROM, spec.unbound_from.clone()),
            (annotation::UNVERIFIED_VERSION, spec.unverified_version.map(|it| it.to_string())),
            (annotation::RESET_AT, spec.reset_at.map(|time| time.to_string())),
        ] {
            match value {
                Some(value) => self.annotations_mut().insert(key.into(), value),
                None => self.metadata.annotations.as_mut().and_then(|all| all.remove(key)),
            };
        }
        self
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn cluster_name(&self) -> Option<&str> {
        self.spec.cluster_name.as_deref().filter(|name| !name.is_empty())
    }

    pub fn is_revoked(&self) -> bool {
        self.spec.revoked == Some(true)
    }

    /// Deleted, and kept only by a finalizer.
    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// Two live agents report with its identity.
    pub fn is_cloned(&self) -> bool {
        self.status.cloned_at.is_some()
    }

    pub fn is_unschedulable(&self) -> bool {
        self.spec.unschedulable == Some(true)
    }

    /// The plan, unless it was made for another Cluster than the one that the Host is bound to.
    pub fn plan(&self) -> Option<&Plan> {
        let is_own =
            |plan: &&Plan| plan.cluster_name.is_none() || plan.cluster_name == self.spec.cluster_name;
        self.spec.plan.as_ref().filter(is_own)
    }

    pub fn is_initial(&self) -> bool {
        self.plan().is_some_and(|plan| plan.role == Role::Initial)
    }

    /// The credential stamped on the last report.
    pub fn last_credential(&self) -> Option<&str> {
        self.status.report.as_ref()?.credential_id.as_deref()
    }

    /// `spec.identity` without the certificates that the last report has retired.
    pub fn identity(&self) -> Option<Identity> {
        let identity = self.spec.identity.clone()?;
        Some(identity.after_report(self.last_credential().unwrap_or_default()))
    }

    /// The last report, unless it came from a machine that is no longer this Host.
    pub fn report(&self) -> Option<&Report> {
        let report = self.status.report.as_ref()?;
        let is_own = match (&self.spec.identity, self.spec.reset_at) {
            (Some(identity), _) => identity.certificate(report.credential_id.as_deref()?).is_some(),
            (None, Some(reset)) => report.received_at?.as_second() > reset.as_second(),
            (None, None) => true,
        };
        is_own.then_some(report)
    }

    /// The whole plan that the machine says it has applied, if that is consistent and safe to pass on.
    pub fn reported_plan(&self) -> Option<&Plan> {
        let report = self.report()?;
        report.plan.as_ref().filter(|plan| plan.is_well_formed() && report.applied_hash() == Some(&plan.hash))
    }

    /// The Cluster that the machine says it runs, unless a person has unbound it from that.
    pub fn running_cluster(&self) -> Option<&str> {
        let plan = self.reported_plan()?;
        plan.cluster_name.as_deref().filter(|_| self.spec.unbound_from.as_ref() != Some(&plan.hash))
    }

    /// The part of the last report that only the agent can have written.
    pub fn agent(&self) -> Option<&AgentReport> {
        self.report()?.agent.as_ref()
    }

    /// It ends up in kubeconfigs, certificates and commands, so nothing but an address may pass.
    pub fn main_address(&self) -> Option<IpAddr> {
        self.agent()?.main_address.as_ref()?.parse().ok()
    }

    /// Whether it is pinned to a TPM that its last report's key is not proved to be in, as after a later pin.
    pub fn lacks_proof(&self) -> bool {
        let key =
            self.spec.identity.as_ref().zip(self.last_credential()).and_then(|(held, id)| held.key_of(id));
        self.spec.tpm.is_some() && key.is_none_or(|key| key.tpm != self.spec.tpm)
    }

    /// The key that secrets may be sealed to. Only a host with an identity of its own has one.
    pub fn sealing_key(&self) -> Option<&str> {
        let is_barred = self.is_revoked() || self.is_deleting() || self.is_cloned() || self.lacks_proof();
        let may_have_secrets = self.spec.identity.is_some() && !is_barred;
        self.agent()?.sealing_key.as_deref().filter(|_| may_have_secrets)
    }

    /// Whether hostgate has labelled it for `clusterctl move`.
    pub fn is_marked_for_a_move(&self) -> bool {
        self.labels().get(label::MOVE).is_some_and(|value| value == label::HANDED_OVER)
    }

    /// Whether the host consents to be a Machine.
    pub fn runs_bootstrap(&self) -> bool {
        self.spec.identity.is_some() && self.agent().is_some_and(|agent| agent.runs_bootstrap)
    }

    /// What the box says that its run was given.
    pub fn lasting_address(&self) -> Option<ipnet::Ipv4Net> {
        self.agent()?.lasting_address.as_ref()?.parse().ok()
    }

    pub fn is_linked(&self) -> bool {
        self.agent().is_some_and(|agent| agent.is_linked)
    }

    pub fn findings(&self) -> &[Finding] {
        self.agent().map_or(&[], |agent| &agent.findings)
    }

    /// The bootstrap that the machine has begun and not cleaned up.
    pub fn run(&self) -> Option<&Run> {
        self.agent()?.run.as_ref()
    }

    pub fn binary(&self) -> Option<&BinaryReport> {
        self.agent()?.binary.as_ref()
    }

    /// What the box says of the Node that it is for the Host's Machine.
    pub fn node(&self) -> Option<&NodeReport> {
        self.agent()?.node.as_ref().filter(|_| !self.runs_a_stray())
    }

    /// Whether it has begun another bootstrap than that of the Host's Machine.
    pub fn runs_a_stray(&self) -> bool {
        self.run().is_some_and(|run| self.spec.machine.as_ref().is_none_or(|claim| claim.id != run.id))
    }

    /// Whether the machine has confirmed the order to clean that stands.
    pub fn has_cleaned(&self) -> bool {
        let (Some(order), Some(agent)) = (&self.spec.cleanup, self.agent()) else { return false };
        // A copy of the box has nothing to undo, and must not answer for the one that has.
        agent.cleaned.as_ref() == Some(&order.id)
            && !(self.is_cloned() && agent.found_nothing && order.has_run)
    }

    /// Whether the order to clean is confirmed by another disk than the one that ran what it names.
    pub fn is_cleaned_in_vain(&self) -> bool {
        let (Some(order), Some(agent)) = (&self.spec.cleanup, self.agent()) else { return false };
        let disk = self.spec.machine.as_ref().and_then(|claim| claim.disk.as_ref());
        let is_another_disk = disk.zip(agent.disk.as_ref()).is_some_and(|(claimed, found)| claimed != found);
        self.has_cleaned() && (is_another_disk || (agent.found_nothing && order.has_run))
    }

    pub fn received_at(&self) -> Option<Timestamp> {
        self.report()?.received_at
    }

    pub fn has_applied(&self, plan: &Plan) -> bool {
        self.report().is_some_and(|report| report.applied_hash() == Some(&plan.hash))
    }

    /// Whether the machine has recorded any plan, or begun one, and has not been cleaned since.
    pub fn may_run_a_plan(&self) -> bool {
        self.report().is_some_and(|report| report.applied_plan.is_some())
            || self.agent().is_some_and(|agent| agent.attempted_plan.is_some())
    }

    pub fn has_applied_its_plan(&self) -> bool {
        self.plan().is_some_and(|plan| self.has_applied(plan))
    }

    /// The version in the last plan that the machine applied.
    pub fn applied_version(&self) -> Option<&str> {
        let plan = self.spec.plan.as_ref().filter(|plan| self.has_applied(plan));
        plan.or_else(|| self.reported_plan())?.version.as_deref()
    }

    pub fn plan_error(&self) -> Option<&str> {
        self.report()?.plan_error.as_deref().filter(|error| !error.is_empty())
    }

    pub fn presence(&self, now: Timestamp, timeout: Duration) -> Presence {
        self.presence_by(self.received_at(), now, timeout)
    }

    /// The same, by the last sign of life of any kind.
    pub fn presence_by(&self, last_heard: Option<Timestamp>, now: Timestamp, timeout: Duration) -> Presence {
        match last_heard {
            _ if self.is_revoked() => Presence::Revoked,
            None => Presence::NoReport,
            Some(received) if now.duration_since(received).unsigned_abs() < timeout => Presence::Reporting,
            Some(_) => Presence::ReportTimedOut,
        }
    }

    pub fn ready_condition(&self) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.kind == READY)
    }

    /// It has reported, and is not marked as silent. The clock may say otherwise.
    pub fn seems_present(&self) -> bool {
        self.received_at().is_some() && self.ready_condition().is_none_or(Condition::is_true)
    }

    pub fn is_marked_ready(&self) -> bool {
        self.ready_condition().is_some_and(Condition::is_true)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::fixtures::{host, now};

    #[test]
    fn the_annotations_of_the_last_release_read_as_fields_and_follow_them() {
        let annotations = json!({
            "hostgate.dev/claimed-by": "edge", "hostgate.dev/unbound-from": "hash",
            "hostgate.dev/unverified-version": "true", "hostgate.dev/reset-at": now(),
        });
        let fields =
            json!({"selectedBy": "edge", "unboundFrom": "hash", "unverifiedVersion": true, "resetAt": now()});
        let old = host("box", json!({"metadata": {"annotations": annotations}}));
        assert_eq!(Host::clone(&host("box", json!({"spec": fields}))).annotated(), *old);
        assert!(Host { spec: HostSpec::default(), ..Host::clone(&old) }.annotated().annotations().is_empty());
    }
}
