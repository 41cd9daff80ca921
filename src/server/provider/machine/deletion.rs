//! The next step for a HostgateMachine that is being deleted. Only this, and a person, order a box to be wiped.

use std::time::Duration;

use kube::{Resource, ResourceExt};

use super::{facts::Facts, step::MachineStep};
use crate::{
    api::{
        host::{Host, Presence},
        infrastructure::MachineReason,
        machine::CleanupOrder,
        names::annotation::DELETE_FOR_MOVE,
        owner_machine::awaits_infrastructure_deletion,
    },
    server::pool::life::{self, Transition},
};

pub fn is_for_a_move(object: &impl Resource) -> bool {
    object.meta().deletion_timestamp.is_some() && object.annotations().contains_key(DELETE_FOR_MOVE)
}

/// `None` while its Machine lives on: the deletion then waits, and nothing else changes.
pub fn decide(facts: &Facts) -> Option<MachineStep> {
    let machine = &*facts.machine;
    let (Some(claim), Some(owner)) = (&machine.spec.claim, facts.owner.as_deref()) else {
        return Some(MachineStep::RemoveFinalizer);
    };
    if is_for_a_move(machine) || is_for_a_move(owner) {
        return Some(MachineStep::RemoveFinalizer);
    }
    if !awaits_infrastructure_deletion(owner) {
        return None;
    }
    // After a restore under new UIDs, the garbage collector deletes whatever still names an old one.
    let is_own_owner = owner.metadata.uid.as_ref() == Some(&claim.machine_uid);
    let Some(host) = facts.host.as_ref().filter(|_| is_own_owner) else {
        return Some(MachineStep::RemoveFinalizer);
    };
    let held =
        facts.with_record(host, claim).or_else(|| facts.is_held(host, claim).then(|| Host::clone(host)));
    let Some(held) = held else {
        // A Host that has yet to report after a restore may still turn out to run it.
        let is_unknown = facts.rule.presence(host) == Presence::NoReport && !is_given_up(facts, host);
        return Some(if is_unknown { cleaning(host) } else { MachineStep::RemoveFinalizer });
    };
    let order = CleanupOrder { id: claim.id.clone(), plan: None, has_run: claim.begun || claim.provisioned };
    let mut ordered = life::apply(&held, Transition::OrderCleaning(order)).ok()?;
    if ordered.spec.cleanup != host.spec.cleanup {
        let failures = host.spec.failed_bootstraps.unwrap_or_default().saturating_add(1);
        ordered.spec.failed_bootstraps = (!claim.provisioned).then_some(failures);
    }
    Some(if ordered.spec != host.spec {
        MachineStep::SaveHost(host.clone(), ordered.into())
    } else if host.has_cleaned() || is_given_up(facts, host) {
        MachineStep::RemoveFinalizer
    } else {
        cleaning(host)
    })
}

/// The order stays on the Host, for when it returns.
fn is_given_up(facts: &Facts, host: &Host) -> bool {
    let since = facts.machine.metadata.deletion_timestamp.as_ref().map_or(facts.rule.now, |time| time.0);
    let waited = Duration::try_from(facts.rule.now.duration_since(since)).unwrap_or_default();
    match facts.rule.presence_with_excuse(host) {
        Presence::Reporting => host.is_deleting(),
        Presence::NoReport => host.is_deleting() || waited >= facts.rule.timeout,
        Presence::ReportTimedOut | Presence::Revoked => true,
    }
}

fn cleaning(host: &Host) -> MachineStep {
    let message = match host.agent().map(|agent| &agent.cleanup_error) {
        Some(Some(error)) => {
            format!("cleaning has failed on the Host {}, and is retried: {error}", host.name())
        }
        _ => format!("waiting for the Host {} to clean itself", host.name()),
    };
    MachineStep::Rest(MachineReason::CleaningUp, message)
}
