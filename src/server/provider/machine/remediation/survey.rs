//! What the rest of its site says about replacing a Machine.

use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    core::{Selector, SelectorExt},
};

use super::{ailment::Ailment, decide::Site, limit::HealthChecks};
use crate::{
    api::{
        host::{Host, Presence},
        infrastructure::{HostgateMachine, REPLACEABLE, ReplaceableReason as Reason},
        names::annotation::{CLONED_FROM, SKIP_REMEDIATION},
        owner_machine::{self, Machine, is_control_plane},
        subject::ObjectKey,
    },
    k8s::indexed::Indexed,
    server::{
        pool::claims::candidates::Demand,
        provider::{
            context::Provider,
            machine::facts::{Facts, is_on_another_disk},
        },
    },
};

/// A HostgateMachine, its Machine, and where those stand.
struct Peer {
    machine: Arc<HostgateMachine>,
    owner: Arc<Machine>,
    ailment: Option<Ailment>,
    /// `None` also if a person holds it, since it then waits for nothing.
    verdict: Option<Reason>,
}

impl Peer {
    fn of(provider: &Provider, machine: &Arc<HostgateMachine>, now: Timestamp) -> Option<Self> {
        let owner = provider.owners.children_of(&ObjectKey::of(&**machine)).pop()?;
        let ailment =
            Ailment::of(machine, &owner, now).filter(|(_, left)| left.is_zero()).map(|(ailment, _)| ailment);
        let is_held_by_hand = owner_machine::is_annotated_by_hand(&owner, SKIP_REMEDIATION);
        let verdict =
            machine.condition(REPLACEABLE).filter(|_| !is_held_by_hand).and_then(|it| it.reason.parse().ok());
        Some(Self { machine: machine.clone(), owner, ailment, verdict })
    }

    /// In line for a spare: a silent Machine first, and then one that was promised it.
    fn place(&self) -> (bool, bool, String) {
        (
            self.ailment != Some(Ailment::Silent),
            self.verdict != Some(Reason::SpareHost),
            self.machine.name_any(),
        )
    }

    fn is_leaving(&self) -> bool {
        self.machine.is_deleting() || self.owner.metadata.deletion_timestamp.is_some()
    }
}

fn siblings<'a>(provider: &'a Provider, facts: &'a Facts) -> impl Iterator<Item = Peer> {
    facts.siblings.iter().filter_map(|machine| Peer::of(provider, machine, facts.rule.now))
}

pub async fn site(provider: &Provider, facts: &Facts, owner: &Machine) -> Result<Site> {
    let mut spares = spares(facts);
    let in_reach_since = in_reach_since(provider, facts, &spares);
    let own = Peer::of(provider, &facts.machine, facts.rule.now);
    let Some(own) = own.filter(|_| in_reach_since.is_some() && !spares.is_empty()) else {
        return Ok(Site { in_reach_since, spare: None, has_an_outage: false, must_yield: false });
    };
    if let Some(name) = host_in_its_template(provider, &facts.machine).await? {
        spares.retain(|host| host.name() == name);
    }
    let spare = unpromised(provider, &own, spares, facts.rule.now);
    let all = Vec::from_iter(siblings(provider, facts).chain([own]));
    let must_yield =
        all.iter().any(|peer| peer.verdict == Some(Reason::Retry) && is_control_plane(&peer.owner));
    let all = Vec::from_iter(all.into_iter().map(|peer| (peer.owner, peer.ailment == Some(Ailment::Silent))));
    let are_several = all.iter().filter(|(_, is_silent)| *is_silent).count() > 1;
    let has_an_outage = are_several && HealthChecks::of(&provider.client, owner).await?.are_exceeded(&all);
    Ok(Site { in_reach_since, spare, has_an_outage, must_yield })
}

/// Whether no other Machine of the Cluster is to be replaced before this one, whose bootstrap has failed.
pub fn has_its_turn(provider: &Provider, facts: &Facts, owner: &Machine) -> bool {
    // Cluster API replaces no other Machine while one of the control plane has yet to come up.
    let place = |owner: &Machine| (!is_control_plane(owner), owner.name_any());
    !siblings(provider, facts).any(|other| match (other.ailment, other.verdict) {
        (Some(Ailment::Silent), Some(Reason::SpareHost)) => !is_control_plane(owner),
        (Some(Ailment::BootstrapFailed), Some(Reason::Retry | Reason::AnotherFirst)) => {
            place(&other.owner) < place(owner)
        }
        _ => false,
    })
}

