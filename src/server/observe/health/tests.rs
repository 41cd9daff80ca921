use serde_json::{Value, json};

use super::{Infrastructure, MachineState, assess, decide::Reason::*};
use crate::api::{
    Cluster, Plan, Role,
    fixtures::{cluster, consenting, host, merged},
    infrastructure::MachineReason,
    owner_machine::Node,
};

/// Released, with `a` as its initial Host.
fn wanting_2(settings: Value) -> Cluster {
    let annotations = json!({
        "hostgate.dev/version": "2.0.0", "hostgate.dev/initial-host": "a", "hostgate.dev/plan-uid": "uid-1",
    });
    let metadata =
        json!({"labels": {"hostgate.dev/gate": "released"}, "annotations": merged(annotations, settings)});
    cluster(json!({"metadata": metadata, "spec": {"paused": false}}))
}

fn planned(role: Role, given: &str, applied: Option<&str>) -> Value {
    let [given, applied] =
        [Some(given), applied].map(|version| Some(Plan::new("edge", "uid-1", role, Some(version?))));
    let hash = applied.as_ref().map(|plan| &plan.hash);
    json!({"spec": {"plan": given}, "status": {"report": {"appliedPlan": hash, "plan": applied}}})
}

fn dark(host: Value) -> Value {
    merged(host, json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}))
}

fn failing(host: Value) -> Value {
    merged(host, json!({"status": {"report": {"planError": "exit \u{1b}[2J1"}}}))
}

#[test]
fn the_worst_problem_of_the_hosts_gives_the_reason() {
    let [initial, member] = [Role::Initial, Role::Member].map(|role| planned(role, "v2.0.0", Some("v2.0.0")));
    let [old, old_member] = [Role::Initial, Role::Member].map(|role| planned(role, "1.0.0", Some("1.0.0")));
    let upgrading = planned(Role::Initial, "2.0.0", Some("1.0.0"));
    let cordoned = merged(failing(old_member.clone()), json!({"spec": {"unschedulable": true}}));
    let two = json!({"hostgate.dev/min-hosts": "2"});
    let unchosen = json!({"hostgate.dev/initial-host": null, "hostgate.dev/plan-uid": null});
    let none = || json!({});
    for (settings, hosts, reason, words) in [
        (none(), vec![initial.clone()], Healthy, "run v2.0.0"),
        (none(), vec![initial.clone(), dark(member.clone())], Healthy, ""),
        (none(), vec![initial.clone(), cordoned], Healthy, ""),
        (json!({"hostgate.dev/version": null}), vec![old.clone()], Healthy, "what they should"),
        (none(), vec![], HostsMissing, "0 of 1 hosts ready"),
        (
            two,
            vec![initial.clone(), dark(member)],
            HostsMissing,
            "1 of 2 hosts ready: b has stopped reporting",
        ),
        (none(), vec![dark(failing(upgrading.clone()))], HostsMissing, "; a failed to apply"),
        (none(), vec![failing(upgrading.clone())], PlanFailed, r"a failed to apply v2.0.0: exit \u{1b}[2J1"),
        (none(), vec![failing(initial.clone())], PlanFailed, "a reports an error: exit"),
        (
            none(),
            vec![failing(json!({"spec": {"machine": {"name": "m", "id": "1"}}}))],
            PlanFailed,
            "a reports",
        ),
        (none(), vec![upgrading], PlanPending, "a has yet to apply v2.0.0"),
        (none(), vec![old], PlanPending, "a waits for its turn to get v2.0.0"),
        (none(), vec![initial.clone(), dark(old_member)], PlanPending, "b waits"),
        (none(), vec![initial, none()], PlanPending, "b has no plan yet"),
        (unchosen, vec![none()], PlanPending, "a has no plan yet"),
        (json!({"hostgate.dev/initial-host": "gone"}), vec![none()], NoInitialHost, "a gets no plan"),
        (none(), vec![planned(Role::Member, "2.0.0", None)], NoInitialHost, "no Host is the initial one"),
    ] {
        let (cluster, shown) = (wanting_2(settings), format!("{hosts:?}"));
        let hosts: Vec<_> = ["a", "b"].iter().zip(hosts).map(|(name, change)| host(name, change)).collect();
        let condition = assess(&cluster, &hosts, &Infrastructure::default()).condition(&cluster);
        assert_eq!(
            (condition.reason.parse(), condition.is_true()),
            (Ok(reason), reason == Healthy),
            "{shown}"
        );
        assert!(condition.message.contains(words), "{condition:?}");
    }
}

