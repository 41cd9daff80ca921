//! Carries out the next step for a HostgateMachine. Each write brings it back for another.

mod certificates;
mod data;
mod decide;
mod deletion;
mod facts;
mod gather;
mod moving;
mod observe;
mod owner;
mod remediation;
mod restore;
mod step;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use self::{
    data::{Data, Obstacle},
    facts::Facts,
    gather::Candidates,
    step::{MachineStep, Stage},
};
use super::{
    context::{CONTROLLER, Provider},
    status, upgrade,
};
use crate::{
    api::{
        condition::Condition,
        host::{Host, READY},
        infrastructure::{self, ClaimRecord, FINALIZER, HostgateMachine, MachineReason, Origin},
        machine::provider_id,
        names::annotation::{BLOCK_MOVE, CLAIM_ANYWAY},
        owner_machine,
        subject::ObjectKey,
    },
    crypto::random::random_text,
    k8s::{
        error::Outdated,
        events::{self, EventType},
        queue::note_failure,
        terms::Term,
    },
    server::pool::life::{self, Transition},
    store::hosts,
};

/// For what no watch shows: a Secret that is missing or unfit, a Host that never reports, and a policy that is lifted.
const RECHECK: Duration = Duration::from_secs(5);

/// About as long as another Machine's reservation takes.
const CONTENDED_FOR: Duration = Duration::from_millis(50);

const NO_PROVIDER_ID: &str = "the bootstrap data does not mention the provider id, so the Node will not be matched \
                              to its Machine; give the kubelet the flag provider-id: {{ ds.meta_data.provider_id }}";
const HELD: &str = "it takes no Host while the control plane is upgraded in place";

pub async fn reconcile(provider: &Provider, key: &ObjectKey) -> Result<Option<Duration>> {
    // None may wait for another to succeed.
    let (guarded, advanced) = (remediation::reconcile(provider, key).await, advance(provider, key).await);
    let noted = certificates::reconcile(provider, key).await;
    Ok(advanced?.into_iter().chain(guarded?).chain(noted?).min())
}

pub(super) async fn advance(provider: &Provider, key: &ObjectKey) -> Result<Option<Duration>> {
    let Some(machine) = provider.machines.get(key) else { return Ok(None) };
    // Until it has an owner it is Cluster API's to set up. One with a claim has lost its owner to a restore.
    let is_ours = machine.spec.claim.is_some() || infrastructure::owner(&*machine, "Machine").is_some();
    let has_finalizer = machine.finalizers().iter().any(|finalizer| finalizer == FINALIZER);
    if !has_finalizer && (!is_ours || machine.is_deleting()) {
        return Ok(None);
    }
    let mut facts = gather::facts(provider, machine, Candidates::ForItself).await?;
    let is_contended = provider.reservations.leave_out(&mut facts.nearby);
    let work = Work { provider, facts };
    let machine = &*work.facts.machine;
    let is_paused = status::is_paused(machine, work.facts.cluster.as_deref());
    if let Some(why) = moving::change(&work.facts, is_paused) {
        return work
            .patch(json!({ "metadata": { "annotations": { BLOCK_MOVE: why } } }))
            .await
            .map(|()| None);
    }
    let successor = owner::successor(&work.facts, is_paused);
    if let Some((uid, Duration::ZERO)) = successor {
        return work.patch(json!({ "spec": { "claim": { "machineUID": uid } } })).await.map(|()| None);
    }
    if is_paused && !deletion::is_for_a_move(machine) {
        return work.show(None).await.map(|()| None);
    }
    let step = decide::decide(&work.facts);
    if step.seeks_a_host() && work.is_held_for_an_upgrade().await? {
        // The control plane's `replicas` are not watched.
        return work.show(Some((MachineReason::HeldForUpgrade, HELD))).await.map(|()| Some(RECHECK));
    }
    match step {
        MachineStep::Rest(MachineReason::WaitingForHost, _) if is_contended => Ok(Some(CONTENDED_FOR)),
        MachineStep::AwaitFetch(message) => {
            if let Some(left) = provider.deliveries.patience_left(key) {
                return Ok(Some(left));
            }
            work.show(Some((MachineReason::Bootstrapping, &message))).await?;
            work.alert_hosts().await.map(|()| successor.map(|(_, wait)| wait))
        }
        MachineStep::Rest(reason, message) => {
            work.show(Some((reason, &message))).await?;
            work.alert_hosts().await?;
            let is_unwatched = reason == MachineReason::CleaningUp
                || machine.is_restored_unclaimed()
                || (reason == MachineReason::WaitingForHost && !work.facts.refused.is_empty());
            Ok(is_unwatched.then_some(RECHECK).or(successor.map(|(_, wait)| wait)))
        }
        step => match work.take(step).await? {
            Ok(()) => Ok(None),
            Err((reason, message)) => work.show(Some((reason, &message))).await.map(|()| Some(RECHECK)),
        },
    }
}