/// The Hosts that would fit its successor. Its own is one, if another disk has that name now.
fn spares(facts: &Facts) -> Vec<Arc<Host>> {
    let (Some(claim), Ok(demand)) = (&facts.machine.spec.claim, facts.demand()) else { return Vec::new() };
    let is_reimaged = |host: &Arc<Host>| {
        is_on_another_disk(host, claim) && facts.rule.counts(host) && host.runs_bootstrap()
    };
    let demand = Demand { host_name: None, ..demand };
    let others = demand.fitting(&facts.nearby, &facts.rule).filter(|host| host.spec.machine.is_none());
    facts.host.clone().filter(is_reimaged).into_iter().chain(others.cloned()).collect()
}

/// The Machine's own `hostName` may be hostgate's choice.
async fn host_in_its_template(provider: &Provider, machine: &HostgateMachine) -> Result<Option<String>> {
    let Some(name) = machine.annotations().get(CLONED_FROM) else { return Ok(None) };
    let own = ApiResource::erase::<HostgateMachine>(&());
    let resource =
        ApiResource::from_gvk(&GroupVersionKind::gvk(&own.group, &own.version, "HostgateMachineTemplate"));
    let api: Api<DynamicObject> =
        Api::namespaced_with(provider.client.clone(), &machine.namespace().unwrap_or_default(), &resource);
    let template = api.get_opt(name).await.context("cannot read the HostgateMachineTemplate")?;
    let named = template.as_ref().and_then(|it| it.data.pointer("/spec/template/spec/hostName")?.as_str());
    Ok(named.filter(|name| !name.is_empty()).map(Into::into))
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
    let by_another = (members.filter_map(|host| reporting_since(&host)).min())
        .or_else(|| spares.iter().filter_map(|host| reporting_since(host)).min());
    // A box reports before its kubelet does.
    let by_a_box = by_another.max(facts.host.as_deref().and_then(reporting_since))?;
    if !facts.machine.is_provisioned() {
        return Some(by_a_box);
    }
    let probe = facts.cluster.as_ref()?.reach.as_ref().filter(|probe| probe.is_true())?;
    Some(probe.last_transition_time?.max(by_a_box))
}

/// A spare that is left once each Machine that goes before this one has taken its own.
fn unpromised(provider: &Provider, own: &Peer, mut spares: Vec<Arc<Host>>, now: Timestamp) -> Option<String> {
    let all = provider.machines.in_namespace(&own.machine.namespace()?);
    for other in all.iter().filter_map(|machine| Peer::of(provider, machine, now)) {
        let is_in_line =
            matches!(other.verdict, Some(Reason::SpareHost | Reason::NoSpareHost | Reason::SiteJustBack));
        let goes_before = match other.machine.spec.claim {
            None => !other.is_leaving(),
            Some(_) => other.is_leaving() || (is_in_line && other.place() < own.place()),
        };
        if goes_before && let Some(taken) = spares.iter().position(|host| could_take(provider, &other, host))
        {
            spares.remove(taken);
        }
    }
    Some(spares.first()?.name().into())
}

/// Whether it, or its successor, could claim the Host.
fn could_take(provider: &Provider, Peer { machine, owner, .. }: &Peer, host: &Host) -> bool {
    let selector = machine.spec.host_selector.clone().and_then(|selector| Selector::try_from(selector).ok());
    let clusters = provider.infrastructure_clusters.children_of(&machine.parent());
    let endpoint =
        clusters.iter().find_map(|own| own.endpoint_host_name()).filter(|_| is_control_plane(owner));
    let required = endpoint.or(machine.host_name().filter(|_| machine.spec.claim.is_none()));
    host.spec.machine.is_none()
        && host.cluster_name().map_or(selector.is_some(), |bound| Some(bound) == machine.cluster_name())
        && selector.is_none_or(|selector| selector.matches(host.labels()))
        && required.is_none_or(|name| name == host.name())
}
