//! Machines on boxes that reach only the gateway. Their agents report once an hour, so all that they learn is pushed.

use lab::{Lab, Management, Manager};
use serde_json::json;
use testbed::{Door, Relay, condition, free_port};

use super::{
    CONSENT, Fleet, Member,
    restores::{backup, pause},
};
use crate::lab;

const SECRETS: &str = "/api/v1/namespaces/hostgate-system/secrets";

fn managed(lab: &Lab) -> Management<'_> {
    Management::start(lab, Management::gates(Door::Gateway), &[Manager::Core])
}

fn quiet(mut member: Member<'_>) -> Member<'_> {
    member.flags = format!("--interval=1h {CONSENT}");
    member.restart();
    member
}

#[track_caller]
fn await_link(fleet: &Fleet<'_>, is_linked: bool) {
    fleet.site.admin.await_object(&fleet.site.host_path("box"), "has changed doors", |host| {
        (host["status"]["report"]["agent"]["isLinked"] == true) == is_linked
    });
}

#[track_caller]
fn assert_cleans_once_for_its_one_run(fleet: &Fleet<'_>, member: &Member<'_>) {
    assert_eq!((member.runs().concat(), member.wipes()), ("m".into(), 0));
    fleet.site.admin.delete(&fleet.path("Machine", "m")).ok();
    fleet.await_gone("Machine", "m");
    fleet.await_state("box", "Ready");
    assert_eq!((member.runs().concat(), member.wipes()), ("m".into(), 1));
    member.machine.sh("test ! -e /etc/given/key").ok();
}

#[test]
fn on_a_managed_cluster_a_linked_box_releases_its_cluster_runs_a_machine_and_cleans() {
    let lab = lab();
    let management = managed(&lab);
    let _server = management.hostgate.serve("");
    let fleet = Fleet::without_a_cluster(&lab, &management);
    fleet.add_cluster(json!({}), json!({"controlPlaneEndpoint": {"host": "127.0.0.1", "port": 1}}));
    fleet.add_machine("m", json!({}));
    assert_eq!(fleet.site.await_cluster("edge", "WaitingForNodes", "")["spec"]["paused"], true);

    let member = quiet(fleet.boot_without_agent("box", "--cluster=edge", ""));
    let api_server = format!("bash -c 'exec 3</dev/tcp/{}/{}'", lab.gateway, management.hostgate.plane.port);
    member.machine.sh(&api_server).ends(1, "Connection refused");
    fleet.site.await_cluster("edge", "HostsReported", "");
    fleet.await_machine("m", "Provisioned", "");
    await_link(&fleet, true);
    assert_cleans_once_for_its_one_run(&fleet, &member);
}

#[test]
fn a_box_with_a_running_machine_moves_to_the_gateway_and_back() {
    let lab = lab();
    let management =
        Management::start(&lab, "SecureAccess=true,Provider=true,Gateway=true", &[Manager::Core]);
    let (hostgate, _server) = (&management.hostgate, management.hostgate.serve(""));
    let fleet = Fleet::new(&lab, &management);
    let member = fleet.boot("box", "--direct --cluster=edge", CONSENT);
    fleet.add_machine("m", json!({}));
    fleet.await_machine("m", "Provisioned", "");
    let recording = fleet.site.admin.record(&[&fleet.all("HostgateMachine")]);
    for (door, port) in [("gateway", hostgate.gateway_port), ("direct", hostgate.plane.port)] {
        fleet.site.cli(&format!("host handover --all --{door} --server={}", management.door_to(port))).ok();
        await_link(&fleet, door == "gateway");
    }
    assert!(
        recording.history().iter().all(|machine| condition(machine, "HostReporting")["status"] == "True")
    );
    assert_cleans_once_for_its_one_run(&fleet, &member);
}

#[test]
fn a_restore_into_another_cluster_keeps_a_linked_box_and_its_machine() {
    let lab = lab();
    let (old, new) = (managed(&lab), managed(&lab));
    let (old_server, _new_server) = (old.hostgate.serve(""), new.hostgate.serve(""));
    let fleet = Fleet::new(&lab, &old);
    let restored = Fleet { lab: &lab, management: &new, site: new.hostgate.site_named(&fleet.site.name) };
    let address = Relay::start(free_port(), &[old.hostgate.gateway_port]);
    let mut member = fleet.boot_without_agent("box", "", "");
    member.kubeconfig = old.bootstrap_kubeconfig_via(&fleet.site.token("--cluster=edge"), address.port);
    let member = quiet(member);
    fleet.add_machine("m", json!({}));
    fleet.await_machine("m", "Provisioned", "");
    pause(&fleet, "m");

    let (from, to) = (fleet.site.admin, restored.site.admin);
    let ca = format!("{SECRETS}/hostgate-ca");
    to.call("PUT", &ca, &backup(from.get(&ca))).ok();
    to.create("/api/v1/namespaces", &json!({"metadata": {"name": fleet.site.name}})).ok();
    to.create(&restored.site.hosts(), &backup(fleet.site.host("box"))).ok();
    restored.add_data("m", json!({"value": super::data_of("m")}));
    for (kind, name) in
        [("Cluster", "edge"), ("HostgateCluster", "edge"), ("Machine", "m"), ("HostgateMachine", "m")]
    {
        restored.create(kind, backup(from.get(&fleet.path(kind, name))));
    }
    address.route_to(&[new.hostgate.gateway_port]);
    drop(old_server);

    await_link(&restored, true);
    restored.set_paused(false);
    restored.await_machine("m", "Provisioned", "");
    let owner = to.get(&restored.path("Machine", "m"))["metadata"]["uid"].take();
    to.await_object(&restored.path("HostgateMachine", "m"), "has its Host and its new owner", |machine| {
        condition(machine, "HostReporting")["status"] == "True"
            && machine["spec"]["claim"]["machineUID"] == owner
    });
    assert_cleans_once_for_its_one_run(&restored, &member);
}
