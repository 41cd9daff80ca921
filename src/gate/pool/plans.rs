//! The next write on the way to every counted Host having its plan.

use std::sync::Arc;

use kube::ResourceExt;

use super::{presence::Clock, roll};
use crate::{
    api::{Cluster, Plan, Role, host::Host, names::annotation},
    gate::Readiness,
};

/// How many absent Hosts a condition's message names.
const NAMED_IN_MESSAGE: usize = 5;

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Record this choice on the Cluster. It comes first, so that two replicas cannot choose differently.
    RecordInitial(String),
    /// Write these plans, in this order.
    Write(Vec<(Arc<Host>, Option<Plan>)>),
    Rest(Readiness),
}

/// With a plan, a Host may run the Cluster, so its claim is no longer one that can be undone.
pub fn planned(host: &Host, plan: Option<Plan>) -> Host {
    let mut host = host.clone();
    host.annotations_mut().remove(annotation::CLAIMED_BY);
    host.spec.plan = plan;
    host
}

pub fn while_waiting(cluster: &Cluster, hosts: &[Arc<Host>], clock: Clock) -> Step {
    let readiness = readiness(cluster, hosts, clock);
    if readiness.ready < cluster.min_hosts() || readiness.is_blocked {
        return Step::Rest(readiness);
    }
    // A plan with another UID is from an earlier Cluster of this name.
    let is_current = |host: &Host| host.plan().is_some_and(|plan| plan.cluster_uid == cluster.uid());
    let Some(initial) = &cluster.settings.initial_host else {
        let holder = hosts.iter().find(|host| host.is_initial() && (is_current(host) || clock.counts(host)));
        return choose(holder, hosts, clock).unwrap_or(Step::Rest(readiness));
    };
    let mut writes = Vec::new();
    for host in hosts {
        let role = if host.name() == initial { Role::Initial } else { Role::Member };
        let wanted = (clock.counts(host) || is_current(host))
            .then(|| Plan::new(cluster.name(), cluster.uid(), role, cluster.kubernetes_version()));
        if host.spec.plan != wanted {
            writes.push((host.clone(), wanted));
        }
    }
    // Whoever must give up the initial role goes first, then whoever takes it.
    writes.sort_by_key(|(host, _)| match (host.name() == initial, host.is_initial()) {
        (false, true) => 0,
        (true, _) => 1,
        (false, false) => 2,
    });
    if writes.is_empty() { Step::Rest(readiness) } else { Step::Write(writes) }
}

pub fn once_released(cluster: &Cluster, hosts: &[Arc<Host>], clock: Clock) -> Step {
    let rest = Step::Rest(Readiness::of(0));
    if roll::is_paused(cluster) {
        return rest;
    }
    let mut newcomers: Vec<&Arc<Host>> =
        hosts.iter().filter(|host| host.plan().is_none() && clock.counts(host)).collect();
    if newcomers.is_empty() {
        return match roll::progress(cluster, hosts) {
            roll::Progress::Next(host, plan) => Step::Write(vec![(host.clone(), Some(plan))]),
            _ => rest,
        };
    }
    let holder = hosts.iter().find(|host| host.is_initial());
    let Some(initial) = &cluster.settings.initial_host else {
        return choose(holder, hosts, clock).unwrap_or(rest);
    };
    let version = roll::version_for_newcomers(cluster, hosts);
    newcomers.sort_by_key(|host| host.name() != initial);
    let plan = |host: &Arc<Host>| {
        let role = if host.name() == initial && holder.is_none() { Role::Initial } else { Role::Member };
        (host.clone(), Some(Plan::new(cluster.name(), cluster.uid(), role, version)))
    };
    Step::Write(newcomers.into_iter().map(plan).collect())
}

/// `kubectl replace` can drop the annotation. A Host that already has the role then keeps it.
fn choose(holder: Option<&Arc<Host>>, hosts: &[Arc<Host>], clock: Clock) -> Option<Step> {
    let chosen = holder.or_else(|| hosts.iter().find(|host| clock.counts(host)))?;
    Some(Step::RecordInitial(chosen.name().into()))
}

