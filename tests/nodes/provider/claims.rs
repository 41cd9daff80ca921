//! Which Host a Machine gets, also under races and crashes.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use testbed::{condition, text, until};

use super::{CONSENT, Fleet, data_of, management};
use crate::lab;

#[test]
fn with_two_replicas_and_agents_killed_between_any_two_writes_twenty_machines_and_twelve_hosts_give_twelve_pairs()
 {
    let lab = lab();
    let management = management(&lab);
    let hostgate = &management.hostgate;
    hostgate.hold_the_lease();
    let (_webhooks, controllers) = (hostgate.serve(""), hostgate.replica("--leader-elect=false"));
    let fleet = Fleet::new(&lab, &management);
    let mut boxes: Vec<_> = (0..12)
        .map(|n| fleet.boot(&format!("box-{n}"), if n < 4 { "--cluster=edge" } else { "" }, CONSENT))
        .collect();
    boxes.iter().for_each(|member| drop(fleet.site.await_host(&member.machine.name, "Reporting")));
    drop(controllers);
    let recording = fleet.site.admin.record(&[&fleet.site.hosts(), &fleet.all("HostgateMachine")]);
    (0..20).for_each(|n| fleet.add_machine(&format!("m-{n}"), json!({"hostSelector": {}})));

    let machines = || fleet.site.admin.list(&fleet.all("HostgateMachine"));
    let count = |reasons: &[&str]| {
        machines()
            .iter()
            .filter(|it| reasons.iter().any(|reason| condition(it, "Ready")["reason"] == *reason))
            .count()
    };
    let held = || {
        fleet
            .site
            .admin
            .list(&fleet.site.hosts())
            .iter()
            .filter(|it| it["spec"]["machine"]["disk"].is_string())
            .count()
    };
    let is_done = || {
        count(&["Provisioned", "BootstrapFailed"]) == 12 && count(&["WaitingForHost"]) == 8 && held() == 12
    };
    let (mut rounds, mut kills) = (0, [0; 12]);
    while !is_done() {
        let replicas = [(); 2].map(|()| hostgate.doomed_replica(1));
        until("a replica writes", || replicas.iter().any(|replica| replica.has_tripped()) || is_done());
        let writes: Vec<String> = replicas.iter().flat_map(|replica| replica.writes()).collect();
        drop(replicas);
        for (member, kills) in boxes.iter_mut().zip(&mut kills) {
            let is_written =
                writes.iter().any(|write| write.split('/').any(|part| part == member.machine.name));
            // Each start makes a new key, so an agent that is always killed would never get its data.
            if is_written && *kills < 5 {
                *kills += 1;
                member.restart();
            }
        }
        rounds += 1;
        assert!(rounds < 1000, "no progress: {writes:?}");
    }

    let (mut on_hosts, mut on_machines) = (BTreeMap::new(), BTreeMap::new());
    for object in recording.history() {
        let (name, spec) = (text(&object["metadata"]["name"]), &object["spec"]);
        if spec["claim"].is_object() {
            let claim = (text(&spec["hostName"]), text(&spec["claim"]["id"]));
            assert_eq!(
                on_machines.entry(name.clone()).or_insert(claim.clone()),
                &claim,
                "{name} chose again"
            );
        }
        if spec["machine"]["disk"].is_string() {
            let machine = text(&spec["machine"]["name"]);
            assert_eq!(
                on_hosts.entry(name.clone()).or_insert(machine.clone()),
                &machine,
                "{name} has a second"
            );
        }
        if object["status"]["bootstrap"].is_object() {
            let agreed = (name.clone(), text(&object["status"]["bootstrap"]["id"]));
            assert_eq!(on_machines.get(&on_hosts[&name]), Some(&agreed), "sealed before both records agreed");
        }
    }
    assert_eq!((on_hosts.values().collect::<BTreeSet<_>>().len(), on_machines.len()), (12, 12));
    for member in &boxes {
        let name = &on_hosts[&member.machine.name];
        let ready = condition(&fleet.site.admin.get(&fleet.path("HostgateMachine", name)), "Ready");
        let was_cut_short = text(&ready["message"]).contains("cut short");
        assert!(ready["reason"] == "Provisioned" || was_cut_short, "{ready}");
        assert!(
            member.runs() == [name.clone()] || (was_cut_short && member.runs().is_empty()),
            "{:?}",
            member.runs()
        );
    }
    assert!(count(&["Provisioned"]) > 0 && kills.iter().all(|kills| *kills > 0), "{kills:?}");
}

