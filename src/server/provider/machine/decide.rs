//! The next step for a HostgateMachine, from its claim to its bootstrap.

use std::sync::Arc;

use kube::ResourceExt;

use super::{
    deletion,
    facts::{Facts, is_on_another_disk, is_on_its_disk},
    restore,
    step::{MachineStep, Stage, rest},
};
use crate::api::{
    host::{Host, Presence},
    infrastructure::{ClaimRecord, FINALIZER, MachineReason as Reason},
    machine::RunPhase,
    names::annotation::CLAIM_ANYWAY,
};

pub fn decide(facts: &Facts) -> MachineStep {
    let machine = &facts.machine;
    if machine.is_deleting() {
        if let Some(step) = deletion::decide(facts) {
            return step;
        }
    } else if !machine.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
        || (machine.spec.claim.is_none() && machine.spec.origin.is_none())
    {
        return MachineStep::TakeOver;
    }
    match &machine.spec.claim {
        Some(claim) => follow(facts, claim),
        None => choose(facts).unwrap_or_else(|waiting| waiting),
    }
}

fn choose(facts: &Facts) -> Result<MachineStep, MachineStep> {
    if let Some((host, claim)) = restore::lost_claim(facts) {
        return Ok(MachineStep::Reclaim(host, claim));
    }
    if facts.machine.annotations().contains_key(CLAIM_ANYWAY) {
        return Ok(MachineStep::ForgetRestore);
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
            MachineStep::Deliver { stage, host: host.clone(), secret }
        }
        None => rest(Reason::WaitingForHost, demand.explain(&hosts, &facts.rule)),
    })
}

fn follow(facts: &Facts, claim: &ClaimRecord) -> MachineStep {
    if let Some((host, mended)) =
        facts.host.as_ref().and_then(|host| Some((host, facts.with_record(host, claim)?)))
    {
        return MachineStep::SaveHost(host.clone(), mended.into());
    }
    if let Some(step) = restore::lost_address(facts, claim) {
        return step;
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
            RunPhase::Succeeded => MachineStep::MarkProvisioned,
            _ if !claim.begun => MachineStep::MarkBegun,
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
        .map(|data| &data.sealed)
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
        _ if is_sealed => {
            MachineStep::AwaitFetch(format!("the Host {name} has yet to fetch the bootstrap data"))
        }
        Presence::Reporting => facts.data_secret().map_or_else(
            |waiting| waiting,
            |secret| MachineStep::Deliver { stage: Stage::Seal, host: host.clone(), secret },
        ),
    }
}
