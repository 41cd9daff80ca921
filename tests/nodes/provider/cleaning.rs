//! The orders that wipe a box, and what follows them.

use lab::PATIENCE;
use serde_json::{Value, json};
use testbed::{Relay, condition, free_port, text, until, within};

use super::{CONSENT, Fleet, Member, management};
use crate::lab;

#[test]
fn a_deleted_machine_cleans_its_box_with_retries_and_only_then_does_the_next_get_it() {
    let fleet = super::shared();
    let (site, member) = (&fleet.site, fleet.boot("box", "", CONSENT));
    fleet.add_machine("first", json!({"hostSelector": {}}));
    fleet.await_machine("first", "Provisioned", "");
    site.cli("host clean box").ends(1, "runs the Machine first");
    fleet.add_machine("second", json!({"hostSelector": {}}));
    fleet.await_machine("second", "WaitingForHost", "box has the Machine first");

    // Stands for the deletion of the Node, which comes after the HostgateMachine's.
    let first = fleet.path("Machine", "first");
    let finalizers =
        |list: &[&str]| drop(site.admin.patch(&first, json!({"metadata": {"finalizers": list}})).ok());
    finalizers(&["machine.cluster.x-k8s.io", "example.com/node"]);
    member.machine.write("/opt/stuck", "");
    site.admin.delete(&first).ok();
    fleet.await_machine("first", "CleaningUp", "cleaning has failed on the Host box");
    member.machine.sh("rm /opt/stuck").ok();
    fleet.await_gone("HostgateMachine", "first");
    assert!(text(&fleet.await_state("box", "Dirty")["dirty"]).contains("waits for its old Machine"));
    member.machine.sh("test ! -e /etc/given/key; test ! -e /run/cluster-api/bootstrap-success.complete").ok();
    fleet.await_machine("second", "WaitingForHost", "box is dirty");

    finalizers(&[]);
    fleet.await_machine("second", "Provisioned", "");
    site.admin.delete(&fleet.path("Machine", "second")).ok();
    site.admin.await_object(&site.host_path("box"), "is back in the pool", |host| {
        host["spec"]["clusterName"].is_null()
    });
    assert_eq!((member.runs().join(" "), member.wipes()), ("first second".into(), 2));
}

#[test]
fn a_silent_box_does_not_hold_up_a_deletion_and_cleans_when_it_returns() {
    let lab = lab();
    let management = management(&lab);
    let _server = management.hostgate.serve("--host-timeout=10s");
    let fleet = Fleet::new(&lab, &management);
    let mut member = fleet.boot("box", "--cluster=edge", CONSENT);
    fleet.add_machine("first", json!({}));
    fleet.await_machine("first", "Provisioned", "");
    member.agent = None;
    let silent = fleet.await_condition("first", "HostReporting", "ReportTimedOut", "");
    assert_eq!(testbed::condition(&silent, "Ready")["reason"], "Provisioned");
    fleet.site.admin.delete(&fleet.path("Machine", "first")).ok();
    fleet.await_gone("Machine", "first");
    fleet.add_machine("second", json!({}));
    fleet.await_machine("second", "WaitingForHost", "box is dirty");
    assert_eq!(member.wipes(), 0);

    member.restart();
    fleet.await_machine("second", "Provisioned", "");
    assert_eq!((member.runs().join(" "), member.wipes()), ("first second".into(), 1));
}

#[test]
fn a_deleted_namespace_cleans_the_boxes_that_are_on_line_and_is_not_held_by_one_that_is_off() {
    let lab = lab();
    let management = management(&lab);
    let _server = management.hostgate.serve("--host-timeout=10s");
    let fleet = Fleet::new(&lab, &management);
    let mut boxes = ["a", "b", "off"].map(|name| {
        fleet.add_machine(name, json!({"hostName": name}));
        fleet.boot(name, "--cluster=edge", CONSENT)
    });
    boxes.iter().for_each(|member| drop(fleet.await_machine(&member.machine.name, "Provisioned", "")));
    boxes[2].agent = None;
    let namespace = format!("/api/v1/namespaces/{}", fleet.site.name);
    fleet.site.admin.delete(&namespace).ok();
    within(PATIENCE, "the namespace is gone", || {
        (fleet.site.admin.read(&namespace).code == 404).then_some(())
    });
    assert_eq!(boxes.each_ref().map(Member::wipes), [1, 1, 0]);
    boxes[0].machine.sh("test ! -e /etc/given/key").ok();
}

