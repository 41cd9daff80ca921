//! The next write on the way to every counted Host having its plan.

use std::sync::Arc;

use super::{newcomers::Evidence, roll};
use crate::{
    api::{
        Cluster, Plan, Role,
        cluster::Phase,
        host::Host,
        names::annotation::{INITIAL_HOST, MEMBERS_JOINED, PLAN_UID},
        settings::Settings,
    },
    server::pool::{
        claims::allocate::surplus,
        life::{self, Transition},
        state::ReadyRule,
    },
};

#[derive(Debug, PartialEq)]
pub enum PlanWrite {
    /// Annotate the Cluster. The initial Host is recorded before any plan, so that two replicas cannot differ.
    Record(Vec<(&'static str, String)>),
    /// Replace these Hosts, in this order.
    Write(Vec<(Arc<Host>, Host)>),
}

/// `None` if the Host's phase does not allow it.
fn with_plan(host: &Arc<Host>, plan: Option<Plan>) -> Option<(Arc<Host>, Host)> {
    let transition =
        plan.map_or(Transition::WithdrawPlan, |plan| Transition::Plan { plan, is_verified: true });
    Some((host.clone(), life::apply(host, transition).ok()?))
}

/// A claim that the Cluster does not need goes back before a plan makes it final. After the release, a Host that
/// runs bootstrap data stays: `min-hosts` does not say how many Machines there will be.
pub fn spare_to_unbind<'a>(
    cluster: &Cluster,
    hosts: &'a [Arc<Host>],
    rule: &ReadyRule,
) -> Option<&'a Arc<Host>> {
    surplus(cluster, hosts, rule).filter(|host| cluster.phase() == Phase::Waiting || wants_a_plan(host))
}

/// For a waiting Cluster whose Hosts are all there. `None` lets it be released.
pub fn while_waiting(cluster: &Cluster, hosts: &[Arc<Host>], rule: &ReadyRule) -> Option<PlanWrite> {
    if let Some(step) = withdraw_unused(hosts) {
        return Some(step);
    }
    let Settings { initial_host, plan_uid, .. } = &cluster.settings;
    let uid = plan_uid.as_deref().unwrap_or(cluster.uid());
    // A plan with another UID is from an earlier Cluster of this name.
    let current = |host: &Host| host.plan().filter(|plan| plan.cluster_uid == uid).cloned();
    let evidence = Evidence::new(cluster, hosts, uid);
    let (Some(initial), Some(_)) = (initial_host, plan_uid) else {
        // `kubectl replace` can drop the record. A Host that already has the role then keeps it.
        let holder =
            hosts.iter().find(|host| host.is_initial() && (current(host).is_some() || rule.counts(host)));
        let chosen = holder.or_else(|| first_choice(hosts, rule, &evidence));
        let choice = chosen.filter(|_| initial_host.is_none()).map(|host| (INITIAL_HOST, host.name().into()));
        return Some(PlanWrite::Record(choice.into_iter().chain([(PLAN_UID, uid.into())]).collect()));
    };
    // A Cluster can wait and yet run: its release was refused, or it was restored from before it.
    if evidence.is_running() || cluster.annotation(MEMBERS_JOINED).is_some() && uid != cluster.uid() {
        return welcome(cluster, hosts.iter().filter(|host| current(host).is_none()), rule, &evidence);
    }
    let mut writes = Vec::new();
    for host in hosts {
        let role = if host.name() == initial { Role::Initial } else { Role::Member };
        let wanted = match current(host) {
            Some(plan) if plan.role == role && cluster.wants_version(plan.version.as_deref()) => Some(plan),
            None if !is_due_a_plan(host, rule) => None,
            _ => Some(Plan::new(cluster.name(), uid, role, cluster.kubernetes_version())),
        };
        if host.plan() != wanted.as_ref() {
            writes.extend(with_plan(host, wanted));
        }
    }
    // Whoever must give up the initial role goes first, then whoever takes it.
    writes.sort_by_key(|(host, _)| match (host.name() == initial, host.is_initial()) {
        (false, true) => 0,
        (true, _) => 1,
        (false, false) => 2,
    });
    (!writes.is_empty()).then_some(PlanWrite::Write(writes))
}

