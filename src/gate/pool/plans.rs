//! The next write on the way to every counted Host having its plan.

use std::{collections::BTreeSet, sync::Arc};

use kube::ResourceExt;

use crate::{
    api::{
        Cluster, Plan, Role,
        host::Host,
        names::annotation::{CLAIMED_BY, INITIAL_HOST, PLAN_UID},
        settings::Settings,
    },
    gate::Readiness,
    hosts::presence::ReadyRule,
    plans::roll,
};

/// How many absent Hosts a condition's message names.
const NAMED_IN_MESSAGE: usize = 5;

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Annotate the Cluster. The initial Host is recorded before any plan, so that two replicas cannot differ.
    Record(Vec<(&'static str, String)>),
    /// Write these plans, in this order.
    Write(Vec<(Arc<Host>, Option<Plan>)>),
    Rest(Readiness),
}

/// With a plan, a Host may run the Cluster, so its claim is no longer one that can be undone.
pub fn planned(host: &Host, plan: Option<Plan>) -> Host {
    let mut host = host.clone();
    host.annotations_mut().remove(CLAIMED_BY);
    host.spec.plan = plan;
    host
}

pub fn while_waiting(cluster: &Cluster, hosts: &[Arc<Host>], rule: ReadyRule) -> Step {
    let readiness = readiness(cluster, hosts, rule);
    if readiness.ready < cluster.min_hosts() || readiness.is_blocked {
        return Step::Rest(readiness);
    }
    let Settings { initial_host, plan_uid, .. } = &cluster.settings;
    let uid = plan_uid.as_deref().unwrap_or(cluster.uid());
    // A plan with another UID is from an earlier Cluster of this name.
    let current = |host: &Host| host.plan().filter(|plan| plan.cluster_uid == uid).cloned();
    let (Some(initial), Some(_)) = (initial_host, plan_uid) else {
        // `kubectl replace` can drop the record. A Host that already has the role then keeps it.
        let holder =
            hosts.iter().find(|host| host.is_initial() && (current(host).is_some() || rule.counts(host)));
        let chosen = holder.or_else(|| hosts.iter().find(|host| rule.counts(host)));
        let choice = chosen.filter(|_| initial_host.is_none()).map(|host| (INITIAL_HOST, host.name().into()));
        return Step::Record(choice.into_iter().chain([(PLAN_UID, uid.into())]).collect());
    };
    let mut writes = Vec::new();
    for host in hosts {
        let role = if host.name() == initial { Role::Initial } else { Role::Member };
        let wanted = match current(host) {
            Some(plan) if plan.role == role && cluster.wants_version(plan.version.as_deref()) => Some(plan),
            None if !rule.counts(host) => None,
            _ => Some(Plan::new(cluster.name(), uid, role, cluster.kubernetes_version())),
        };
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

pub fn once_released(cluster: &Cluster, hosts: &[Arc<Host>], rule: ReadyRule) -> Step {
    let rest = Step::Rest(Readiness::of(0));
    if roll::is_paused(cluster) {
        return rest;
    }
    let Settings { initial_host, plan_uid, .. } = &cluster.settings;
    let any_plan = hosts.iter().find_map(|host| host.plan());
    let uid = plan_uid.as_deref().or(any_plan.map(|plan| plan.cluster_uid.as_str())).unwrap_or(cluster.uid());
    let holder = hosts.iter().find(|host| host.is_initial());
    let mut newcomers: Vec<&Arc<Host>> =
        hosts.iter().filter(|host| host.plan().is_none() && rule.counts(host)).collect();

    // A Cluster that was released by hand has no record yet, and `kubectl replace` drops it.
    let chosen = holder.or(newcomers.first().copied().filter(|_| any_plan.is_none() && plan_uid.is_none()));
    let record = [
        chosen.filter(|_| initial_host.is_none()).map(|host| (INITIAL_HOST, host.name().into())),
        (holder.is_some() && plan_uid.is_none()).then(|| (PLAN_UID, uid.into())),
    ];
    if record.iter().any(Option::is_some) {
        return Step::Record(record.into_iter().flatten().collect());
    }
    if newcomers.is_empty() {
        return match roll::progress(cluster, hosts) {
            roll::Progress::Next(host, plan) => Step::Write(vec![(host.clone(), Some(plan))]),
            _ => rest,
        };
    }

    // Once the cluster may be running, a new machine under the initial Host's name would start a second one.
    let may_run = |host: &Arc<Host>| {
        host.plan().is_some() && host.report().is_none_or(|report| report.applied_plan.is_some())
    };
    let is_running = plan_uid.is_some() && hosts.iter().any(may_run);
    let plan = |host: &Arc<Host>| {
        let may_be_initial = cluster.names_as_initial(host.name()) && holder.is_none();
        let role = if may_be_initial && !is_running { Role::Initial } else { Role::Member };
        let kept =
            plan_in_use(cluster, uid, hosts, host).filter(|plan| may_be_initial || plan.role == Role::Member);
        let new = || Plan::new(cluster.name(), uid, role, roll::version_for_newcomers(cluster, hosts));
        (host.clone(), Some(kept.unwrap_or_else(new)))
    };
    newcomers.sort_by_key(|host| !cluster.names_as_initial(host.name()));
    Step::Write(newcomers.into_iter().map(plan).collect())
}

/// The plan of a machine that has lost only its Host. It reports just the hash, so the likely plans are tried.
fn plan_in_use(cluster: &Cluster, uid: &str, siblings: &[Arc<Host>], host: &Host) -> Option<Plan> {
    host.report()?.applied_plan.as_ref()?;
    let planned = siblings.iter().filter_map(|sibling| sibling.plan()?.version.as_deref());
    let known: BTreeSet<&str> =
        planned.chain(cluster.kubernetes_version()).map(|version| version.trim_start_matches('v')).collect();
    let versions =
        known.iter().flat_map(|bare| [Some(format!("v{bare}")), Some((*bare).into())]).chain([None]);
    let mut plans = versions.flat_map(|version| {
        [Role::Initial, Role::Member].map(|role| Plan::new(cluster.name(), uid, role, version.as_deref()))
    });
    plans.find(|plan| host.has_applied(plan))
}

fn readiness(cluster: &Cluster, hosts: &[Arc<Host>], rule: ReadyRule) -> Readiness {
    let mut readiness = Readiness::of(hosts.iter().filter(|host| rule.counts(host)).count());
    let initial = cluster.settings.initial_host.as_deref();
    if let Some(name) = initial {
        let host = hosts.iter().find(|host| host.name() == name);
        if let Some(objection) = host.map_or(Some("has not joined this Cluster"), |host| rule.objection(host))
        {
            readiness = readiness.blocked_by(format!("the initial Host {name} {objection}"));
        }
    }
    let others = hosts.iter().filter(|host| !cluster.names_as_initial(host.name()));
    let absent = others.filter_map(|host| Some(format!("{} {}", host.name(), rule.objection(host)?)));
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

    /// `record` is the Cluster's initial Host, and after a space the UID in its plans.
    fn step(
        next: fn(&Cluster, &[Arc<Host>], ReadyRule) -> Step,
        paused: bool,
        record: &str,
        hosts: &[Value],
    ) -> String {
        let mut record = record.split_whitespace();
        let annotations =
            json!({INITIAL_HOST: record.next(), PLAN_UID: record.next(), "hostgate.dev/version": "2.0.0"});
        let cluster = cluster(json!({"metadata": {"annotations": annotations}, "spec": {"paused": paused}}));
        let hosts: Vec<_> =
            ["a", "b", "c"].iter().zip(hosts).map(|(name, change)| host(name, change.clone())).collect();
        match next(&cluster, &hosts, ReadyRule::for_tests()) {
            Step::Record(record) => {
                record.iter().fold("record".into(), |shown, (_, value)| format!("{shown} {value}"))
            }
            Step::Rest(readiness) => format!("rest{}", if readiness.is_blocked { ", blocked" } else { "" }),
            Step::Write(writes) => {
                let shown = writes.iter().map(|(host, plan)| match plan {
                    Some(Plan { role, version, cluster_uid, .. }) => {
                        format!("{}={role}@{}/{cluster_uid}", host.name(), version.as_ref().unwrap())
                    }
                    None => format!("{}=none", host.name()),
                });
                shown.collect::<Vec<_>>().join(" ")
            }
        }
    }

    #[test]
    fn before_a_release_the_choice_is_recorded_and_there_are_never_two_initial_hosts() {
        let new = || json!({});
        let earlier = with_plan("old", Role::Initial, "v2.0.0");
        let current = with_plan("uid-1", Role::Initial, "2.0.0");
        for (record, hosts, expected) in [
            ("", vec![], "rest"),
            ("", vec![silent(new()), new(), new()], "record b uid-1"),
            ("", vec![new(), silent(current.clone())], "record b uid-1"),
            ("b", vec![new(), new()], "record uid-1"),
            ("b", vec![new(), silent(new())], "rest, blocked"),
            ("z", vec![new()], "rest, blocked"),
            ("b uid-1", vec![new(), new(), silent(new())], "b=initial@2.0.0/uid-1 a=member@2.0.0/uid-1"),
            ("a uid-1", vec![new(), silent(earlier.clone())], "b=none a=initial@2.0.0/uid-1"),
            ("a uid-1", vec![earlier.clone(), current.clone()], "b=member@2.0.0/uid-1 a=initial@2.0.0/uid-1"),
            ("a uid-1", vec![current], "rest"),
            ("a old", vec![earlier], "rest"),
        ] {
            assert_eq!(step(while_waiting, true, record, &hosts), expected, "{record} {hosts:?}");
        }
    }

    #[test]
    fn after_a_release_only_newcomers_and_a_new_version_change_plans() {
        let new = || json!({});
        let [initial, member] = [Role::Initial, Role::Member].map(|role| with_plan("old", role, "2.0.0"));
        let running =
            |planned: &Value| json!({"status": {"report": {"appliedPlan": planned["spec"]["plan"]["hash"]}}});
        for (record, hosts, expected) in [
            ("a old", vec![initial.clone()], "rest"),
            ("", vec![new(), initial.clone()], "record b old"),
            ("", vec![new()], "record a"),
            ("", vec![new(), member.clone()], "a=member@2.0.0/old"),
            ("a", vec![new(), member.clone()], "a=initial@2.0.0/old"),
            ("a old", vec![new(), initial.clone()], "a=member@2.0.0/old"),
            ("a old", vec![new(), merged(member.clone(), running(&member))], "a=member@2.0.0/old"),
            ("a old", vec![new(), member.clone()], "a=initial@2.0.0/old"),
            (
                "a old",
                vec![
                    running(&with_plan("old", Role::Initial, "v2.0.0")),
                    with_plan("old", Role::Member, "1.0.0"),
                ],
                "a=initial@v2.0.0/old",
            ),
            ("a old", vec![running(&initial), member.clone()], "a=initial@2.0.0/old"),
            ("a old", vec![running(&member)], "a=member@2.0.0/old"),
            ("a old", vec![new()], "a=initial@2.0.0/old"),
            ("gone old", vec![new()], "a=member@2.0.0/old"),
            ("a old", vec![with_plan("old", Role::Initial, "1.0.0"), new()], "b=member@1.0.0/old"),
        ] {
            assert_eq!(step(once_released, false, record, &hosts), expected, "{record} {hosts:?}");
        }
        assert_eq!(step(once_released, true, "a", &[new()]), "rest");
    }
}
