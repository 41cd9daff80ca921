//! The next step for a HostgateMachine, from its claim to its bootstrap.

use std::{collections::BTreeMap, sync::Arc};

use kube::{ResourceExt, core::Selector};

use super::{deletion, restore};
use crate::{
    api::{
        Cluster,
        host::{Host, Presence},
        infrastructure::{FINALIZER, HostClaim, HostgateCluster, HostgateMachine, MachineReason as Reason},
        machine::RunPhase,
        names::annotation::CLAIM_ANYWAY,
        owner_machine::{self, Machine},
    },
    server::pool::{
        claims::candidates::Demand,
        life::{self, Transition},
        state::ReadyRule,
    },
};

pub struct Facts {
    pub machine: Arc<HostgateMachine>,
    /// Cluster API's Machine.
    pub owner: Option<Arc<Machine>>,
    pub cluster: Option<Arc<Cluster>>,
    pub infrastructure_cluster: Option<Arc<HostgateCluster>>,
    /// The Cluster's other HostgateMachines.
    pub siblings: Vec<Arc<HostgateMachine>>,
    /// Of the Hosts below, the names of those that other Machines have claimed, and of those Machines.
    pub claimed_by_others: BTreeMap<String, String>,
    /// The names of the Hosts that hostgate may not write, and why.
    pub refused: BTreeMap<String, String>,
    /// The Host that the spec names.
    pub host: Option<Arc<Host>>,
    /// The Cluster's Hosts, and the unbound ones that are candidates.
    pub nearby: Vec<Arc<Host>>,
    /// The Hosts of its namespace that run a Machine which they have no record of.
    pub strays: Vec<Arc<Host>>,
    pub rule: ReadyRule,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Nothing to do but to say so.
    Rest(Reason, String),
    /// The same, while the data is on its way. That is mostly over before it is worth saying.
    AwaitFetch(String),
    /// Add the finalizer, and an origin if it has no claim.
    TakeOver,
    /// A person has ruled out that a box ran it.
    ForgetRestore,
    /// Take up again a claim that a restore has lost.
    Reclaim(Arc<Host>, HostClaim),
    /// Take the data in this Secret one stage further towards this Host.
    Deliver {
        stage: Stage,
        host: Arc<Host>,
        secret: String,
    },
    SaveHost(Arc<Host>, Box<Host>),
    MarkBegun,
    MarkProvisioned,
    RemoveFinalizer,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Reserve,
    Record,
    Seal,
}

fn rest(reason: Reason, message: impl Into<String>) -> Step {
    Step::Rest(reason, message.into())
}

pub fn decide(facts: &Facts) -> Step {
    let machine = &facts.machine;
    if machine.is_deleting() {
        if let Some(step) = deletion::decide(facts) {
            return step;
        }
    } else if !machine.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
        || (machine.spec.claim.is_none() && machine.spec.origin.is_none())
    {
        return Step::TakeOver;
    }
    match &machine.spec.claim {
        Some(claim) => follow(facts, claim),
        None => choose(facts).unwrap_or_else(|waiting| waiting),
    }
}

impl Facts {
    /// The name of the bootstrap Secret, or what comes before that.
    fn data_secret(&self) -> Result<String, Step> {
        let waiting = |message: &str| rest(Reason::WaitingForCluster, message);
        let owner = self.owner.as_ref().ok_or_else(|| waiting("no Machine owns it"))?;
        let cluster = self.cluster.as_ref().ok_or_else(|| waiting("its Cluster does not exist"))?;
        if cluster.is_deleting() || owner.metadata.deletion_timestamp.is_some() {
            return Err(waiting("its Machine or Cluster is being deleted"));
        }
        // The HostgateCluster says which Host is kept for the control plane.
        let has_endpoint = self
            .infrastructure_cluster
            .as_ref()
            .is_some_and(|own| own.endpoint_address().is_some() || own.has_a_hosted_control_plane());
        let lacks_endpoint = cluster.infrastructure_kind() == Some("HostgateCluster") && !has_endpoint;
        if !cluster.is_infrastructure_provisioned || lacks_endpoint {
            return Err(waiting("the Cluster's infrastructure is not provisioned yet"));
        }
        let name = owner.spec.bootstrap.data_secret_name.clone().filter(|name| !name.is_empty());
        name.ok_or_else(|| {
            rest(Reason::WaitingForBootstrapData, "the bootstrap provider has not written it yet")
        })
    }