pub fn once_released(cluster: &Cluster, hosts: &[Arc<Host>], rule: &ReadyRule) -> Option<PlanWrite> {
    if cluster.is_paused() {
        return None;
    }
    if let Some(step) = withdraw_unused(hosts) {
        return Some(step);
    }
    let evidence = Evidence::of_released(cluster, hosts);
    let record = missing_record(cluster, hosts, rule, &evidence);
    if !record.is_empty() {
        return Some(PlanWrite::Record(record));
    }
    welcome(cluster, hosts.iter().filter(|host| host.plan().is_none()), rule, &evidence).or_else(|| {
        let roll::Progress::Next(host, plan) = roll::progress(cluster, hosts) else { return None };
        Some(PlanWrite::Write(vec![with_plan(host, Some(plan))?]))
    })
}

/// A box that was first started without `--run-bootstrap` has a plan, which would keep every Machine away.
fn withdraw_unused(hosts: &[Arc<Host>]) -> Option<PlanWrite> {
    let is_unused = |host: &&Arc<Host>| {
        // It takes the agent's word: one that sets neither of these may not know of a run that failed halfway.
        let has_done_nothing =
            host.agent().is_some_and(|agent| agent.no_provisioner || agent.only_noted_plans)
                && !host.may_run_a_plan();
        host.spec.plan.is_some() && host.spec.cleanup.is_none() && host.runs_bootstrap() && has_done_nothing
    };
    Some(PlanWrite::Write(vec![with_plan(hosts.iter().find(is_unused)?, None)?]))
}

fn is_due_a_plan(host: &Host, rule: &ReadyRule) -> bool {
    rule.counts(host) && wants_a_plan(host)
}

/// A Host that runs bootstrap data gets a Machine instead.
pub fn wants_a_plan(host: &Host) -> bool {
    host.spec.machine.is_none() && !host.runs_bootstrap()
}

/// A machine that has been the initial one already; else one that can be a Machine; else the first by name.
fn first_choice<'a>(
    hosts: &'a [Arc<Host>],
    rule: &ReadyRule,
    evidence: &Evidence<'_>,
) -> Option<&'a Arc<Host>> {
    let was_initial =
        |host: &Host| evidence.applied_plan(host).is_some_and(|plan| plan.role == Role::Initial);
    hosts
        .iter()
        .filter(|host| rule.counts(host))
        .min_by_key(|host| (!was_initial(host), !host.runs_bootstrap()))
}

/// A Cluster that was released by hand has no record yet, and `kubectl replace` drops it.
fn missing_record(
    cluster: &Cluster,
    hosts: &[Arc<Host>],
    rule: &ReadyRule,
    evidence: &Evidence<'_>,
) -> Vec<(&'static str, String)> {
    let Settings { initial_host, plan_uid, .. } = &cluster.settings;
    let holder = evidence.initial_host();
    let is_new =
        plan_uid.is_none() && hosts.iter().all(|host| host.plan().is_none()) && !evidence.is_running();
    let chosen = holder.or_else(|| Some(first_choice(hosts, rule, evidence).filter(|_| is_new)?.as_ref()));
    let joined = initial_host
        .as_deref()
        .filter(|name| cluster.annotation(MEMBERS_JOINED) != Some(name) && evidence.has_running_member());
    let record = [
        chosen.filter(|_| initial_host.is_none()).map(|host| (INITIAL_HOST, host.name().into())),
        (holder.is_some() && plan_uid.is_none()).then(|| (PLAN_UID, evidence.uid.into())),
        joined.map(|name| (MEMBERS_JOINED, name.into())),
    ];
    record.into_iter().flatten().collect()
}

