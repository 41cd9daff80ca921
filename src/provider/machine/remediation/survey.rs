//! What the rest of its site says about replacing a Machine.

use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};

use super::{ailment::Ailment, decide::Site, limit};
use crate::{
    api::{
        host::{Host, Presence},
        infrastructure::{HostgateMachine, REPLACEABLE, ReplaceableReason as Reason},
        names::{HOSTGATE, annotation::SKIP_REMEDIATION},
        owner_machine::{self, Machine},
        subject::ObjectKey,
    },
    claims::candidates::Demand,
    provider::{
        Provider,
        machine::decide::{Facts, is_on_another_disk},
    },
};

pub async fn site(provider: &Provider, facts: &Facts, owner: &Machine) -> Result<Site> {
    let spares = spares(facts);
    let in_reach_since = in_reach_since(provider, facts, &spares);
    if in_reach_since.is_none() || spares.is_empty() {
        return Ok(Site { in_reach_since, spare: None, has_an_outage: false });
    }
    let all = facts.siblings.iter().chain([&facts.machine]).filter_map(|machine| {
        let owner = owner_of(provider, machine)?;
        let ailment = Ailment::of(machine, &owner, facts.rule.now);
        Some((owner, ailment.is_some_and(|(ailment, left)| ailment == Ailment::Silent && left.is_zero())))
    });
    let all = Vec::from_iter(all);
    let are_several = all.iter().filter(|(_, is_silent)| *is_silent).count() > 1;
    let has_an_outage = are_several && limit::is_exceeded(&provider.client, owner, &all).await?;
    Ok(Site { in_reach_since, spare: unpromised(provider, &facts.machine, spares), has_an_outage })
}

/// Whether no other Machine of the Cluster is to be replaced before this one, whose bootstrap has failed.
pub fn has_its_turn(provider: &Provider, facts: &Facts, owner: &Machine) -> bool {
    // The workers' owner waits for a sound control plane.
    let place = |owner: &Machine| (!owner_machine::is_control_plane(owner), owner.name_any());
    !facts.siblings.iter().any(|other| {
        let Some(others_owner) = owner_of(provider, other) else { return false };
        let ailment = Ailment::of(other, &others_owner, facts.rule.now).map(|(ailment, _)| ailment);
        match (ailment, reason(other)) {
            _ if others_owner.annotations().get(SKIP_REMEDIATION).is_some_and(|by| by != HOSTGATE) => false,
            (Some(Ailment::Silent), Some(Reason::SpareHost)) => true,
            (Some(Ailment::BootstrapFailed), Some(Reason::Retry | Reason::AnotherFirst)) => {
                place(&others_owner) < place(owner)
            }
            _ => false,
        }
    })
}

fn owner_of(provider: &Provider, machine: &HostgateMachine) -> Option<Arc<Machine>> {
    provider.owners.children_of(&ObjectKey::of(machine)).pop()
}

fn reason(machine: &HostgateMachine) -> Option<Reason> {
    machine.condition(REPLACEABLE)?.reason.parse().ok()
}

/// The Hosts that would fit its successor. Its own is one, if another disk has that name now.
fn spares(facts: &Facts) -> Vec<Arc<Host>> {
    let (Some(claim), Ok(demand)) = (&facts.machine.spec.claim, facts.demand()) else { return Vec::new() };
    let is_reimaged = |host: &Arc<Host>| {
        is_on_another_disk(host, claim) && facts.rule.counts(host) && host.runs_bootstrap()
    };
    let demand = Demand { host_name: demand.host_name.filter(|_| claim.by_name), ..demand };
    let others = demand.fitting(&facts.nearby, &facts.rule).filter(|host| host.spec.machine.is_none());
    facts.host.clone().filter(is_reimaged).into_iter().chain(others.cloned()).collect()
}

/// Both Cluster API and one of the site's boxes must have been in touch all that time.
fn in_reach_since(provider: &Provider, facts: &Facts, spares: &[Arc<Host>]) -> Option<Timestamp> {
    let reporting_since = |host: &Host| {
        let ready = host
            .ready_condition()
            .filter(|it| it.is_true() && facts.rule.presence(host) == Presence::Reporting);
        ready?.last_transition_time
    };
    let members = facts.siblings.iter().filter(|other| other.is_provisioned());
    let members = members.filter_map(|other| provider.caches.hosts.get(&other.host_key()?));
    // With a hosted control plane, the Machine can be the only one of its site.
    let witnesses = spares.iter().chain(&facts.host);
    let by_a_box = (members.filter_map(|host| reporting_since(&host)).min())
        .or_else(|| witnesses.filter_map(|host| reporting_since(host)).min())?;
    if facts.machine.is_provisioned() {
        Some(
            facts
                .cluster
                .as_ref()?
                .reach
                .as_ref()
                .filter(|it| it.is_true())?
                .last_transition_time?
                .max(by_a_box),
        )
    } else {
        Some(by_a_box)
    }
}

/// A spare that is left once each Machine that goes before this one has taken its own.
fn unpromised(provider: &Provider, own: &HostgateMachine, mut spares: Vec<Arc<Host>>) -> Option<String> {
    for other in provider.machines.in_namespace(&own.namespace()?) {
        let is_leaving = other.is_deleting()
            || owner_of(provider, &other).is_some_and(|it| it.metadata.deletion_timestamp.is_some());
        let goes_before = match reason(&other) {
            _ if other.spec.claim.is_none() => !is_leaving,
            _ if is_leaving => true,
            Some(Reason::SpareHost) => {
                reason(own) != Some(Reason::SpareHost) || other.name_any() < own.name_any()
            }
            Some(Reason::NoSpareHost | Reason::SiteJustBack) => {
                reason(own) != Some(Reason::SpareHost) && other.name_any() < own.name_any()
            }
            _ => false,
        };
        if goes_before
            && other.metadata.name != own.metadata.name
            && let Some(taken) = spares.iter().position(|host| could_take(&other, host))
        {
            spares.remove(taken);
        }
    }
    Some(spares.first()?.name().into())
}

fn could_take(machine: &HostgateMachine, host: &Host) -> bool {
    let selector = machine.spec.host_selector.clone().and_then(|selector| Selector::try_from(selector).ok());
    let named = machine.host_name().filter(|_| machine.spec.claim.as_ref().is_none_or(|claim| claim.by_name));
    host.spec.machine.is_none()
        && host.cluster_name().map_or(selector.is_some(), |bound| Some(bound) == machine.cluster_name())
        && selector.is_none_or(|selector| selector.matches(host.labels()))
        && named.is_none_or(|name| name == host.name())
}
