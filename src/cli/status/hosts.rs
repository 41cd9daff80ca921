//! Hosts as the commands show them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use jiff::Timestamp;
use kube::{Client, ResourceExt, api::ListParams};
use serde::Serialize;

use super::overdue::OverdueRule;
use crate::{
    api::{
        Plan,
        audit::authors::{self, Authors},
        denial::Reason,
        hardware::HardwareInfo,
        host::{Host, LastDenial},
        machine::Finding,
        no_provisioner::NoProvisioner,
        subject::ObjectKey,
        update::{UpdateProgress, UpdateState},
    },
    k8s::indexed::Indexed,
    server::{
        approver::joins::{self, Join},
        pool::state::{self, DirtyReason, State},
    },
    store::{clusters, hosts},
};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HostView {
    pub namespace: String,
    pub name: String,
    pub cluster: Option<String>,
    /// The Host is bound to a Cluster that does not exist.
    pub cluster_missing: bool,
    pub state: State,
    pub labels: BTreeMap<String, String>,
    pub addresses: Vec<String>,
    pub last_report: Option<Timestamp>,
    /// Its link to the gateway is up. Its last report is then only its last change.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub linked: bool,
    pub plan: Option<Plan>,
    pub plan_applied: bool,
    /// The plan is not applied, and its agent has nothing to apply it with.
    pub no_provisioner: bool,
    pub plan_error: Option<String>,
    /// The name of its HostgateMachine.
    pub machine: Option<String>,
    /// Why it is dirty, and what to do.
    pub dirty: Option<String>,
    /// Why it is `Cloned` or `Unreadable`, and what to do.
    pub defect: Option<String>,
    /// What would keep its box from being a Node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    pub last_denial: Option<LastDenial>,
    /// The CSRs that wait for approval.
    pub pending_requests: Vec<String>,
    /// The version in the last plan that it applied.
    pub running_version: Option<String>,
    #[serde(flatten)]
    pub hardware: HardwareInfo,
    pub os: Option<String>,
    pub architecture: Option<String>,
    pub cpus: Option<i64>,
    pub memory_bytes: Option<i64>,
    pub agent_version: Option<String>,
    /// The SHA-256 of the agent's binary.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_digest: Option<String>,
    /// Why the agent does not update itself, or how far it is with that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_update: Option<String>,
    pub joined_at: Option<Timestamp>,
    #[serde(rename = "tokenID")]
    pub token_id: Option<String>,
    /// The fingerprint of the key in use.
    pub key: Option<String>,
    pub certificate_expires: Option<Timestamp>,
    /// The earliest end of its control plane's certificates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_certificates_expire: Option<Timestamp>,
    /// The id of the TPM that it is pinned to.
    pub tpm: Option<String>,
    pub changed_by: Authors,
}

impl HostView {
    pub fn of(host: &Host) -> Self {
        // A revoked Host's last report counts for nothing, but it is what an investigator asks for.
        let report = if host.is_revoked() { host.status.report.as_ref() } else { host.report() };
        let (plan, identity, said) =
            (host.spec.plan.as_ref(), host.identity(), report.cloned().unwrap_or_default());
        let key = identity.as_ref().and_then(|identity| identity.current.as_ref());
        let plan_applied = plan.zip(report).is_some_and(|(plan, it)| it.applied_hash() == Some(&plan.hash));
        Self {
            namespace: host.namespace().unwrap_or_default(),
            name: host.name().into(),
            cluster: host.cluster_name().map(Into::into),
            cluster_missing: false,
            state: State::as_recorded(host),
            labels: host.labels().clone(),
            addresses: said.addresses.unwrap_or_default(),
            last_report: said.received_at,
            linked: host.is_marked_ready() && host.agent().is_some_and(|agent| agent.is_linked),
            plan: plan.cloned(),
            plan_applied,
            no_provisioner: NoProvisioner::of(host).is_some(),
            plan_error: said.plan_error.filter(|error| !error.is_empty()),
            machine: host.spec.machine.as_ref().map(|claim| claim.name.clone()),
            dirty: DirtyReason::of(host).map(|reason| describe(host, reason)),
            defect: state::defect(host),
            findings: host.findings().into(),
            last_denial: host.status.last_denial.clone(),
            pending_requests: Vec::new(),
            running_version: host.applied_version().map(Into::into),
            hardware: said.hardware,
            os: said.os,
            architecture: said.architecture,
            cpus: said.cpus,
            memory_bytes: said.memory_bytes,
            agent_version: said.agent_version,
            agent_digest: host.binary().map(|binary| binary.digest.clone()),
            agent_update: describe_update(host),
            key: key.map(|key| key.fingerprint.clone()),
            tpm: host.spec.tpm.clone(),
            certificate_expires: key.and_then(|key| key.certificates.iter().find_map(|held| held.not_after)),
            node_certificates_expire: host
                .node()
                .and_then(|node| Some(node.certificates.as_ref()?.not_after)),
            joined_at: identity.as_ref().and_then(|identity| identity.joined_at),
            token_id: identity.map(|identity| identity.token_id).filter(|id| !id.is_empty()),
            changed_by: authors::of(host),
        }
    }

