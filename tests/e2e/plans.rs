//! Plans, and the provisioner that applies each once.

use serde_json::{Value, json};
use testbed::{Site, merged, text, until};

use crate::support::{
    first_revision, own,
    provisioner::{Provisioner, await_applied, await_reports},
    revision, site,
};

/// What a backup keeps of an object.
fn backup(object: &Value) -> Value {
    let assigned =
        json!({"uid": null, "resourceVersion": null, "creationTimestamp": null, "managedFields": null});
    merged(object.clone(), json!({"metadata": assigned, "status": null}))
}

fn version(site: &Site<'_>, host: &str) -> String {
    text(&site.host(host)["spec"]["plan"]["version"])
}

#[test]
fn the_provisioner_runs_once_across_restarts_edits_and_restores_in_either_order() {
    let hostgate = own();
    let mut server = hostgate.serve("--leader-elect=false");
    let site = hostgate.site();
    site.add_cluster("edge", &[("min-hosts", "2"), ("version", "v1.0.0"), ("initial-host", "a")]);
    let token = site.token("--cluster=edge --uses=2");
    let machines = ["a", "b"].map(|name| (name, Provisioner::new(&site)));
    let start = || {
        machines.each_ref().map(|(name, provisioner)| site.agent(name, &token, &provisioner.flags()).spawn())
    };
    let expect = |runs: [&[&str]; 2]| {
        site.admin.await_object(&site.cluster_path("edge"), "is released", |cluster| {
            testbed::condition(cluster, "HostsReady")["status"] == "True"
        });
        machines.iter().for_each(|(name, _)| await_reports(&site, name));
        assert_eq!(machines.each_ref().map(|(_, provisioner)| provisioner.runs()), runs);
    };
    let once: [&[&str]; 2] = [&["initial v1.0.0"], &["member v1.0.0"]];
    let mut agents = start();
    machines.iter().for_each(|(name, _)| drop(await_applied(&site, name, "v1.0.0")));
    expect(once);

    drop((agents, server));
    (server, agents) = (hostgate.serve("--leader-elect=false"), start());
    site.admin.patch(&site.cluster_path("edge"), json!({"spec": {"controlPlaneEndpoint": {"port": 1}}})).ok();
    site.admin.patch(&site.host_path("a"), json!({"metadata": {"labels": {"rack": "7"}}})).ok();
    expect(once);

    for order in [[0, 1, 2], [2, 1, 0]] {
        drop(agents);
        let places = [(site.clusters(), "edge"), (site.hosts(), "b"), (site.hosts(), "a")];
        let saved = places.each_ref().map(|(all, name)| backup(&site.admin.get(&format!("{all}/{name}"))));
        places.iter().for_each(|(all, name)| drop(site.admin.delete(&format!("{all}/{name}")).ok()));
        for index in order {
            site.admin.create(&places[index].0, &saved[index]).ok();
            if index == 0 {
                site.await_cluster("edge", "ReleasedManually", "");
            }
        }
        agents = start();
        expect(once);
    }

    // As it is when the backup was made between the plans and the release.
    let waiting = json!({"metadata": {"labels": {"hostgate.dev/gate": "waiting"}}, "spec": {"paused": true}});
    let saved = merged(backup(&site.cluster("edge")), waiting);
    site.admin.delete(&site.cluster_path("edge")).ok();
    site.admin.create(&site.clusters(), &saved).ok();
    site.await_cluster("edge", "HostsReported", "");
    site.annotate("edge", &[("version", "1.0.0")]);
    expect(once);

    // As after `clusterctl move`, which leaves the Hosts behind.
    drop(agents);
    site.admin.delete(&site.hosts()).ok();
    site.annotate("edge", &[("version", "v1.0.0")]);
    let token = site.token("--cluster=edge --uses=2");
    agents = [1, 0].map(|index| {
        let (name, provisioner) = &machines[index];
        let agent = site.agent(name, &token, &provisioner.flags()).spawn();
        await_applied(&site, name, "v1.0.0");
        agent
    });
    expect(once);

    site.annotate("edge", &[("version", "v2.0.0")]);
    await_applied(&site, "b", "v2.0.0");
    expect([&["initial v1.0.0", "initial v2.0.0"], &["member v1.0.0", "member v2.0.0"]]);
    drop((agents, server));
}

