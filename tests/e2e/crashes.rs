//! `kill -9` of the server between any two writes, and of the agent at any packet.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use testbed::{Api, Installation, Relay, Site, Token, condition, free_port, text, until};

use crate::support::{RELEASED, disk::make_renewal_due, gate, own};

/// Starts one replica after another, `at_once` at a time, and kills each after its first write. Returns the writes.
fn limp(hostgate: &Installation, at_once: usize, mut is_done: impl FnMut() -> bool) -> Vec<String> {
    let mut writes = Vec::new();
    while !is_done() {
        let replicas: Vec<_> = (0..at_once).map(|_| hostgate.doomed_replica(1)).collect();
        until("a replica writes", || replicas.iter().any(|replica| replica.has_tripped()) || is_done());
        writes.extend(replicas.iter().flat_map(|replica| replica.writes()));
        assert!(writes.len() < 200, "no progress: {writes:#?}");
    }
    writes
}

fn credential(site: &Site<'_>, name: &str) -> Value {
    site.admin.read(&site.host_path(name)).body["status"]["report"]["credentialID"].clone()
}

fn key(site: &Site<'_>, name: &str) -> Value {
    site.host(name)["spec"]["identity"]["current"]["fingerprint"].take()
}

#[test]
fn a_server_killed_after_each_write_of_a_join_and_a_renewal_loses_no_host_and_spends_one_use() {
    let hostgate = own();
    hostgate.plane.sign_for("4m");
    hostgate.hold_the_lease();
    let _webhooks = hostgate.serve("");
    let site = hostgate.site();
    let token = site.token("--uses=2");
    let mut join = site.agent("box", &token, "--once").spawn();
    let writes = limp(&hostgate, 1, || !join.is_running());
    join.finish().ok();
    let kinds = ["secrets", "hosts", "status", "approval"];
    let steps: Vec<&str> = writes
        .iter()
        .map(|write| write.split('/').rev().find(|part| kinds.contains(part)).unwrap_or(write))
        .collect();
    assert_eq!(steps[..5], ["secrets", "hosts", "secrets", "approval", "hosts"], "{writes:#?}");

    let (old_credential, old_key) = (credential(&site, "box"), key(&site, "box"));
    make_renewal_due(&site, "box");
    let _agent = site.agent("box", &token, "--interval=200ms").spawn();
    limp(&hostgate, 1, || key(&site, "box") != old_key);
    assert_ne!(credential(&site, "box"), old_credential);
    assert_eq!(site.used(&token), 1);
}

#[test]
fn two_replicas_killed_between_any_two_writes_never_release_before_the_one_initial_plan() {
    let hostgate = own();
    hostgate.hold_the_lease();
    let _webhooks = hostgate.serve("");
    let site = hostgate.site();
    let recording = site.admin.record(&[&site.hosts(), &site.clusters()]);
    site.add_cluster("bound", &[("min-hosts", "2")]);
    site.add_cluster("claiming", &[("min-hosts", "3"), ("host-selector", "")]);
    for (name, cluster) in [("a", Some("bound")), ("b", Some("bound")), ("c", None), ("d", None), ("e", None)]
    {
        site.add_ready_host(name, json!({"spec": {"clusterName": cluster}}));
    }
    let is_reported = |cluster: &Value| condition(cluster, "HostsReady")["reason"] == "HostsReported";
    limp(&hostgate, 2, || site.admin.list(&site.clusters()).iter().all(is_reported));

    until("the watcher has seen it all", || {
        recording.history().iter().filter(|object| is_reported(object)).count() >= 2
    });
    let (mut chosen, mut initial, mut planned) = (BTreeMap::new(), BTreeMap::new(), BTreeSet::new());
    for object in recording.history() {
        let (name, plan) = (text(&object["metadata"]["name"]), &object["spec"]["plan"]);
        if let Some(host) = object["metadata"]["annotations"]["hostgate.dev/initial-host"].as_str() {
            assert_eq!(chosen.entry(name.clone()).or_insert(host.to_owned()), host, "chosen again");
        }
        if plan.is_object() {
            planned.insert((text(&plan["clusterName"]), name.clone()));
        }
        if plan["role"] == "initial" {
            assert_eq!(chosen.get(&text(&plan["clusterName"])), Some(&name), "not the recorded choice");
            initial.insert(text(&plan["clusterName"]), name.clone());
        }
        if object["kind"] == "Cluster" && gate(&object) == RELEASED {
            let plans = planned.iter().filter(|(cluster, _)| *cluster == name).count();
            assert!(
                initial.contains_key(&name) && plans == if name == "bound" { 2 } else { 3 },
                "{name} released early"
            );
        }
    }
    assert_eq!(initial.len(), 2);
}

