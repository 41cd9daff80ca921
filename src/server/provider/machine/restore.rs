//! A Machine that was waiting in a backup may have run since. Its data must not reach a second box.

use std::sync::Arc;

use jiff::SignedDuration;
use kube::{ResourceExt, core::SelectorExt};

use super::{
    facts::{Facts, is_on_its_disk},
    step::MachineStep,
};
use crate::{
    api::{
        host::{Host, Presence},
        infrastructure::ClaimRecord,
        names::annotation::CLAIM_ANYWAY,
    },
    server::pool::claims::candidates::Demand,
};

/// A Host that is made later than this after the Machine is no part of the restore.
const LONGEST_RESTORE: SignedDuration = SignedDuration::from_hours(1);
const NAMED_IN_MESSAGE: usize = 5;

/// The Host that has had this Machine's data, and the claim under which it did.
pub fn lost_claim(facts: &Facts) -> Option<(Arc<Host>, ClaimRecord)> {
    let machine = &facts.machine;
    facts.nearby.iter().chain(&facts.strays).find_map(|host| {
        let record = host.spec.machine.as_ref();
        let reported = host.run().zip(host.agent().and_then(|agent| agent.disk.as_ref()));
        let recorded = record.and_then(|record| Some((&record.id, record.disk.as_ref()?)));
        let mut known = reported.map(|(run, disk)| (&run.id, disk)).into_iter().chain(recorded);
        let (id, disk) = known.find(|(id, _)| machine.has_issued(id))?;
        let is_given_up = host.spec.cleanup.as_ref().is_some_and(|order| order.id == *id);
        // A copy of this HostgateMachine has the same origin.
        let is_a_copys = record.is_some_and(|record| record.id == *id && record.name != machine.name_any());
        let claim = ClaimRecord {
            id: id.clone(),
            disk: disk.clone(),
            begun: host.run().is_some_and(|run| run.id == *id),
            ..ClaimRecord::default()
        };
        (!is_given_up && !is_a_copys).then(|| (host.clone(), claim))
    })
}

/// A claim that was taken up again has no address, until its box has said which it has.
pub fn lost_address(facts: &Facts, claim: &ClaimRecord) -> Option<MachineStep> {
    let range = facts.node_range()?.ok().filter(|_| claim.address.is_none())?;
    let host = facts.host.as_ref().filter(|host| is_on_its_disk(host, claim))?;
    match host.run() {
        Some(run) => {
            let address = host.lasting_address().filter(|it| run.id == claim.id && it.trunc() == range)?;
            Some(MachineStep::RecordAddress(Some(address)))
        }
        None => (!claim.begun && !claim.provisioned).then_some(MachineStep::RecordAddress(None)),
    }
}

/// Why the Machine may not claim yet, if a Host that could have run it has not said otherwise.
pub fn doubt(facts: &Facts, demand: &Demand<'_>) -> Option<String> {
    let machine = &facts.machine;
    let could_have_run_it = |host: &&Arc<Host>| {
        let is_selected = demand.selector.as_ref().is_none_or(|selector| selector.matches(host.labels()));
        let is_named = demand.host_name.is_none_or(|name| name == host.name());
        is_selected && is_named && !host.is_revoked()
    };
    let mut candidates = facts.nearby.iter().filter(could_have_run_it);
    if !machine.is_restored_unclaimed() {
        // A restore of etcd keeps the UIDs. What shows of it is a Host that is `Ready` on an old report.
        let is_outdated = |host: &&Arc<Host>| {
            facts.rule.presence(host) == Presence::ReportTimedOut
                && facts.rule.presence_with_excuse(host) == Presence::Reporting
        };
        return candidates
            .find(is_outdated)
            .map(|host| format!("{} has yet to report after an outage", host.name()));
    }
    let restored_at = machine.creation_timestamp()?.0;
    let has_random_ids = machine.spec.origin.as_ref()?.uid.is_empty();
    let doubts = candidates.filter_map(|host| {
        let is_from_the_backup = host.creation_timestamp()?.0.duration_since(restored_at) < LONGEST_RESTORE;
        if is_from_the_backup && facts.rule.last_heard(host).is_none_or(|time| time < restored_at) {
            Some(format!("{} has not reported since", host.name()))
        } else {
            (has_random_ids && host.runs_a_stray())
                .then(|| format!("{} runs a Machine that is not known", host.name()))
        }
    });
    let doubts = Vec::from_iter(doubts.take(NAMED_IN_MESSAGE));
    (!doubts.is_empty()).then(|| {
        format!(
            "it was restored, and a box may have run it after the backup: {}. If none has, run: kubectl annotate -n {} \
             hostgatemachine {} {CLAIM_ANYWAY}=",
            doubts.join(", "),
            machine.namespace().unwrap_or_default(),
            machine.name_any()
        )
    })
}