#[test]
fn an_adopted_master_is_not_provisioned_until_its_plan_changes() {
    let site = site();
    let (provisioner, token) = (Provisioner::new(&site), site.token("--cluster=edge"));
    let start = || site.agent("master", &token, &format!("{} --adopt", provisioner.flags())).spawn();
    site.bare_agent("master", &token, "--adopt --once").run().ok();
    site.add_cluster("edge", &[("version", "v1.0.0")]);
    let agent = site.agent("master", &token, &provisioner.flags()).spawn();
    await_applied(&site, "master", "v1.0.0");
    drop(agent);
    site.annotate("edge", &[("version", "v2.0.0")]);
    let _agent = start();
    await_applied(&site, "master", "v2.0.0");
    assert_eq!(provisioner.runs(), ["initial v2.0.0"]);
}

#[test]
fn a_version_rolls_one_host_at_a_time_and_a_failure_or_a_pause_stops_it() {
    let site = site();
    site.add_cluster("edge", &[("min-hosts", "3"), ("version", "v1.0.0"), ("initial-host", "c")]);
    let token = site.token("--cluster=edge --uses=3");
    let machines = ["a", "b", "c"].map(|name| (name, Provisioner::new(&site)));
    let _agents =
        machines.each_ref().map(|(name, provisioner)| site.agent(name, &token, &provisioner.flags()).spawn());
    machines.iter().for_each(|(name, _)| drop(await_applied(&site, name, "v1.0.0")));
    let recording = site.admin.record(&[&site.hosts()]);

    let pause =
        |paused: bool| site.admin.patch(&site.cluster_path("edge"), json!({"spec": {"paused": paused}})).ok();
    pause(true);
    site.annotate("edge", &[("version", "v2.0.0")]);
    await_reports(&site, "c");

    machines[0].1.set_broken(true);
    let unpaused = revision(&pause(false));
    assert!(first_revision(&recording, |host| host["spec"]["plan"]["version"] == "v2.0.0") > unpaused);
    until("the failure is retried", || machines[0].1.runs().len() >= 3);
    await_reports(&site, "a");
    assert_eq!(["a", "b", "c"].map(|name| version(&site, name)), ["v2.0.0", "v1.0.0", "v2.0.0"]);
    let status = site.cli("status edge").ok();
    assert!(
        status.contains(r"(exit status: 3): no space \u{1b}[2Jleft") && status.contains("stopped at a"),
        "{status}"
    );

    machines[0].1.set_broken(false);
    await_applied(&site, "b", "v2.0.0");
    let mut steps: Vec<String> = Vec::new();
    for host in recording.history().iter().filter(|host| host["spec"]["plan"]["version"] == "v2.0.0") {
        let is_applied = host["status"]["report"]["appliedPlan"] == host["spec"]["plan"]["hash"];
        let step = format!("{}{}", text(&host["metadata"]["name"]), if is_applied { " done" } else { "" });
        steps.extend((!steps.contains(&step)).then_some(step));
    }
    assert_eq!(steps[..5], ["c", "c done", "a", "a done", "b"]);
}