#[test]
fn a_replica_that_acts_on_an_old_view_makes_no_second_initial_host_and_no_surplus_claim() {
    let hostgate = own();
    hostgate.hold_the_lease();
    let _webhooks = hostgate.serve("");
    let (site, pool) = (hostgate.site(), hostgate.site());
    site.add_cluster("edge", &[]);
    site.add_ready_host("b", json!({"spec": {"clusterName": "edge"}}));
    pool.add_cluster("edge", &[("host-selector", "")]);
    pool.add_ready_host("b", json!({}));
    let stale = hostgate.stalled_replica();
    until("it has chosen b", || {
        stale.has_tried(&site.cluster_path("edge")) && stale.has_tried(&pool.host_path("b"))
    });

    site.add_ready_host("a", json!({"spec": {"clusterName": "edge"}}));
    pool.add_ready_host("a", json!({}));
    let fresh = hostgate.replica("--leader-elect=false");
    for site in [&site, &pool] {
        site.await_cluster("edge", "HostsReported", "");
    }
    drop(fresh);
    stale.resume();
    until("its late writes are answered", || !stale.has_writes_in_flight());
    until("b is free", || pool.host("b")["spec"]["clusterName"].is_null());
    assert_eq!(site.cluster("edge")["metadata"]["annotations"]["hostgate.dev/initial-host"], "a");
    assert_eq!(["a", "b"].map(|name| text(&site.host(name)["spec"]["plan"]["role"])), ["initial", "member"]);
}

#[test]
fn a_use_comes_back_only_when_the_late_write_of_a_frozen_replica_can_no_longer_succeed() {
    let hostgate = own();
    hostgate.hold_the_lease();
    let _webhooks = hostgate.serve("");
    // The late write is a create, and then a patch.
    let cases = [false, true].map(|is_made_in_advance| {
        let site = hostgate.site();
        let token = site.token("--uses=1");
        if is_made_in_advance {
            site.add_host("first", json!({}));
        }
        let first = site.machine("first").ask(&token.api).path();
        let late_write = hostgate.replica_with_a_late_write().take_late_write(&hostgate.account);
        site.admin.delete(&first).ok();
        (site, token, late_write)
    });

    let _successor = hostgate.replica("--leader-elect=false");
    let outcomes = cases.map(|(site, token, late_write)| {
        assert_eq!(site.machine("second").ask(&token.api).verdict(), "Joined");
        let code = late_write();
        let hosts = site.admin.list(&site.hosts());
        (code, hosts.iter().filter(|host| host["spec"]["identity"].is_object()).count(), site.used(&token))
    });
    assert_eq!(outcomes, [(409, 1, 1); 2]);
}

/// Lets the link die after `packets`, and kills the agent then. Returns whether it had finished by itself.
fn run_until_the_link_dies(site: &Site<'_>, link: &Relay, token: &Token, name: &str, packets: usize) -> bool {
    link.die_after(Some(packets));
    let mut agent = site.agent(name, token, "--once").spawn();
    until("the link dies", || link.has_died() || !agent.is_running());
    let has_finished = !link.has_died();
    drop(agent);
    link.die_after(None);
    has_finished
}

#[test]
fn an_agent_killed_at_each_packet_of_a_join_and_a_renewal_loses_no_host_and_spends_one_use() {
    let hostgate = own();
    hostgate.plane.sign_for("4m");
    let _server = hostgate.serve("");
    let site = hostgate.site();
    let link = Relay::start(free_port(), &[hostgate.plane.port]);
    let token = site.token(&format!("--uses=1000 --server=https://127.0.0.1:{}", link.port));
    let (mut hosts, mut have_both_finished) = (0, false);
    while !have_both_finished {
        let name = format!("box-{hosts}");
        let has_joined = run_until_the_link_dies(&site, &link, &token, &name, hosts);
        let old: Api = site.enrol(&name, &token);
        make_renewal_due(&site, &name);
        let has_renewed = run_until_the_link_dies(&site, &link, &token, &name, hosts);
        let new = site.enrol(&name, &token);
        site.report_as(&new, &name, json!({})).ok();
        site.report_as(&old, &name, json!({})).refused(403, "CertificateNot");
        (hosts, have_both_finished) = (hosts + 1, has_joined && has_renewed);
    }
    assert!(hosts > 12, "only {hosts} packets");
    assert_eq!((site.used(&token), site.admin.list(&site.hosts()).len()), (hosts as u64, hosts));
}
