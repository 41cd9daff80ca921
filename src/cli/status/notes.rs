//! The sentences under a Cluster's table: what holds it up, and what to do.

use std::sync::Arc;

use super::{clusters::Inventory, tokens::TokenView};
use crate::{
    api::{
        Cluster,
        cluster::Phase,
        host::Host,
        names::annotation::{INITIAL_HOST, MEMBERS_JOINED},
        no_provisioner::NoProvisioner,
        settings::Source,
        subject::ObjectKey,
    },
    server::{
        plans::{
            assign::wants_a_plan,
            newcomers::{Evidence, Withheld},
            roll::{self, Progress},
        },
        pool::state::State,
    },
};

/// `free` is how many unbound Hosts it could claim, if it claims any.
pub fn on_progress(cluster: &Cluster, inventory: &Inventory, free: Option<usize>) -> Option<String> {
    if let Some(fault) = cluster.settings.faults.first() {
        return Some(fault.to_string());
    }
    let bound = &inventory.hosts.children_of(&ObjectKey::of(cluster));
    match cluster.phase() {
        Phase::Unmanaged if cluster.paused => Some("It is paused, but not by hostgate, which will not unpause it.".into()),
        Phase::Unmanaged => Some("It has no hostgate.dev/gate label, so hostgate leaves it alone.".into()),
        Phase::Waiting if cluster.hosts_ready.is_none() => Some(
            "It has no HostsReady condition. Either hostgate has not looked at it yet, or Cluster API is older \
             than 1.9; try `hostgate doctor`."
                .into(),
        ),
        Phase::Waiting => Some(format!("{} free Host(s) match its selector; it claims all that it lacks, or none.", free?)),
        Phase::Released if cluster.is_paused() => Some("It is paused, so no Host gets a new plan.".into()),
        Phase::Released => on_the_start(cluster, bound).or_else(|| on_the_roll(cluster, bound)),
    }
}

fn on_the_start(cluster: &Cluster, bound: &[Arc<Host>]) -> Option<String> {
    let evidence = Evidence::of_released(cluster, bound);
    let annotate = format!("kubectl annotate -n {} cluster {}", cluster.namespace(), cluster.name());
    let mut newcomers = bound.iter().filter(|host| {
        host.plan().is_none() && State::as_recorded(host) == State::Ready && wants_a_plan(host)
    });
    match newcomers.find_map(|host| Some((host.name(), evidence.plan_for(host).err()?))) {
        Some((name, Withheld::NobodyToJoin)) => Some(format!(
            "{name} gets no plan, because no Host runs this cluster and so there is nobody to join. To start the \
             cluster again on it: {annotate} {INITIAL_HOST}={name} --overwrite"
        )),
        Some((name, Withheld::MembersMayRun)) => Some(format!(
            "{name} gets no plan, because members whose Hosts are gone may still run this cluster. Let one rejoin \
             or, if none is left, start the cluster again: {annotate} {MEMBERS_JOINED}-"
        )),
        None => {
            let has_members = bound.iter().any(|host| host.plan().is_some() && !host.is_revoked());
            (has_members && !evidence.can_be_joined()).then(|| {
                "No Host is the initial one, so none starts the cluster. Run: hostgate host reset NAME --role initial".into()
            })
        }
    }
}

fn on_the_roll(cluster: &Cluster, bound: &[Arc<Host>]) -> Option<String> {
    match roll::progress(cluster, bound) {
        Progress::WaitingFor(host) if host.plan_error().is_some() => {
            Some(format!("The upgrade has stopped at {}, whose provisioner failed.", host.name()))
        }
        Progress::WaitingFor(host) if NoProvisioner::of(host).is_some() => {
            Some(format!("The upgrade has stopped at {}, which has no provisioner.", host.name()))
        }
        Progress::WaitingFor(host) | Progress::Next(host, _) => {
            Some(format!("The upgrade is waiting for {}.", host.name()))
        }
        Progress::Done => None,
    }
}

pub fn on_tokens(cluster: &Cluster, inventory: &Inventory, tokens: &[TokenView]) -> Option<String> {
    let (namespace, name) = (cluster.namespace(), cluster.name());
    let may_lead_here = |token: &TokenView| match &token.scope.cluster {
        Some(bound_to) => bound_to == name,
        None => cluster.settings.selector.is_some(),
    };
    let lacks_hosts = cluster.phase() == Phase::Waiting
        && inventory.source(cluster) == Source::Host
        && inventory.hosts.children_of(&ObjectKey::of(cluster)).len() < cluster.min_hosts();
    (lacks_hosts && !tokens.iter().any(|token| token.admits_new_hosts() && may_lead_here(token))).then(|| {
        format!("No live token leads here. With SecureAccess: hostgate token create -n {namespace} --cluster {name}")
    })
}
