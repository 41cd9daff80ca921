//! Keeps a MachineHealthCheck from wiping a box for nothing.
//!
//! A health check acts the moment that a site is back in reach, on conditions that are stale. So every Machine is
//! held from the start, by Cluster API's own annotation, and is let go only while its replacement makes sense.

mod ailment;
mod decide;
mod hold;
mod limit;
mod survey;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use jiff::Timestamp;

use self::{ailment::Ailment, hold::Hold, limit::HealthChecks};
use super::gather::{self, Candidates};
use crate::{
    api::{
        condition::Condition,
        infrastructure::{HostgateMachine, LIMITED_BY_SHARE, REPLACEABLE, ReplaceableReason as Reason},
        owner_machine::{self, Machine},
        subject::ObjectKey,
    },
    k8s::indexed::Indexed,
    server::provider::{context::Provider, status},
};

/// A verdict rests on the whole site and on the time, and few Machines ever need one.
const RECHECK: Duration = Duration::from_secs(5);

pub async fn reconcile(provider: &Provider, key: &ObjectKey) -> Result<Option<Duration>> {
    let (Some(machine), Some(owner)) = (provider.machines.get(key), provider.owners.children_of(key).pop())
    else {
        return Ok(None);
    };
    if owner.metadata.deletion_timestamp.is_some() {
        return Ok(None);
    }
    let now = provider.rule().now;
    let (findings, hold, again) = match Ailment::of(&machine, &owner, now) {
        Some((ailment, Duration::ZERO)) => {
            let findings = judge(provider, &machine, &owner, ailment).await;
            let hold = findings.as_ref().ok().and_then(|all| all.first()).map_or(Hold::Held, hold_for);
            (findings, hold, Some(RECHECK))
        }
        Some((_, left)) => (Ok(Vec::new()), Hold::Held, Some(left)),
        None => (Ok(Vec::new()), hold_while_sound(provider, &machine, &owner), None),
    };
    hold::apply(provider, &owner, hold).await?;
    show(provider, &machine, findings?, now).await?;
    Ok(again)
}

/// Its conditions, with `Replaceable` first.
async fn judge(
    provider: &Provider,
    machine: &Arc<HostgateMachine>,
    owner: &Machine,
    ailment: Ailment,
) -> Result<Vec<Condition>> {
    let facts = gather::facts(provider, machine.clone(), Candidates::ForASuccessor).await?;
    if status::is_paused(&**machine, facts.cluster.as_deref()) {
        return Ok(Vec::new());
    }
    let (stored, now) = (machine.condition(REPLACEABLE), facts.rule.now);
    let verdict = match ailment {
        Ailment::Requested => decide::on_request(),
        _ if is_being_upgraded(provider, machine, owner) => decide::during_an_upgrade(),
        Ailment::BootstrapFailed => {
            let failures =
                facts.host.as_ref().and_then(|host| host.spec.failed_bootstraps).unwrap_or_default();
            decide::for_a_failure(stored, failures, survey::has_its_turn(provider, &facts, owner), now)
        }
        Ailment::Silent | Ailment::Degraded => {
            decide::for_a_node(&survey::site(provider, &facts, owner).await?, stored, now)
        }
    };
    let is_limited = verdict.is_true() && HealthChecks::of(&provider.client, owner).await?.allow_a_share();
    let share = is_limited.then(|| Condition::new(LIMITED_BY_SHARE, true, "Percentage", String::new()));
    Ok([verdict].into_iter().chain(share).collect())
}

fn hold_for(verdict: &Condition) -> Hold {
    match verdict.reason.parse() {
        Ok(Reason::Retry) => Hold::ReplaceNow,
        _ if verdict.is_true() => Hold::Lifted,
        _ => Hold::Held,
    }
}

/// A health check needs to see a sound Machine to take back a finding, or to count it towards a share.
fn hold_while_sound(provider: &Provider, machine: &HostgateMachine, owner: &Machine) -> Hold {
    let has_recovered =
        owner_machine::condition(owner, "HealthCheckSucceeded").is_some_and(|it| it.status == "False");
    let is_counted = || {
        provider
            .machines
            .children_of(&machine.parent())
            .iter()
            .any(|it| it.condition(LIMITED_BY_SHARE).is_some())
    };
    let may_be_seen = owner_machine::node(owner).is_sound() && !is_being_upgraded(provider, machine, owner);
    if may_be_seen && (has_recovered || is_counted()) { Hold::Lifted } else { Hold::Held }
}

/// Also after a rollback, until a person has decided.
fn is_being_upgraded(provider: &Provider, machine: &HostgateMachine, owner: &Machine) -> bool {
    let host = machine.host_key().and_then(|key| provider.caches.hosts.get(&key));
    host.is_some_and(|host| host.status.upgrade.is_some()) || owner_machine::is_being_updated(owner)
}

async fn show(
    provider: &Provider,
    machine: &HostgateMachine,
    findings: Vec<Condition>,
    now: Timestamp,
) -> Result<()> {
    let old = machine.status.clone().unwrap_or_default();
    let mut rest = old.clone();
    rest.conditions.retain(|stored| {
        let goes_on =
            findings.iter().any(|new| new.kind == stored.kind && !decide::starts_a_wait(new, stored));
        goes_on || ![REPLACEABLE, LIMITED_BY_SHARE].contains(&stored.kind.as_str())
    });
    let new = status::updated(&rest, false, findings, None, now);
    if new == old { Ok(()) } else { status::write(&provider.client, &provider.machines, machine, &new).await }
}