#[test]
fn a_machine_says_what_it_waits_for_and_takes_only_what_it_may() {
    let fleet = super::shared_without_a_cluster();
    let site = &fleet.site;
    let boxes = [
        fleet.boot("a-plain", "--cluster=edge", ""),
        fleet.boot("b-first", "--cluster=edge", CONSENT),
        fleet.boot("c-spare", "", CONSENT),
        fleet.boot("d-foreign", "--cluster=other", CONSENT),
    ];
    boxes.iter().for_each(|member| drop(site.await_host(&member.machine.name, "Reporting")));
    fleet.add_cluster(json!({"annotations": {"hostgate.dev/min-hosts": "2"}}), json!({}));
    let cluster = site.admin.await_object(&site.cluster_path("edge"), "has an endpoint", |cluster| {
        cluster["spec"]["controlPlaneEndpoint"]["host"].is_string()
    });
    let endpoint = json!({"host": boxes[1].machine.address.to_string(), "port": 6443});
    assert_eq!(
        (&cluster["spec"]["controlPlaneEndpoint"], &site.host("b-first")["spec"]["plan"]),
        (&endpoint, &Value::Null)
    );

    fleet.add_machine("worker", json!({}));
    fleet.await_machine("worker", "WaitingForHost", "a-plain has a plan; b-first is the endpoint");
    fleet.add_machine("named", json!({"hostName": "d-foreign", "hostSelector": {}}));
    fleet.await_machine("named", "WaitingForHost", "d-foreign belongs to the Cluster other");

    let control_plane = json!({"cluster.x-k8s.io/control-plane": ""});
    fleet.add_bare_machine("first", json!({"hostSelector": {}}), control_plane.clone());
    fleet.await_machine("first", "WaitingForBootstrapData", "the Secret first is missing");
    fleet.add_data("first", json!({"value": data_of("first")}));
    let first = fleet.await_machine("first", "Provisioned", "");
    let provider_id = format!("hostgate://{}/b-first", site.name);
    assert!(boxes[1].machine.read("/etc/given/key").ends_with(&provider_id));
    assert_eq!(first["status"]["addresses"][1]["address"], endpoint["host"]);
    site.admin.await_object(&fleet.path("Machine", "first"), "has its id", |it| {
        it["spec"]["providerID"] == provider_id
    });
    site.admin
        .patch(&fleet.path("HostgateMachine", "first"), json!({"spec": {"hostName": "c-spare"}}))
        .refused(422, "cannot change");
    site.admin
        .patch(&site.host_path("b-first"), json!({"spec": {"clusterName": "other"}}))
        .refused(422, "has a Machine");
    site.cli("host unbind b-first").ends(1, "has the Machine first");

    fleet.add_bare_machine("second", json!({"hostSelector": {}}), control_plane);
    fleet.await_machine("second", "WaitingForHost", "a control-plane Machine can go only there");
    let screen = site.cli("status edge").ok();
    let lines: Vec<String> =
        screen.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for start in ["first b-first Provisioned", "named d-foreign WaitingForHost - d-foreign belongs"] {
        assert!(lines.iter().any(|line| line.starts_with(start)), "{start}:\n{screen}");
    }

    let recording = site.admin.record(&[&site.hosts()]);
    let pause = |value: Value| json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": value}}});
    let worker = fleet.path("HostgateMachine", "worker");
    site.admin.patch(&worker, testbed::merged(pause(json!("")), json!({"spec": {"hostSelector": {}}}))).ok();
    fleet.await_condition("worker", "Paused", "Paused", "");
    fleet.set_paused(true);
    fleet.await_condition("first", "Paused", "Paused", "");
    site.admin.patch(&worker, pause(Value::Null)).ok();
    fleet.await_reports("c-spare");
    assert!(recording.history().iter().all(|host| host["spec"]["machine"]["name"] != "worker"));
    fleet.set_paused(false);
    fleet.await_machine("worker", "Provisioned", "");
    assert_eq!(boxes.each_ref().map(|member| member.runs().concat()), ["", "first", "worker", ""]);
}