/// One newcomer at a time, since its plan bears on the next one's. The named initial Host goes first.
fn welcome<'a>(
    cluster: &Cluster,
    newcomers: impl Iterator<Item = &'a Arc<Host>>,
    rule: &ReadyRule,
    evidence: &Evidence<'_>,
) -> Option<PlanWrite> {
    let mut newcomers: Vec<&Arc<Host>> = newcomers.filter(|host| is_due_a_plan(host, rule)).collect();
    newcomers.sort_by_key(|host| !cluster.names_as_initial(host.name()));
    let (host, plan) = newcomers.into_iter().find_map(|host| Some((host, evidence.plan_for(host).ok()?)))?;
    let is_verified = plan.version.as_deref().is_none_or(|version| evidence.is_verified_version(version));
    Some(PlanWrite::Write(vec![(
        host.clone(),
        life::apply(host, Transition::Plan { plan, is_verified }).ok()?,
    )]))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::fixtures::{cluster, consenting, host, merged};

    fn with_plan(uid: &str, role: Role, version: &str) -> Value {
        json!({"spec": {"plan": Plan::new("edge", uid, role, Some(version))}})
    }

    fn silent(change: Value) -> Value {
        merged(change, json!({"status": {"report": {"receivedAt": "2020-01-01T00:00:00Z"}}}))
    }

    /// A machine that has applied this plan, as today's agent reports it.
    fn running(planned: &Value) -> Value {
        merged(running_by_hash(planned), json!({"status": {"report": {"plan": planned["spec"]["plan"]}}}))
    }

    fn running_by_hash(planned: &Value) -> Value {
        json!({"status": {"report": {"appliedPlan": planned["spec"]["plan"]["hash"]}}})
    }

    /// The first record, or else all the plans that are written, in their order.
    ///
    /// `record` is the Cluster's initial Host, the UID in its plans and the Host that members have joined.
    fn step(
        next: fn(&Cluster, &[Arc<Host>], &ReadyRule) -> Option<PlanWrite>,
        paused: bool,
        record: &str,
        hosts: &[Value],
    ) -> String {
        let mut record = record.split_whitespace();
        let annotations = json!({
            INITIAL_HOST: record.next(), PLAN_UID: record.next(), MEMBERS_JOINED: record.next(),
            "hostgate.dev/version": "2.0.0",
        });
        let cluster = cluster(json!({"metadata": {"annotations": annotations}, "spec": {"paused": paused}}));
        let mut hosts: Vec<_> =
            ["a", "b", "c"].iter().zip(hosts).map(|(name, change)| host(name, change.clone())).collect();
        let mut shown = Vec::new();
        loop {
            match next(&cluster, &hosts, &ReadyRule::for_tests()) {
                Some(PlanWrite::Record(record)) if shown.is_empty() => {
                    return record
                        .iter()
                        .fold("record".into(), |shown, (_, value)| format!("{shown} {value}"));
                }
                Some(PlanWrite::Write(writes)) => {
                    for (old, new) in writes {
                        shown.push(match &new.spec.plan {
                            Some(Plan { role, version, cluster_uid, .. }) => {
                                format!("{}={role}@{}/{cluster_uid}", new.name(), version.as_ref().unwrap())
                            }
                            None => format!("{}=none", new.name()),
                        });
                        *hosts.iter_mut().find(|host| host.name() == old.name()).unwrap() = new.into();
                    }
                }
                _ => return if shown.is_empty() { "rest".into() } else { shown.join(" ") },
            }
        }
    }

    #[test]
    fn before_a_release_the_choice_is_recorded_and_there_are_never_two_initial_hosts() {
        let new = || json!({});
        let earlier = with_plan("old", Role::Initial, "v2.0.0");
        let member = with_plan("uid-1", Role::Member, "2.0.0");
        let current = with_plan("uid-1", Role::Initial, "2.0.0");
        for (record, hosts, expected) in [
            ("", vec![silent(new()), new(), new()], "record b uid-1"),
            ("", vec![new(), silent(current.clone())], "record b uid-1"),
            ("b", vec![new(), new()], "record uid-1"),
            ("b uid-1", vec![new(), new(), silent(new())], "b=initial@2.0.0/uid-1 a=member@2.0.0/uid-1"),
            ("a uid-1", vec![new(), silent(earlier.clone())], "b=none a=initial@2.0.0/uid-1"),
            ("a uid-1", vec![earlier.clone(), current.clone()], "b=member@2.0.0/uid-1 a=initial@2.0.0/uid-1"),
            ("b uid-1", vec![merged(current.clone(), running(&current)), new()], "b=member@2.0.0/uid-1"),
            ("a uid-1", vec![new(), running(&member)], "a=member@2.0.0/uid-1 b=member@2.0.0/uid-1"),
            ("a old a", vec![new()], "rest"),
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
        let older = |role| with_plan("old", role, "1.0.0");
        for (record, hosts, expected) in [
            ("a old", vec![initial.clone()], "rest"),
            ("", vec![new(), initial.clone()], "record b old"),
            ("", vec![new()], "record a"),
            ("a", vec![new(), member.clone()], "a=initial@2.0.0/old"),
            ("a old", vec![new(), initial.clone()], "a=member@2.0.0/old"),
            ("a old", vec![new(), member.clone()], "a=initial@2.0.0/old"),
            (
                "a old",
                vec![running(&with_plan("old", Role::Initial, "v2.0.0")), older(Role::Member)],
                "a=initial@v2.0.0/old",
            ),
            ("a old", vec![running(&initial), member.clone()], "a=initial@2.0.0/old"),
            ("a old a", vec![running(&member)], "a=member@2.0.0/old"),
            ("a old a", vec![running_by_hash(&member)], "rest"),
            ("a old", vec![new()], "a=initial@2.0.0/old"),
            ("a old", vec![older(Role::Initial), new()], "b=member@1.0.0/old"),
        ] {
            assert_eq!(step(once_released, false, record, &hosts), expected, "{record} {hosts:?}");
        }
        assert_eq!(step(once_released, true, "a", &[new()]), "rest");
    }

    #[test]
    fn a_new_disk_never_starts_a_second_cluster_and_nobody_is_told_to_join_nothing() {
        let new = || json!({});
        let [initial, member] = [Role::Initial, Role::Member].map(|role| with_plan("old", role, "2.0.0"));
        let revoked = merged(merged(initial.clone(), running(&initial)), json!({"spec": {"revoked": true}}));
        let unknown = with_plan("old", Role::Member, "0.9.0");
        let both_members = "a=member@2.0.0/old b=member@2.0.0/old";
        for (record, hosts, expected) in [
            ("a old", vec![initial.clone(), merged(member.clone(), running(&member))], "record a"),
            ("a old a", vec![new(), running(&member)], both_members),
            ("a old a", vec![new(), running_by_hash(&member)], both_members),
            ("a old", vec![new(), running_by_hash(&unknown)], both_members),
            ("a old a", vec![new(), silent(running(&member))], "a=member@2.0.0/old"),
            ("", vec![new(), running(&member)], both_members),
            ("a old a", vec![new()], "rest"),
            ("b old a", vec![new(), new()], "b=initial@2.0.0/old a=member@2.0.0/old"),
            ("gone old", vec![new()], "rest"),
            ("", vec![new(), member.clone()], "rest"),
            ("a old", vec![revoked.clone(), new()], "rest"),
            ("b old", vec![revoked, new()], "b=initial@2.0.0/old"),
            ("b old", vec![running(&initial), new()], "b=member@2.0.0/old a=initial@2.0.0/old"),
            (
                "a old",
                vec![running(&with_plan("another", Role::Member, "2.0.0")), new()],
                "a=initial@2.0.0/old b=member@2.0.0/old",
            ),
        ] {
            assert_eq!(step(once_released, false, record, &hosts), expected, "{record} {hosts:?}");
        }
    }

    #[test]
    fn a_plan_is_withdrawn_only_from_a_consenting_box_that_has_done_nothing_for_it() {
        let said = |agent: Value| json!({"status": {"report": {"agent": agent}}});
        let idle = merged(with_plan("uid-1", Role::Initial, "2.0.0"), said(json!({"noProvisioner": true})));
        for (change, expected) in [
            (json!({}), true),
            (said(json!({"noProvisioner": false, "onlyNotedPlans": true})), true),
            (said(json!({"noProvisioner": false})), false),
            (said(json!({"runsBootstrap": false})), false),
            (said(json!({"attemptedPlan": "1"})), false),
            (json!({"status": {"report": {"appliedPlan": "1"}}}), false),
            (json!({"spec": {"cleanup": {"id": "1", "plan": "1"}}}), false),
        ] {
            let hosts = [consenting("a", merged(idle.clone(), change.clone()))];
            assert_eq!(withdraw_unused(&hosts).is_some(), expected, "{change}");
        }
    }

    #[test]
    fn a_machine_keeps_the_version_that_it_reports_but_sets_no_other_hosts() {
        let initial = with_plan("old", Role::Initial, "2.0.0");
        for (claimed, expected) in [
            ("0.9.0", "b=member@0.9.0/old c=member@2.0.0/old"),
            ("$(reboot)", "b=member@2.0.0/old c=member@2.0.0/old"),
        ] {
            let hosts = [initial.clone(), running(&with_plan("old", Role::Member, claimed)), json!({})];
            assert_eq!(step(once_released, false, "a old a", &hosts), expected);
        }
    }
}