    pub fn demand(&self) -> Result<Demand<'_>, Step> {
        let machine = &self.machine;
        let selector = machine.spec.host_selector.clone().map(Selector::try_from).transpose();
        let unclaimed =
            self.siblings.iter().filter(|other| other.spec.claim.is_none() && !other.is_deleting());
        Ok(Demand {
            machine: machine.metadata.name.as_deref().unwrap_or_default(),
            cluster: machine.cluster_name().unwrap_or_default(),
            selector: selector
                .map_err(|fault| rest(Reason::WaitingForHost, format!("spec.hostSelector: {fault}")))?,
            host_name: machine.host_name(),
            is_control_plane: self.owner.as_deref().is_some_and(owner_machine::is_control_plane),
            endpoint_host: self.infrastructure_cluster.as_ref().and_then(|own| own.endpoint_host_name()),
            waiting: 1 + unclaimed.clone().count(),
            named_by_others: unclaimed.filter_map(|other| other.host_name()).collect(),
            claimed_by_others: &self.claimed_by_others,
            refused: &self.refused,
        })
    }

    /// Whether the Host's record agrees with the Machine's.
    pub fn is_held(&self, host: &Host, claim: &HostClaim) -> bool {
        host.spec
            .machine
            .as_ref()
            .is_some_and(|record| record.id == claim.id && record.name == self.machine.name_any())
    }

    /// The Host with the whole record of this claim, if it lacks that and may have it.
    ///
    /// A Host loses its record when it is deleted and joins again, or is restored from an older backup.
    pub fn with_record(&self, host: &Host, claim: &HostClaim) -> Option<Host> {
        let (record, cluster) = (host.spec.machine.as_ref(), self.machine.cluster_name()?);
        let is_due = if self.is_held(host, claim) {
            record.is_some_and(|record| record.disk.is_none())
        } else {
            let is_free = record.is_none() && host.spec.cleanup.is_none() && !self.machine.is_provisioned();
            let is_ours = host.run().map_or(is_free, |run| run.id == claim.id);
            // A copy of this HostgateMachine has the same id, and the two must not take turns.
            let is_copy = record.is_some_and(|record| record.id == claim.id);
            is_ours && !is_copy && is_on_its_disk(host, claim) && host.spec.plan.is_none()
        };
        let machine = &self.machine.name_any();
        let transition = match host.cluster_name() {
            // The CRD lets the binding go only with the old record, so this takes two writes.
            Some(bound) if bound != cluster => Transition::Forget,
            _ => Transition::Claim { cluster, machine, id: &claim.id, disk: &claim.disk },
        };
        is_due.then(|| life::apply(host, transition).ok())?
    }
}

pub fn is_on_its_disk(host: &Host, claim: &HostClaim) -> bool {
    host.agent().is_some_and(|agent| agent.disk.as_ref() == Some(&claim.disk))
}

/// Whether the agent has named a disk, and it is not the claim's.
pub fn is_on_another_disk(host: &Host, claim: &HostClaim) -> bool {
    host.agent().is_some_and(|agent| agent.disk.is_some()) && !is_on_its_disk(host, claim)
}

