//! Takes a new version through a released Cluster's Hosts: one at a time, the initial one first, then by name.
//!
//! The order does not depend on who is reporting, so two replicas always pick the same Host.

use std::sync::Arc;

use crate::api::{Cluster, Plan, host::Host};

#[derive(Debug, PartialEq)]
pub enum Progress<'a> {
    /// Every Host has a plan with the Cluster's version.
    Done,
    /// This Host is next, and gets this plan.
    Next(&'a Arc<Host>, Plan),
    /// This Host has yet to report its plan applied.
    WaitingFor(&'a Arc<Host>),
}

/// The Hosts that take part, in their order. Marking a member unschedulable lets the roll pass it by.
pub fn line(hosts: &[Arc<Host>]) -> Vec<(&Arc<Host>, &Plan)> {
    let takes_part = |host: &&Arc<Host>| {
        let is_leaving = host.is_revoked() || host.is_deleting() || host.spec.cleanup.is_some();
        !is_leaving && (host.is_initial() || !host.is_unschedulable())
    };
    let mut line: Vec<_> =
        hosts.iter().filter(takes_part).filter_map(|host| Some((host, host.plan()?))).collect();
    line.sort_by_key(|(host, _)| (!host.is_initial(), host.name()));
    line
}

pub fn progress<'a>(cluster: &Cluster, hosts: &'a [Arc<Host>]) -> Progress<'a> {
    let Some(version) = cluster.kubernetes_version() else { return Progress::Done };
    let has_version = |plan: &Plan| cluster.wants_version(plan.version.as_deref());
    let line = line(hosts);
    let Some((next, plan)) = line.iter().find(|(_, plan)| !has_version(plan)) else { return Progress::Done };
    // A failure on another version does not block: this version may be its fix, or the way back.
    let busy = line.iter().find(|(host, plan)| {
        !host.has_applied_its_plan() && (has_version(plan) || host.plan_error().is_none())
    });
    match busy {
        Some((host, _)) => Progress::WaitingFor(host),
        // The UID stays, so that after a restore an upgrade does not look like another cluster.
        None => Progress::Next(next, Plan::new(cluster.name(), &plan.cluster_uid, plan.role, Some(version))),
    }
}

/// The version in a Host's plan, unless that is only the machine's own word.
pub fn verified_version(host: &Host) -> Option<&str> {
    host.plan()?.version.as_deref().filter(|_| host.spec.unverified_version != Some(true))
}

/// During a roll a new Host starts on the old version, and takes its turn like the others.
pub fn version_for_newcomers<'a>(cluster: &'a Cluster, hosts: &'a [Arc<Host>]) -> Option<&'a str> {
    let mut versions = line(hosts).into_iter().filter_map(|(host, _)| verified_version(host));
    versions.rfind(|version| !cluster.wants_version(Some(version))).or(cluster.kubernetes_version())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::{
        Role,
        fixtures::{cluster, host, now},
    };

    /// The Hosts a, b and c, of which b is the initial one, each as "MAJOR STATE".
    fn roll_to_2(states: [&str; 3]) -> String {
        let hosts = [("a", Role::Member), ("b", Role::Initial), ("c", Role::Member)].into_iter().zip(states);
        let hosts: Vec<_> = hosts
            .map(|((name, role), state)| {
                let (major, state) = state.split_once(' ').unwrap();
                let plan = Plan::new("edge", "uid-1", role, Some(&format!("{major}.0.0")));
                let report = json!({
                    "appliedPlan": (state == "applied").then_some(&plan.hash),
                    "planError": (state == "failed").then_some("exit 1"),
                });
                host(
                    name,
                    json!({
                        "metadata": {"deletionTimestamp": (state == "deleted").then(now)},
                        "spec": {"plan": plan, "unschedulable": state == "cordoned"},
                        "status": {"report": report},
                    }),
                )
            })
            .collect();
        match progress(&cluster(json!({"spec": {"topology": {"version": "2.0.0"}}})), &hosts) {
            Progress::Done => "done".into(),
            Progress::Next(host, _) => format!("next {}", host.name()),
            Progress::WaitingFor(host) => format!("wait {}", host.name()),
        }
    }

    #[test]
    fn one_host_at_a_time_and_a_failure_stops_the_roll() {
        for (states, expected) in [
            (["1 applied", "1 applied", "1 applied"], "next b"),
            (["1 applied", "1 applied", "1 running"], "wait c"),
            (["1 applied", "2 running", "1 applied"], "wait b"),
            (["1 applied", "2 applied", "1 applied"], "next a"),
            (["2 failed", "2 applied", "1 applied"], "wait a"),
            (["2 cordoned", "2 applied", "1 applied"], "next c"),
            (["2 deleted", "2 applied", "1 applied"], "next c"),
            (["1 applied", "1 deleted", "1 applied"], "next a"),
            (["1 applied", "3 failed", "1 applied"], "next b"),
            (["2 applied", "2 applied", "2 running"], "done"),
            (["v2 applied", "v2 applied", "2 applied"], "done"),
        ] {
            assert_eq!(roll_to_2(states), expected, "{states:?}");
        }
    }
}