#[test]
fn an_order_to_replace_a_machine_that_is_held_is_called_off() {
    let fleet = super::shared();
    fleet.add_machine("m", json!({}));
    fleet.await_machine("m", "WaitingForHost", "");
    let (admin, path) = (fleet.site.admin, fleet.path("Machine", "m"));
    // As a health check left it, while the Machine's owner could not act.
    let order = json!({
        "type": "OwnerRemediated", "status": "False", "reason": "WaitingForRemediation", "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    });
    admin.patch(&format!("{path}/status"), json!({"status": {"conditions": [order]}})).ok();
    admin.await_object(&path, "has no such order", |machine| condition(machine, "OwnerRemediated").is_null());
}

#[test]
fn a_host_with_a_plan_cleans_only_with_a_command_for_it_and_is_then_unbound() {
    let fleet = super::shared();
    let site = &fleet.site;
    let mut member = fleet.boot("box", "--cluster=edge", "--provisioner=/usr/bin/true");
    let path = site.host_path("box");
    site.admin.await_object(&path, "has applied", |host| host["status"]["report"]["appliedPlan"].is_string());
    site.cli("host clean box").ends(1, "start the agent with --cleanup");
    member.flags += " --cleanup=/opt/wipe";
    member.restart();
    until("the order is taken", || site.cli("host clean box").code == Some(0));
    let host = site.admin.await_object(&path, "is unbound", |host| host["spec"]["clusterName"].is_null());
    let left = [&host["spec"]["plan"], &host["spec"]["cleanup"], &host["status"]["report"]["appliedPlan"]];
    assert_eq!((left, member.wipes()), ([&Value::Null; 3], 1));
    assert!(site.cli("host clean box").ok().contains("nothing to clean"));
}

#[test]
fn a_box_runs_once_and_ends_clean_whichever_packet_its_agent_and_write_its_server_is_killed_at() {
    let lab = lab();
    let management = management(&lab);
    let hostgate = &management.hostgate;
    hostgate.hold_the_lease();
    let (_webhooks, controllers) = (hostgate.serve(""), hostgate.replica("--leader-elect=false"));
    let (fleet, link) = (Fleet::new(&lab, &management), Relay::start(free_port(), &[hostgate.plane.port]));
    let mut member = fleet.boot_without_agent("box", "", CONSENT);
    member.kubeconfig = management.bootstrap_kubeconfig_via(&fleet.site.token("--cluster=edge"), link.port);
    member.restart();
    fleet.site.await_host("box", "Reporting");
    let kill_until = |member: &mut Member<'_>, is_done: &dyn Fn() -> bool| {
        let mut packets = 0;
        while !is_done() {
            member.agent = None;
            link.die_after(Some(packets));
            member.restart();
            until("the link dies, or it is done", || link.has_died() || is_done());
            packets += 1;
        }
        link.die_after(None);
        member.restart();
        assert!(packets > 4, "it took only {packets} packets");
    };
    let is_free = || fleet.site.host("box")["spec"]["machine"].is_null();

    member.agent = None;
    fleet.add_machine("first", json!({}));
    kill_until(&mut member, &|| {
        let ready = condition(&fleet.site.admin.get(&fleet.path("HostgateMachine", "first")), "Ready");
        ready["reason"] == "Provisioned"
            || ready["message"].as_str().is_some_and(|it| it.contains("cut short"))
    });
    member.agent = None;
    fleet.site.admin.delete(&fleet.path("Machine", "first")).ok();
    kill_until(&mut member, &is_free);
    member.machine.sh("test ! -e /etc/given").ok();

    fleet.add_machine("second", json!({}));
    fleet.await_machine("second", "Provisioned", "");
    let wipes = member.wipes();
    drop(controllers);
    fleet.site.admin.delete(&fleet.path("Machine", "second")).ok();
    while !is_free() {
        let replica = hostgate.doomed_replica(1);
        until("it writes", || replica.has_tripped() || is_free());
    }
    member.machine.sh("test ! -e /etc/given").ok();
    assert!(["first second", "second"].contains(&member.runs().join(" ").as_str()), "{:?}", member.runs());
    assert_eq!(member.wipes(), wipes + 1);
}