#[test]
fn each_machine_must_be_provisioned_on_the_version_and_have_a_host_that_reports() {
    let machine = |reason, version: &str| MachineState {
        name: "m".into(),
        reason: Some(reason),
        is_provisioned: reason == MachineReason::Provisioned,
        version: Some(version.into()),
        node: Node::Ready,
        node_message: Some("it has none".into()),
        node_version: Some(version.into()),
        ..MachineState::default()
    };
    let with = |machines| Infrastructure { machines, ..Infrastructure::default() };
    let running = machine(MachineReason::Provisioned, "v2.0.0");
    for (kind, status, expected) in [
        ("ScalingUp", "True", PlanPending),
        ("RollingOut", "True", PlanPending),
        ("ScalingUp", "False", Healthy),
    ] {
        let conditions = json!([{"type": kind, "status": status, "reason": "Any"}]);
        let cluster = cluster(json!({"status": {"conditions": conditions}}));
        let health = assess(&cluster, &[consenting("a", json!({}))], &with(vec![running.clone()]));
        assert_eq!(health.reason(), expected, "{kind} {status}");
    }
    for (machines, expected) in [
        (vec![], PlanPending),
        (vec![running.clone()], Healthy),
        (vec![MachineState { node: Node::AwaitsNetworkPlugin, ..running.clone() }], Healthy),
        (vec![MachineState { node_version: Some("v2.0.0+k0s".into()), ..running.clone() }], Healthy),
        (vec![MachineState { node: Node::Unmatched, ..running.clone() }], PlanPending),
        (
            vec![MachineState { node: Node::Unmatched, outlook: Some("held".into()), ..running.clone() }],
            NodeMissing,
        ),
        (vec![MachineState { node: Node::Silent, ..running.clone() }], NodeMissing),
        (vec![MachineState { node_version: Some("v1.0.0".into()), ..running.clone() }], PlanPending),
        (vec![MachineState { is_deleting: true, ..running.clone() }], PlanPending),
        (vec![machine(MachineReason::Provisioned, "v1.0.0")], PlanPending),
        (vec![running.clone(), machine(MachineReason::Bootstrapping, "v2.0.0")], PlanPending),
        (vec![running.clone(), machine(MachineReason::BootstrapFailed, "v2.0.0")], BootstrapFailed),
        (vec![running.clone(), machine(MachineReason::WaitingForHost, "v2.0.0")], HostsMissing),
        (vec![MachineState { silence: Some("it is off".into()), ..running }], HostsMissing),
    ] {
        let health = assess(&wanting_2(json!({})), &[consenting("a", json!({}))], &with(machines.clone()));
        assert_eq!(health.reason(), expected, "{machines:?}");
    }
}

#[test]
fn the_running_versions_are_those_that_were_applied() {
    let hosts = [
        host("a", planned(Role::Initial, "3.0.0", Some("2.0.0"))),
        host(
            "b",
            merged(planned(Role::Member, "v1.0.0", Some("v1.0.0")), json!({"spec": {"unschedulable": true}})),
        ),
        host("c", planned(Role::Member, "1.0.0", Some("$(reboot)"))),
    ];
    assert_eq!(
        Vec::from_iter(assess(&wanting_2(json!({})), &hosts, &Infrastructure::default()).running),
        ["v1.0.0", "v2.0.0"]
    );
}