    /// An error that is not about a plan that is yet to be applied, as when the disk has failed.
    pub fn agent_error(&self) -> Option<&str> {
        self.plan_error.as_deref().filter(|_| self.plan_applied || self.plan.is_none())
    }

    /// The last denial, unless the agent has got past it by asking for a shorter lifetime.
    pub fn open_denial(&self) -> Option<&LastDenial> {
        self.last_denial.as_ref().filter(|last| {
            last.reason.parse() != Ok(Reason::LifetimeTooLong) || self.last_report < Some(last.time)
        })
    }
}

fn describe_update(host: &Host) -> Option<String> {
    let (binary, order) = (host.binary()?, host.spec.update.as_ref());
    let progress =
        binary.update.as_ref().filter(|progress| order.is_some_and(|order| order.id == progress.id));
    match (&binary.refusal, progress) {
        (Some(why), _) => Some(format!("Refused: {why}")),
        (None, None) => order.map(|_| "Ordered".into()),
        (None, Some(UpdateProgress { state: UpdateState::Updated, .. })) => None,
        (None, Some(UpdateProgress { state, message, .. })) => Some(
            <&str>::from(state).to_owned()
                + &message.as_ref().map(|why| format!(": {why}")).unwrap_or_default(),
        ),
    }
}

fn describe(host: &Host, reason: DirtyReason) -> String {
    let target = format!("-n {} {}", host.namespace().unwrap_or_default(), host.name());
    match (reason, host.agent().and_then(|agent| agent.cleanup_error.as_ref())) {
        (DirtyReason::Ordered, Some(error)) => format!("cleaning has failed, and is retried: {error}"),
        (DirtyReason::Ordered, None) if host.has_cleaned() => {
            "it has cleaned, and waits for its old Machine to go".into()
        }
        (DirtyReason::Ordered, None) => "it has the order to clean, and has not yet confirmed it".into(),
        (DirtyReason::Machine, _) => {
            format!("it may still run a Machine that is gone; to wipe it: hostgate host clean {target}")
        }
        (DirtyReason::Plan, _) => {
            format!("its plan is for another Cluster; wipe it, then run: hostgate host unbind {target}")
        }
    }
}

/// Shows the Hosts of one namespace or of all, one by one. Returns the joins that wait for a person.
pub async fn for_each(
    client: &Client,
    namespace: Option<&str>,
    params: ListParams,
    cluster: Option<&str>,
    mut show: impl FnMut(HostView),
) -> Result<Vec<Join>> {
    let is_filtered = params.label_selector.is_some() || cluster.is_some();
    let (context, mut asking) = (Context::read(client, namespace, cluster).await, BTreeSet::new());
    let overdue = OverdueRule::read(client).await?;
    let visit = |host: Host| {
        let host = overdue.marked(host);
        let view = context.view(&host);
        asking.extend((!view.pending_requests.is_empty()).then(|| ObjectKey::of(&host)));
        show(view);
    };
    hosts::for_each(client, namespace, params, cluster, visit).await?;
    Ok(context.pending.into_iter().filter(|join| !is_filtered || asking.contains(&join.host)).collect())
}

pub async fn get(client: &Client, key: &ObjectKey) -> Result<HostView> {
    let host = hosts::require(client, key).await?;
    let host = OverdueRule::read(client).await?.marked(host);
    Ok(Context::read(client, Some(&key.namespace), Some(host.parent_name())).await.view(&host))
}

/// What other objects say of Hosts. Someone who may list only Hosts still gets those.
struct Context {
    pending: Vec<Join>,
    clusters: Option<BTreeSet<ObjectKey>>,
}

impl Context {
    async fn read(client: &Client, namespace: Option<&str>, cluster: Option<&str>) -> Self {
        let mut pending = joins::unadmitted(client).await.unwrap_or_default();
        pending.retain(|join| join.may_be_approved && namespace.is_none_or(|it| it == join.host.namespace));
        let field_selector = cluster.map(|name| format!("metadata.name={name}"));
        let params = ListParams { field_selector, ..ListParams::default() };
        Self { pending, clusters: clusters::keys(client, namespace, params).await.ok() }
    }

    fn view(&self, host: &Host) -> HostView {
        let key = ObjectKey::of(host);
        HostView {
            cluster_missing: host.cluster_name().is_some()
                && self.clusters.as_ref().is_some_and(|all| !all.contains(&host.parent())),
            pending_requests: self
                .pending
                .iter()
                .filter(|it| it.host == key)
                .map(|it| it.csr.name_any())
                .collect(),
            ..HostView::of(host)
        }
    }
}