/// A restore brings back the finalizer, and not the status.
fn new_origin(machine: &HostgateMachine) -> Result<Origin> {
    let is_restored =
        machine.finalizers().iter().any(|it| it == FINALIZER) && machine.condition(READY).is_none();
    Ok(Origin { id: random_text(12)?, uid: machine.uid().filter(|_| !is_restored).unwrap_or_default() })
}

struct Work<'a> {
    provider: &'a Provider,
    facts: Facts,
}

impl Work<'_> {
    async fn is_held_for_an_upgrade(&self) -> Result<bool> {
        let Facts { owner: Some(owner), cluster: Some(cluster), .. } = &self.facts else { return Ok(false) };
        Ok(owner_machine::is_control_plane(owner) && upgrade::holds_newcomers(self.provider, cluster).await?)
    }

    async fn take(&self, step: MachineStep) -> Result<Result<(), Obstacle>> {
        let machine = &self.facts.machine;
        let others =
            machine.finalizers().iter().map(String::as_str).filter(|finalizer| *finalizer != FINALIZER);
        match step {
            MachineStep::Rest(reason, message) => return Ok(Err((reason, message))),
            MachineStep::AwaitFetch(message) => return Ok(Err((MachineReason::Bootstrapping, message))),
            MachineStep::Deliver { stage, host, secret } => {
                let _under_way = (stage == Stage::Reserve).then(|| self.provider.reservations.begin(&host));
                return self.deliver(stage, &host, &secret).await;
            }
            MachineStep::SaveHost(old, new) => self.save_host(&old, &new).await?,
            MachineStep::RecordAddress(known) => {
                match known.map(Ok).or_else(|| self.choose_address()).transpose() {
                    Ok(address) => self.patch(json!({ "spec": { "claim": { "address": address } } })).await?,
                    Err(why) => return Ok(Err((MachineReason::WaitingForAddress, why))),
                }
            }
            MachineStep::MarkBegun => self.patch(json!({ "spec": { "claim": { "begun": true } } })).await?,
            MachineStep::MarkProvisioned => {
                self.patch(json!({ "spec": { "claim": { "provisioned": true } } })).await?
            }
            MachineStep::TakeOver => {
                let mut change =
                    json!({ "metadata": { "finalizers": Value::from_iter(others.chain([FINALIZER])) } });
                if machine.spec.claim.is_none() && machine.spec.origin.is_none() {
                    change["spec"] = json!({ "origin": new_origin(machine)? });
                }
                self.patch(change).await?
            }
            MachineStep::ForgetRestore => {
                let metadata = json!({ "annotations": { CLAIM_ANYWAY: null } });
                self.patch(json!({ "metadata": metadata, "spec": { "origin": { "uid": machine.uid() } } }))
                    .await?
            }
            MachineStep::Reclaim(host, claim) => self.record(&host, claim).await?,
            MachineStep::RemoveFinalizer => {
                self.patch(json!({ "metadata": { "finalizers": Value::from_iter(others) } })).await?
            }
        }
        Ok(Ok(()))
    }

    /// Every stage seals the data, so that data which cannot be delivered ties up no Host.
    async fn deliver(&self, stage: Stage, host: &Host, secret: &str) -> Result<Result<(), Obstacle>> {
        let (client, machine, key) = (&self.provider.client, &self.facts.machine, ObjectKey::of(host));
        let id = match (&host.spec.machine, &machine.spec.origin) {
            (Some(record), _) => record.id.clone(),
            (None, origin) => {
                format!("{}{}", origin.as_ref().map_or("", |origin| &origin.id), random_text(12)?)
            }
        };
        let data = Data::read(client, &ObjectKey::new(&key.namespace, secret)).await?;
        let (sealed, data) = match data.and_then(|data| Ok((data.seal(host, &id)?, data))) {
            Ok(both) => both,
            Err(obstacle) => return Ok(Err(obstacle)),
        };
        let address = match stage {
            Stage::Seal => None,
            Stage::Reserve | Stage::Record => match self.choose_address().transpose() {
                Ok(address) => address,
                Err(why) => return Ok(Err((MachineReason::WaitingForAddress, why))),
            },
        };
        match stage {
            Stage::Reserve => {
                let cluster = machine.cluster_name().unwrap_or_default();
                let reserved = life::apply(
                    host,
                    Transition::Reserve { cluster, machine: &machine.name_any(), id: &id },
                )?;
                if let Err(error) = self.save_host(host, &reserved).await {
                    // No write brings this Machine back, so it is a lost race that takes it to the next Host.
                    return Err(self.pass_over(key, error).err().unwrap_or_else(|| Outdated.into()));
                }
            }
            Stage::Record => {
                let disk =
                    host.agent().and_then(|agent| agent.disk.clone()).context("the Host has no disk")?;
                let machine_uid = self.facts.owner.as_ref().and_then(|owner| owner.uid()).unwrap_or_default();
                self.record(host, ClaimRecord { id, disk, machine_uid, address, ..ClaimRecord::default() })
                    .await?;
                if !data.mentions_provider_id(&key) {
                    self.publish(EventType::Warning, "ProviderIDMissing", NO_PROVIDER_ID).await;
                }
            }
            Stage::Seal => {
                let data = self.facts.bootstrap_data(sealed);
                let written = hosts::patch_status_of(client, host, json!({ "bootstrap": data })).await?;
                self.provider.caches.hosts.refresh(written);
                self.provider.deliveries.note(ObjectKey::of(&**machine));
            }
        }
        Ok(Ok(()))
    }

    /// `None` without `nodeCIDR`.
    fn choose_address(&self) -> Option<Result<Ipv4Net, String>> {
        let key = ObjectKey::of(&*self.facts.machine);
        // A box keeps its address until it is cleaned, also if it is off and its Machine is gone.
        let is_taken = |address| {
            let term = Term::has_address(&key.namespace, address);
            !self.provider.machines.under(&term).is_empty()
                || !self.provider.caches.hosts.under(&term).is_empty()
        };
        Some(self.facts.node_range()?.and_then(|range| {
            self.provider.promised_addresses.take(&key, range, is_taken).ok_or(format!(
                "nodeCIDR {range} is too small: other Machines of this namespace, or boxes that are not clean yet, have all its \
                 addresses; free one, \
                 or make the Cluster again with a larger range"
            ))
        }))
    }

    async fn record(&self, host: &Host, claim: ClaimRecord) -> Result<()> {
        let key = ObjectKey::of(host);
        let spec = json!({ "hostName": key.name, "providerID": provider_id(&key), "claim": claim });
        let metadata = json!({ "annotations": { BLOCK_MOVE: moving::objection_on(host) } });
        self.patch(json!({ "metadata": metadata, "spec": spec })).await?;
        self.provider.promised_addresses.keep(&ObjectKey::of(&*self.facts.machine));
        tracing::info!(machine = %ObjectKey::of(&*self.facts.machine), host = key.name, "claimed a Host");
        Ok(())
    }

    async fn patch(&self, change: Value) -> Result<()> {
        let Provider { client, machines, .. } = self.provider;
        status::patch(client, machines, &self.facts.machine, change).await.map(drop)
    }

    async fn save_host(&self, old: &Host, new: &Host) -> Result<()> {
        hosts::save_through(&self.provider.caches.hosts, &self.provider.client, old, new).await
    }

    async fn publish(&self, severity: EventType, reason: &str, message: &str) {
        events::publish(&self.provider.client, self.facts.machine.object_ref(&()), severity, reason, message)
            .await;
    }

    /// Writes the status if it has changed, and an Event for a new reason, unless all goes well: the Host has one for
    /// the claim already, and Cluster API writes one for the Node.
    async fn show(&self, ready: Option<(MachineReason, &str)>) -> Result<()> {
        let (machine, new) = (&self.facts.machine, observe::status(&self.facts, ready));
        let old = machine.status.clone().unwrap_or_default();
        if new != old {
            status::write(&self.provider.client, &self.provider.machines, machine, &new).await?;
        }
        let old_reason = old.condition(READY).map(|condition| &condition.reason);
        let is_news = |ready: &&Condition| {
            let goes_well =
                matches!(ready.reason.parse(), Ok(MachineReason::Bootstrapping | MachineReason::Provisioned));
            Some(&ready.reason) != old_reason && !goes_well
        };
        if let Some(ready) = new.condition(READY).filter(is_news) {
            let has_failed = ready.reason == <&str>::from(MachineReason::BootstrapFailed);
            let severity = if has_failed { EventType::Warning } else { EventType::Normal };
            self.publish(severity, &ready.reason, &ready.message).await;
        }
        Ok(())
    }

    async fn alert_hosts(&self) -> Result<()> {
        let Some((until, alerted)) = observe::hosts_to_alert(&self.facts) else { return Ok(()) };
        for host in alerted {
            let written = hosts::patch_status_of(
                &self.provider.client,
                &host,
                json!({ "machineExpectedUntil": until }),
            );
            match written.await {
                Ok(written) => _ = self.provider.caches.hosts.refresh(written),
                Err(error) => self.pass_over(ObjectKey::of(&*host), error)?,
            }
        }
        Ok(())
    }

    /// Any error but a refusal comes back.
    fn pass_over(&self, host: ObjectKey, error: anyhow::Error) -> Result<()> {
        if !self.provider.refusals.note(host.clone(), &error) {
            return Err(error);
        }
        note_failure(CONTROLLER, &host, &error);
        Ok(())
    }
}