#[test]
fn data_that_cannot_be_delivered_ties_up_no_host_and_a_host_that_failed_goes_last() {
    let fleet = super::shared();
    let boxes = ["a", "b"].map(|name| fleet.boot(name, "--cluster=edge", CONSENT));
    boxes.iter().for_each(|member| drop(fleet.site.await_host(&member.machine.name, "Reporting")));
    let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(500_000).collect();
    for (name, fields, words) in [
        ("ignition", json!({"value": "{}", "format": "ignition"}), "only cloud-config"),
        ("large", json!({"value": noise}), "256 KiB"),
    ] {
        fleet.add_data(name, fields);
        fleet.add_bare_machine(name, json!({}), json!({}));
        assert_eq!(fleet.await_machine(name, "BootstrapFailed", words)["spec"]["hostName"], Value::Null);
    }

    fleet.add_data("failing", json!({"value": "#cloud-config\nruncmd: ['exit 7']"}));
    fleet.add_bare_machine("failing", json!({}), json!({}));
    assert_eq!(fleet.await_machine("failing", "BootstrapFailed", "7")["spec"]["hostName"], "a");
    assert!(fleet.site.events("failing").contains(&"ProviderIDMissing".into()));
    fleet.site.admin.delete(&fleet.path("Machine", "failing")).ok();
    fleet
        .site
        .admin
        .await_object(&fleet.site.host_path("a"), "is free", |host| host["spec"]["machine"].is_null());
    fleet.add_machine("next", json!({}));
    assert_eq!(fleet.await_machine("next", "Provisioned", "")["spec"]["hostName"], "b");
    assert!(!fleet.site.events("next").contains(&"ProviderIDMissing".into()));
}

#[test]
fn a_box_that_consents_late_gets_its_machine_unless_it_has_run_or_adopted_a_plan() {
    let fleet = super::shared();
    let mut boxes = [("adopted", "--adopt"), ("provisioned", "--provisioner=/usr/bin/true"), ("unaware", "")]
        .map(|(name, flags)| fleet.boot(name, "--cluster=edge", flags));
    for member in &mut boxes {
        let path = fleet.site.host_path(&member.machine.name);
        fleet.site.admin.await_object(&path, "has answered its plan", |it| {
            let report = &it["status"]["report"];
            let is_idle = member.machine.name == "unaware" && it["spec"]["plan"].is_object();
            is_idle || report["appliedPlan"].is_string()
        });
        member.flags = format!("--interval=500ms {CONSENT}");
        member.restart();
        fleet.await_reports(&member.machine.name);
    }
    fleet.add_machine("first", json!({}));
    assert_eq!(fleet.await_machine("first", "Provisioned", "")["spec"]["hostName"], "unaware");
    fleet.add_machine("second", json!({}));
    fleet.await_machine("second", "WaitingForHost", "adopted has a plan; provisioned has a plan");
}

#[test]
fn a_bootstrap_and_a_provisioner_outlive_a_restart_of_the_agents_unit() {
    let fleet = super::shared();
    let restart = "echo begun >>/var/lib/runs; cat /proc/self/cgroup >/run/unit; systemctl restart hostgate-agent; \
                   sleep 3; echo went on >&2; echo ended >>/var/lib/runs";
    let [machine, planned] = ["machine", "planned"].map(|name| fleet.lab.boot(name, lab::Boot::Systemd));
    machine.enable_agent(&fleet.kubeconfig("--cluster=edge"), "--run-bootstrap --interval=500ms");
    fleet.site.await_host("machine", "Reporting");
    let succeed = "mkdir -p /run/cluster-api; touch /run/cluster-api/bootstrap-success.complete";
    fleet.add_data("only", json!({"value": format!("#cloud-config\nruncmd: ['{restart}', '{succeed}']")}));
    fleet.add_bare_machine("only", json!({}), json!({}));
    fleet.await_machine("only", "Provisioned", "");

    // Its exit status is lost with the agent, so it is run again once it has ended.
    planned.write(
        "/opt/provision",
        &format!("#!/bin/sh\n! grep -qs ended /var/lib/runs || exit 0\n{restart}\n"),
    );
    planned.sh("chmod +x /opt/provision").ok();
    planned
        .enable_agent(&fleet.kubeconfig("--cluster=edge"), "--provisioner=/opt/provision --interval=500ms");
    fleet.site.admin.await_object(&fleet.site.host_path("planned"), "has applied", |host| {
        host["status"]["report"]["appliedPlan"].is_string()
    });
    for host in [&machine, &planned] {
        assert_eq!(host.read("/var/lib/runs"), "begun\nended\n");
        assert!(host.read("/run/unit").contains("hostgate-job-"), "{}", host.read("/run/unit"));
    }
}
