//! The health of released Clusters: the condition, `status`, and the metrics.

use serde_json::{Value, json};
use testbed::{Installation, Process, condition, text, until};

use crate::support::{
    BINARY, column, count, first_revision, own,
    provisioner::{Provisioner, await_applied},
    revision, site, words,
};

#[test]
fn among_twenty_sites_exactly_those_in_trouble_are_listed_each_with_its_cause() {
    let hostgate = own();
    let (server, site) = (hostgate.serve("--host-timeout=10s"), hostgate.site());
    let (token, version) = (site.token("--uses=0 --existing-only"), ("version", "v1.33.0"));
    let start = |name: &str, flags: &str| {
        site.add_host(name, json!({"spec": {"clusterName": name}}));
        site.agent(name, &token, &format!("--interval=1s {flags}")).spawn()
    };
    let (good, broken) = (Provisioner::new(&site), Provisioner::new(&site));
    broken.set_broken(true);
    let running = |provisioner: &Provisioner<'_>| provisioner.flags().replace("--interval=200ms", "");

    site.add_cluster("dark", &[version]);
    let dark = start("dark", "");
    await_applied(&site, "dark", "v1.33.0");
    drop(dark);
    let healthy: Vec<String> = (1..=12).map(|number| format!("store-{number:02}")).collect();
    let mut agents: Vec<Process> = Vec::new();
    for name in healthy.iter().map(String::as_str).chain(["failed-install", "failed-upgrade", "stuck"]) {
        site.add_cluster(name, &[version]);
        agents.push(match name {
            "failed-install" => start(name, &running(&broken)),
            "failed-upgrade" => start(name, &running(&good)),
            _ => start(name, ""),
        });
    }
    site.add_cluster("headless", &[("initial-host", "never-came")]);
    agents.push(start("headless", ""));
    site.cli("release headless").ok();
    site.add_cluster("timed-out", &[("wait-timeout", "1s")]);
    site.add_cluster("waiting", &[]);
    site.try_cluster("unmanaged", json!({"spec": {"paused": true}})).ok();
    for name in ["failed-upgrade", "stuck"] {
        await_applied(&site, name, "v1.33.0");
    }
    good.set_broken(true);
    site.admin.patch(&site.cluster_path("stuck"), json!({"spec": {"paused": true}})).ok();
    for name in ["failed-upgrade", "stuck"] {
        site.annotate(name, &[("version", "v1.34.0")]);
    }

    let troubles = [
        ("dark", "HostsMissing", "0 of 1 hosts ready: dark has stopped reporting"),
        ("failed-install", "PlanFailed", "failed to apply v1.33.0"),
        ("failed-upgrade", "PlanFailed", "failed to apply v1.34.0"),
        ("headless", "NoInitialHost", "no cluster to join"),
        ("stuck", "PlanPending", "gets v1.34.0 once the Cluster is unpaused"),
        ("timed-out", "WaitTimedOut", "0 of 1 hosts ready"),
    ];
    for (name, reason, cause) in &troubles[..5] {
        site.await_health(name, reason, cause);
        until("the change is an Event", || site.events(name).contains(&(*reason).into()));
    }
    site.await_cluster("timed-out", "WaitTimedOut", "");
    site.kubectl(&format!("wait --for=condition=HostsHealthy --timeout=80s cluster {}", healthy.join(" ")))
        .run()
        .ok();
    site.kubectl("wait --for=condition=HostsHealthy --timeout=0 cluster dark")
        .run()
        .ends(1, "condition not met");

    let listed = words(&site.cli("status --unhealthy").ok());
    assert_eq!(listed.len(), 1 + troubles.len(), "{listed:#?}");
    for (line, (name, reason, cause)) in listed[1..].iter().zip(troubles) {
        assert!(line.starts_with(name) && line.contains(reason) && line.contains(cause), "{line}");
    }
    assert!(listed[3].contains("PlanFailed v1.33.0 v1.34.0"), "{}", listed[3]);
    let all = site.cli("status -o json").json();
    let judged =
        |healthy: Value| all.as_array().unwrap().iter().filter(|it| it["healthy"] == healthy).count();
    assert_eq!([true.into(), false.into(), Value::Null].map(judged), [12, 6, 2]);
    assert_eq!(all[0]["problems"], json!([{"reason": "HostsMissing", "message": troubles[0].2}]));

    for (series, expected) in [
        (r#"clusters_by_health{health="Healthy"}"#, 12),
        (r#"clusters_by_health{health="HostsMissing"}"#, 1),
        (r#"clusters_by_health{health="PlanFailed"}"#, 2),
        (r#"clusters_by_health{health="WaitTimedOut"}"#, 1),
        (r#"hosts_by_state{state="NotReady"}"#, 1),
        (r#"hosts_by_version{version="v1.33.0"}"#, 15),
        (r#"hosts_by_version{version="none"}"#, 2),
    ] {
        server.await_metric(series, expected);
    }

    agents.push(site.agent("dark", &token, "--interval=1s").spawn());
    site.await_health("dark", "Healthy", "run v1.33.0");
}

#[test]
fn a_wait_never_passes_on_the_state_from_before_a_version_change() {
    let hostgate = own();
    let (server, site) = (hostgate.serve(""), hostgate.site());
    let topology =
        |version: &str| json!({"spec": {"topology": {"classRef": {"name": "small"}, "version": version}}});
    site.try_cluster("edge", topology("v1.33.0")).ok();
    site.cli("status edge --wait=1s").ends(1, "is not healthy after 1s");
    let provisioner = Provisioner::new(&site);
    let _agent = site.agent("box", &site.token("--cluster=edge"), &provisioner.flags()).spawn();
    assert!(site.cli("status edge --wait=80s").ok().contains("running v1.33.0, wants v1.33.0"));
    site.await_health("edge", "Healthy", "");

    // With hostgate down, the condition and the plan stay as they were.
    drop(server);
    provisioner.set_broken(true);
    let changed = site.admin.patch(&site.cluster_path("edge"), topology("v1.34.0")).ok();
    assert_eq!(condition(&changed, "HostsHealthy")["status"], "True");
    site.cli("status edge --wait=1s").ends(1, "PlanPending: box waits for its turn to get v1.34.0");
    site.kubectl("wait --for=condition=HostsHealthy --timeout=0 cluster edge")
        .run()
        .ends(1, "condition not met");

    let _server = hostgate.serve("--leader-elect=false");
    let mut waiter = hostgate.cli(&format!("status edge --wait=80s -o json -n {}", site.name)).spawn();
    waiter.says("PlanFailed: box failed to apply v1.34.0");
    provisioner.set_broken(false);
    assert_eq!(waiter.finish().json()["runningVersions"], json!(["v1.34.0"]));
    site.kubectl("wait --for=condition=HostsHealthy --timeout=80s cluster edge").run().ok();

    site.annotate("edge", &[("version", "v1.35.0")]);
    site.cli("status edge --wait=80s").ends(1, "\"v1.35.0\" has no effect");
}

#[test]
fn the_heartbeats_of_a_healthy_cluster_cost_no_write_and_no_event() {
    let site = site();
    site.add_cluster("edge", &[]);
    let token = site.token("--cluster=edge");
    let host = site.enrol("box", &token);
    site.await_cluster("edge", "HostsReported", "");
    site.enrol("box", &token);
    site.await_health("edge", "Healthy", "");
    site.await_host("box", "Reporting");
    until("all is announced", || {
        site.events("edge").contains(&"Healthy".into()) && site.events("box").len() == 3
    });
    let events = format!("/api/v1/namespaces/{}/events", site.name);
    let recording = site.admin.record(&[&site.hosts(), &site.clusters()]);
    let announced = site.admin.list(&events).len();
    for _ in 0..20 {
        // As today's agent sends it. Without its own part, a report would say that the host has lost its address.
        let time = jiff::Timestamp::now();
        site.report_as(&host, "box", json!({"time": time, "agent": {"time": time}})).ok();
    }
    // hostgate sees this after all the heartbeats.
    let cordoned = site.admin.patch(&site.host_path("box"), json!({"spec": {"unschedulable": true}})).ok();
    first_revision(&recording, |object| *object == cordoned);
    let noticed = first_revision(&recording, |object| condition(object, "HostsHealthy")["status"] == "False");
    let earlier = recording.history().into_iter().filter(|object| revision(object) < noticed);
    assert_eq!(Vec::from_iter(earlier.map(|object| text(&object["metadata"]["name"]))), ["box"; 21]);
    until("that is an Event", || count(&site.events("edge"), "HostsMissing") == 1);
    assert_eq!(site.admin.list(&events).len(), announced + 1);
}

#[test]
fn clusters_are_selected_by_label_and_a_deletion_shows() {
    let site = site();
    let metadata = json!({"labels": {"region": "north"}, "finalizers": ["example.com/keep"]});
    site.try_cluster("north", json!({ "metadata": metadata })).ok();
    site.add_cluster("south", &[]);
    assert_eq!(column(&site.cli("status -l region=north -o json").json(), "name"), ["north"]);
    site.cli("status -l region=(").ends(2, "must be a label selector");
    site.admin.delete(&site.cluster_path("north")).ok();
    assert!(words(&site.cli("status").ok())[1].starts_with("north Deleting"));
    site.cli("status north --wait=1h").ends(1, "it is being deleted");
}

#[test]
fn the_condition_quotes_the_newest_failure_of_a_provisioner() {
    let site = site();
    site.add_cluster("edge", &[]);
    let provisioner = Provisioner::running(
        &site,
        r#"[ -e "$0.broken" ] && echo no space >&2 || echo no route >&2; exit 3"#,
    );
    let _agent = site.agent("box", &site.token("--cluster=edge"), &provisioner.flags()).spawn();
    site.await_health("edge", "PlanFailed", "no route");
    // By now nothing else is left to wake the controller.
    until("it has failed again", || provisioner.inputs().len() > 2);
    provisioner.set_broken(true);
    site.await_health("edge", "PlanFailed", "no space");
}

#[test]
fn while_a_first_list_fails_no_cluster_changes_and_nothing_unknown_is_counted() {
    let hostgate = Installation::with_the_provider(BINARY);
    hostgate.hold_the_lease();
    let (_webhooks, site) = (hostgate.serve(""), hostgate.site());
    let first = hostgate.replica("--leader-elect=false");
    site.add_cluster("waiting", &[("min-hosts", "2")]);
    site.add_cluster("planned", &[]);
    for name in ["waiting", "planned"] {
        site.add_ready_host(name, json!({"spec": {"clusterName": name}}));
        site.await_host(name, "Reporting");
    }
    site.add_provisioned_cluster("machines");
    site.add_machine("node", "machines", json!({}));
    let secret = json!({"metadata": {"name": "data"}, "stringData": {"value": "#cloud-config\n"}});
    site.admin.create(&format!("/api/v1/namespaces/{}/secrets", site.name), &secret).ok();
    site.await_cluster("waiting", "WaitingForNodes", "1 of 2");
    site.await_cluster("planned", "HostsReported", "");
    site.report_as(
        site.admin,
        "planned",
        json!({"appliedPlan": site.host("planned")["spec"]["plan"]["hash"]}),
    )
    .ok();
    site.await_health("planned", "Healthy", "");
    site.await_cluster("machines", "ReleasedManually", "");
    site.await_health("machines", "HostsMissing", "the Machine node has no Host");
    drop(first);

    let mut faults = Vec::new();
    for (list, unknown, value) in [
        ("/hosts?", r#"hosts_by_state{state="Ready"}"#, 2),
        ("/hostgatemachines?", r#"machines_by_reason{reason="WaitingForHost"}"#, 1),
        ("/machines?", r#"hosts_by_version{version="none"}"#, 2),
        ("/clusters?", r#"clusters_by_health{health="Healthy"}"#, 1),
    ] {
        let replica = hostgate.replica_that_cannot_read(list);
        until("the list has failed for a while", || replica.reads_of(list) > 6);
        if replica.server.probe("/metrics").1.contains(unknown) {
            faults.push(format!("{list} {unknown}"));
        }
        replica.resume();
        replica.server.await_metric(unknown, value);
        let writes = replica.writes().into_iter().filter(|write| write.contains("/clusters/"));
        faults.extend(writes.map(|write| format!("{list} {write}")));
    }
    assert_eq!(faults, [""; 0]);

    // A new Cluster is told why it waits, until hostgate knows better.
    let replica = hostgate.replica_that_cannot_read("/hosts?");
    site.add_cluster("new", &[]);
    site.await_cluster("new", "WaitingForNodes", "cannot list Hosts");
    replica.resume();
    site.await_cluster("new", "WaitingForNodes", "0 of 1 hosts ready; 1 more must join it");
}