fn readiness(cluster: &Cluster, hosts: &[Arc<Host>], clock: Clock) -> Readiness {
    let mut readiness = Readiness::of(hosts.iter().filter(|host| clock.counts(host)).count());
    let initial = cluster.settings.initial_host.as_deref();
    if let Some(name) = initial {
        let host = hosts.iter().find(|host| host.name() == name);
        if let Some(objection) =
            host.map_or(Some("has not joined this Cluster"), |host| clock.objection(host))
        {
            readiness = readiness.blocked_by(format!("the initial Host {name} {objection}"));
        }
    }
    let others = hosts.iter().filter(|host| Some(host.name()) != initial);
    let absent = others.filter_map(|host| Some(format!("{} {}", host.name(), clock.objection(host)?)));
    readiness = absent.take(NAMED_IN_MESSAGE).fold(readiness, Readiness::missing);
    match cluster.min_hosts().saturating_sub(hosts.len()) {
        0 => readiness,
        lacking if cluster.settings.selector.is_some() => readiness
            .missing(format!("{lacking} more must join it, or be free in the pool and match its selector")),
        lacking => readiness.missing(format!("{lacking} more must join it")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::fixtures::{cluster, host, merged};

    fn with_plan(uid: &str, role: Role, version: &str) -> Value {
        json!({"spec": {"plan": Plan::new("edge", uid, role, Some(version))}})
    }

    fn silent(change: Value) -> Value {
        merged(change, json!({"status": {"report": {"receivedAt": "2020-01-01T00:00:00Z"}}}))
    }

    fn step(
        next: fn(&Cluster, &[Arc<Host>], Clock) -> Step,
        paused: bool,
        initial: Option<&str>,
        hosts: &[Value],
    ) -> String {
        let annotations = json!({"hostgate.dev/initial-host": initial, "hostgate.dev/version": "2.0.0"});
        let cluster = cluster(json!({"metadata": {"annotations": annotations}, "spec": {"paused": paused}}));
        let hosts: Vec<_> =
            ["a", "b", "c"].iter().zip(hosts).map(|(name, change)| host(name, change.clone())).collect();
        match next(&cluster, &hosts, Clock::for_tests()) {
            Step::RecordInitial(name) => format!("record {name}"),
            Step::Rest(readiness) => format!("rest{}", if readiness.is_blocked { ", blocked" } else { "" }),
            Step::Write(writes) => {
                let shown = writes.iter().map(|(host, plan)| match plan {
                    Some(plan) => format!("{}={}@{}", host.name(), plan.role, plan.version.as_ref().unwrap()),
                    None => format!("{}=none", host.name()),
                });
                shown.collect::<Vec<_>>().join(" ")
            }
        }
    }

    #[test]
    fn before_a_release_the_choice_is_recorded_and_there_are_never_two_initial_hosts() {
        let new = || json!({});
        let (earlier, current) =
            (with_plan("old", Role::Initial, "1.0.0"), with_plan("uid-1", Role::Initial, "2.0.0"));
        for (initial, hosts, expected) in [
            (None, vec![], "rest"),
            (None, vec![silent(new()), new(), new()], "record b"),
            (None, vec![new(), silent(current.clone())], "record b"),
            (Some("b"), vec![new(), silent(new())], "rest, blocked"),
            (Some("z"), vec![new()], "rest, blocked"),
            (Some("b"), vec![new(), new(), silent(new())], "b=initial@2.0.0 a=member@2.0.0"),
            (Some("a"), vec![new(), silent(earlier.clone())], "b=none a=initial@2.0.0"),
            (Some("a"), vec![earlier, current.clone()], "b=member@2.0.0 a=initial@2.0.0"),
            (Some("a"), vec![current], "rest"),
        ] {
            assert_eq!(step(while_waiting, true, initial, &hosts), expected, "{initial:?} {hosts:?}");
        }
    }

    #[test]
    fn after_a_release_only_newcomers_and_a_new_version_change_plans() {
        let new = || json!({});
        let restored = with_plan("old", Role::Initial, "2.0.0");
        for (paused, initial, hosts, expected) in [
            (false, Some("a"), vec![restored.clone()], "rest"),
            (false, None, vec![new(), restored.clone()], "record b"),
            (false, None, vec![new()], "record a"),
            (false, Some("a"), vec![new(), restored], "a=member@2.0.0"),
            (false, Some("gone"), vec![new()], "a=member@2.0.0"),
            (false, Some("a"), vec![with_plan("uid-1", Role::Initial, "1.0.0"), new()], "b=member@1.0.0"),
            (true, Some("a"), vec![new()], "rest"),
        ] {
            assert_eq!(step(once_released, paused, initial, &hosts), expected, "{initial:?} {hosts:?}");
        }
    }
}