#[test]
fn a_provisioner_that_hangs_is_killed_while_the_host_goes_on_reporting() {
    let site = site();
    site.add_cluster("edge", &[("version", "v1.0.0")]);
    let (provisioner, token) = (
        Provisioner::running(&site, r#"echo $$ >> "${0%%;*}.pids"; exec sleep 120"#),
        site.token("--cluster=edge"),
    );
    let mut agent =
        site.agent("box", &token, &format!("{} --provisioner-timeout=2s", provisioner.flags())).spawn();
    until("the provisioner runs", || !provisioner.runs().is_empty());
    await_reports(&site, "box");
    until("the error shows", || site.cli("status edge").ok().contains("timed out after 2s"));
    agent.terminate();
    agent.finish().ok();
    for pid in site.sandbox.read("provision.pids").lines() {
        until("the provisioner is gone", || {
            !std::fs::read_to_string(format!("/proc/{pid}/cmdline"))
                .is_ok_and(|command| command.starts_with("sleep"))
        });
    }
}

#[test]
fn a_provisioner_that_outlives_a_killed_agent_is_not_run_beside_itself() {
    let site = site();
    site.add_cluster("edge", &[("version", "v1.0.0")]);
    let script = r#"for _ in $(seq 600); do [ -e "$0.broken" ] || exit 0; sleep 0.1; done"#;
    let (provisioner, token) = (Provisioner::running(&site, script), site.token("--cluster=edge"));
    provisioner.set_broken(true);
    let agent = site.agent("box", &token, &provisioner.flags()).spawn();
    until("the provisioner runs", || provisioner.runs().len() == 1);
    drop(agent);
    let agent = site.agent("box", &token, &provisioner.flags()).spawn();
    agent.says("an earlier run still holds");
    await_reports(&site, "box");
    assert_eq!(provisioner.runs().len(), 1);
    provisioner.set_broken(false);
    await_applied(&site, "box", "v1.0.0");
}

#[test]
fn a_later_host_gets_its_plan_and_the_initial_host_is_never_chosen_again() {
    let site = site();
    let topology = json!({"classRef": {"name": "small"}, "version": "v1.34.0"});
    site.try_cluster(
        "edge",
        merged(Site::annotated(&[("version", "v9.9.9")]), json!({"spec": {"topology": topology}})),
    )
    .ok();
    site.add_ready_host("first", json!({"spec": {"clusterName": "edge"}}));
    site.await_cluster("edge", "HostsReported", "");
    let _agent = site.agent("later", &site.token("--cluster=edge"), "--interval=200ms").spawn();
    assert_eq!(await_applied(&site, "later", "v1.34.0")["spec"]["plan"]["role"], "member");
    site.admin.delete(&site.host_path("first")).ok();
    site.add_ready_host("first", json!({"spec": {"clusterName": "edge"}}));
    site.admin.await_object(&site.host_path("first"), "is a member", |host| {
        host["spec"]["plan"]["role"] == "member"
    });
}

#[test]
fn resetting_the_initial_host_of_several_needs_a_role() {
    let site = site();
    site.add_cluster("edge", &[("min-hosts", "2"), ("version", "v1.0.0")]);
    let token = site.token("--cluster=edge --uses=2");
    let _ = ["a", "b"].map(|name| site.enrol(name, &token));
    site.await_cluster("edge", "HostsReported", "");
    site.cli("host reset a").ends(1, "--role");
    site.cli("host reset b --role=initial").ends(1, "there is only one");
    let (token, provisioner) =
        (site.token_in(&site.cli("host reset a --role=member").ok()), Provisioner::new(&site));
    site.agent("replacement", &token, &format!("{} --name=a --once", provisioner.flags())).run().ok();
    assert_eq!(provisioner.runs(), ["member v1.0.0"]);
}

#[test]
fn a_provisioner_is_told_of_its_host_and_cluster_and_none_of_that_starts_a_run() {
    let site = site();
    let network =
        json!({"pods": {"cidrBlocks": ["10.1.0.0/16"]}, "services": {"cidrBlocks": ["10.2.0.0/16"]}});
    let cluster = testbed::Site::annotated(&[("version", "v1.33.4")]);
    site.try_cluster("edge", testbed::merged(cluster, json!({"spec": {"clusterNetwork": network}}))).ok();
    let (provisioner, token) = (Provisioner::new(&site), site.token("--cluster=edge --label=rack=a"));
    let _agent = site.agent("box", &token, &provisioner.flags()).spawn();
    let host = await_applied(&site, "box", "v1.33.4");
    let told = json!({
        "host": "box", "labels": {"rack": "a"}, "controlPlaneEndpoint": {"host": "edge.test", "port": 6443},
        "podCIDRs": ["10.1.0.0/16"], "serviceCIDRs": ["10.2.0.0/16"],
        "initialAddress": host["status"]["report"]["agent"]["mainAddress"],
    });
    assert_eq!(provisioner.inputs(), [testbed::merged(host["spec"]["plan"].clone(), told)]);

    site.admin
        .patch(&site.cluster_path("edge"), json!({"spec": {"controlPlaneEndpoint": {"port": 443}}}))
        .ok();
    site.admin.await_object(&site.host_path("box"), "is told", |host| {
        host["spec"]["planContext"]["controlPlaneEndpoint"]["port"] == 443
    });
    await_reports(&site, "box");
    site.annotate("edge", &[("version", "v1.34.3")]);
    await_applied(&site, "box", "v1.34.3");
    let [_, upgrade] = &provisioner.inputs()[..] else { panic!("{:?}", provisioner.runs()) };
    assert_eq!(
        (&upgrade["previous"], &upgrade["controlPlaneEndpoint"]["port"]),
        (&host["spec"]["plan"], &json!(443))
    );
}
