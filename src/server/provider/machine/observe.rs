//! What a HostgateMachine's status says, and which Hosts should expect to be claimed next.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;

use super::{
    facts::{Facts, is_on_another_disk},
    moving,
};
use crate::{
    api::{
        condition::Condition,
        host::{Host, Presence, READY},
        infrastructure::{
            Address, DRAIN_REQUIRED, HOST_REPORTING, HostgateMachine, InfrastructureStatus, MachineReason,
        },
        owner_machine::is_drained,
        text::printable,
    },
    server::{pool::claims::candidates::Demand, provider::status},
};

/// For this long after a Machine is made, the Hosts that are next in line report more often.
const EXPECT_FOR: Duration = Duration::from_mins(10);
/// A time that is off by less is not worth a write.
const EXPECT_SLACK: Duration = Duration::from_mins(3);
const EXPECTING_HOSTS: usize = 5;

/// `ready` is `None` while the Machine is paused.
pub fn status(facts: &Facts, ready: Option<(MachineReason, &str)>) -> InfrastructureStatus {
    let mut paused = status::paused_condition(ready.is_none());
    paused.message = moving::note(facts).filter(|_| ready.is_none()).unwrap_or_default();
    let ready = ready.map(|(reason, message)| {
        Condition::new(READY, reason == MachineReason::Provisioned, reason.into(), printable(message, 1500))
    });
    let reporting = host_reporting(facts);
    let host = facts.host.as_deref().filter(|_| reporting.as_ref().is_some_and(Condition::is_true));
    let mut old = facts.machine.status.clone().unwrap_or_default();
    let has_a_node =
        facts.machine.is_provisioned() && facts.owner.as_deref().is_some_and(|it| !is_drained(it));
    old.conditions.retain(|condition| has_a_node || condition.kind != DRAIN_REQUIRED);
    let drain = has_a_node.then(|| Condition::new(DRAIN_REQUIRED, true, "Provisioned", String::new()));
    let conditions = ready.into_iter().chain(reporting).chain(drain).chain([paused]);
    status::updated(
        &old,
        facts.machine.is_provisioned(),
        conditions,
        host.map(|host| addresses(&facts.machine, host)),
        facts.rule.now,
    )
}

fn host_reporting(facts: &Facts) -> Option<Condition> {
    let claim = facts.machine.spec.claim.as_ref()?;
    let (reason, what) = match facts.host.as_deref().map(|host| (host, facts.rule.presence_with_excuse(host)))
    {
        None => ("HostMissing", "does not exist"),
        Some((_, Presence::Revoked)) => ("Revoked", "is revoked"),
        Some((_, Presence::NoReport)) => ("NoReport", "has not reported since it was reset or restored"),
        Some((_, Presence::ReportTimedOut)) => ("ReportTimedOut", "has stopped reporting"),
        Some((host, _)) if host.is_cloned() => ("Cloned", "is cloned: two boxes report with its identity"),
        Some((host, _)) if is_on_another_disk(host, claim) => ("DiskReplaced", "reports from another disk"),
        Some((host, _)) if claim.provisioned && has_forgotten(host, &claim.id) => (
            "DiskReplaced",
            "reports from a copy or an older snapshot of its disk, which has not run this Machine",
        ),
        Some((host, _)) if !facts.is_held(host, claim) => ("HostMissing", "no longer has this Machine"),
        Some(_) => ("Reporting", "is reporting"),
    };
    let message = format!("the Host {} {what}", facts.machine.host_name()?);
    Some(Condition::new(HOST_REPORTING, reason == "Reporting", reason, message))
}

fn has_forgotten(host: &Host, id: &str) -> bool {
    host.agent().is_some() && host.spec.cleanup.is_none() && host.run().is_none_or(|run| run.id != id)
}

fn addresses(machine: &HostgateMachine, host: &Host) -> Vec<Address> {
    let all = [
        ("Hostname", Some(host.name().to_owned())),
        ("InternalIP", machine.address().map(|lasting| lasting.addr().to_string())),
        ("InternalIP", host.main_address().map(|address| address.to_string())),
    ];
    all.into_iter()
        .filter_map(|(kind, address)| Some(Address { kind: kind.into(), address: address? }))
        .collect()
}

/// Hosts without a link cannot watch, so the likely ones are told in advance to ask more often, until this time.
///
/// That serves this Machine and its successor, whose data a control plane has ready the moment that it is made.
pub fn hosts_to_alert(facts: &Facts) -> Option<(Timestamp, Vec<Arc<Host>>)> {
    let machine = &facts.machine;
    let until = machine.creation_timestamp()?.0.checked_add(EXPECT_FOR).ok()?;
    if machine.is_provisioned() || machine.is_deleting() || until <= facts.rule.now {
        return None;
    }
    let host_name = machine.host_name().filter(|_| machine.spec.claim.is_none());
    let demand = Demand { host_name, ..facts.demand().ok()? };
    let enough = until.checked_sub(EXPECT_SLACK).ok()?;
    let next = demand.fitting(&facts.nearby, &facts.rule).take(EXPECTING_HOSTS);
    let next = next.filter(|host| !host.is_linked());
    Some((until, next.filter(|host| host.status.machine_expected_until < Some(enough)).cloned().collect()))
}