fn choose(facts: &Facts) -> Result<Step, Step> {
    if let Some((host, claim)) = restore::lost_claim(facts) {
        return Ok(Step::Reclaim(host, claim));
    }
    if facts.machine.annotations().contains_key(CLAIM_ANYWAY) {
        return Ok(Step::ForgetRestore);
    }
    let (secret, demand) = (facts.data_secret()?, facts.demand()?);
    // As when a Machine is made anew under the name of one that vanished.
    let has_had_the_data = |host: &&Arc<Host>| {
        let record = host.spec.machine.as_ref().filter(|_| host.spec.cleanup.is_none());
        record.is_some_and(|record| record.name == demand.machine && record.disk.is_some())
    };
    if let Some(host) = facts.nearby.iter().find(has_had_the_data) {
        let message = format!(
            "the Host {} may run an earlier claim under this name; replace this Machine, or clean that Host",
            host.name()
        );
        return Err(rest(Reason::WaitingForHost, message));
    }
    if let Some(doubt) = restore::doubt(facts, &demand) {
        return Err(rest(Reason::WaitingForHost, doubt));
    }
    let named = facts.host.clone().filter(|_| demand.endpoint_host.is_none() || !demand.is_control_plane);
    let hosts = named.map_or_else(|| facts.nearby.clone(), |host| vec![host]);
    Ok(match demand.fitting(&hosts, &facts.rule).next() {
        Some(host) => {
            let stage = if demand.has_reserved(host) { Stage::Record } else { Stage::Reserve };
            Step::Deliver { stage, host: host.clone(), secret }
        }
        None => rest(Reason::WaitingForHost, demand.explain(&hosts, &facts.rule)),
    })
}

fn follow(facts: &Facts, claim: &HostClaim) -> Step {
    if let Some((host, mended)) =
        facts.host.as_ref().and_then(|host| Some((host, facts.with_record(host, claim)?)))
    {
        return Step::SaveHost(host.clone(), mended.into());
    }
    if claim.provisioned {
        let note = "its deletion waits for its Machine's, which drains the Node first";
        return rest(Reason::Provisioned, if facts.machine.is_deleting() { note } else { "" });
    }
    let name = facts.machine.host_name().unwrap_or_default();
    let waiting = |what: &str| rest(Reason::Bootstrapping, format!("the Host {name} {what}"));
    let failed =
        |what: &str| rest(Reason::BootstrapFailed, format!("the Host {name} {what}; replace this Machine"));
    let Some(host) = &facts.host else { return waiting("is gone; the data goes to no other") };
    if !host.unreadable.is_empty() {
        return waiting("cannot be read");
    }
    if is_on_another_disk(host, claim) {
        return failed("has another disk now, and the data goes to no second one");
    }
    if !facts.is_held(host, claim) {
        return waiting("has lost its record of this Machine");
    }
    if let Some(run) = host.run().filter(|run| run.id == claim.id) {
        return match run.phase {
            RunPhase::Succeeded => Step::MarkProvisioned,
            _ if !claim.begun => Step::MarkBegun,
            RunPhase::Running => waiting("is running the bootstrap data"),
            RunPhase::Failed => rest(
                Reason::BootstrapFailed,
                format!("on the Host {name}: {}", run.message.as_deref().unwrap_or("no cause given")),
            ),
        };
    }
    let is_sealed = host
        .status
        .bootstrap
        .as_ref()
        .is_some_and(|it| it.id == claim.id && Some(&*it.recipient) == host.sealing_key());
    match facts.rule.presence(host) {
        _ if host.is_cloned() => waiting("is cloned"),
        _ if host.spec.cleanup.is_some() || host.run().is_some() => failed("is dirty"),
        Presence::Revoked => failed("is revoked"),
        _ if host.is_deleting() => failed("is being deleted"),
        Presence::NoReport | Presence::ReportTimedOut => waiting("is not reporting"),
        _ if !host.runs_bootstrap() => waiting("has an agent without --run-bootstrap"),
        _ if !is_on_its_disk(host, claim) => waiting("cannot write its state folder"),
        // As a clone or an older snapshot of the disk would, which has the same id.
        _ if claim.begun => failed("no longer knows that it has run the data, which is not sent again"),
        _ if host.lacks_proof() => waiting("has yet to renew with a proof of its TPM"),
        _ if is_sealed => Step::AwaitFetch(format!("the Host {name} has yet to fetch the bootstrap data")),
        Presence::Reporting => facts.data_secret().map_or_else(
            |waiting| waiting,
            |secret| Step::Deliver { stage: Stage::Seal, host: host.clone(), secret },
        ),
    }
}
