//! A deleted Host stays deleted, whatever its box had asked for, and whenever.

use aws_lc_rs::{encoding::AsDer, rsa};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use testbed::{CSRS, Door, Machine, Part, Site, through_both_doors, until};

use crate::support::{own, own_behind, revision, site_behind};

fn add_pinned_host(site: &Site<'_>, name: &str) {
    site.add_host(name, json!({"spec": {"tpm": "ab".repeat(32)}}));
}

#[track_caller]
fn assert_no_hosts(site: &Site<'_>) {
    assert_eq!(site.admin.list(&site.hosts()), [Value::Null; 0]);
}

/// Has the API server forget all that came before this moment, as it does every five minutes.
fn compact(site: &Site<'_>) {
    let plane = &site.hostgate.plane;
    let now = revision(&site.hostgate.site().add_host("newest", json!({})));
    plane.etcd().create("/v3/kv/compaction", &json!({"revision": now})).ok();
    plane.restart(Part::ApiServer, "");
}

through_both_doors!(a_request_that_waits_while_hostgate_is_down_brings_no_deleted_host_back);
fn a_request_that_waits_while_hostgate_is_down_brings_no_deleted_host_back(door: Door) {
    let hostgate = own_behind(door);
    let (_door, site) = (hostgate.keep_the_door_open(), hostgate.site());
    let (token, manual) = (site.token("--uses=0"), site.token("--uses=0 --manual"));
    ["pinned", "approved", "agent"].iter().for_each(|name| add_pinned_host(&site, name));
    site.cli("host revoke banned --absent").ok();
    let mut agent = site.agent("agent", &token, "").spawn();
    until("the agent has asked", || site.admin.list(CSRS).len() == 1);
    let requests = [("pinned", &token), ("banned", &token), ("approved", &manual), ("made-later", &token)]
        .map(|(name, token)| site.machine(name).ask(&token.api));
    add_pinned_host(&site, "made-later");
    site.admin.delete(&site.hosts()).ok();
    site.kubectl(&format!("certificate approve {}", requests[2].name)).run().ok();
    let elsewhere = hostgate.site();
    let newcomer = elsewhere.machine("new").ask(&elsewhere.token("").api);

    let _server = hostgate.serve("--leader-elect=false");
    assert_eq!(requests.map(|request| request.verdict()), ["HostRemoved"; 4]);
    assert_eq!(newcomer.verdict(), "Joined");
    agent.finish().ends(1, "(HostRemoved)");
    site.agent("agent", &token, "").run().ends(1, "(HostRemoved)");
    assert_no_hosts(&site);
    site.enrol("agent", &site.token(""));
}

#[test]
fn a_request_that_waits_for_a_person_brings_no_host_back_however_long_it_has_waited() {
    let hostgate = own();
    let (server, site) = (hostgate.serve("--leader-elect=false"), hostgate.site());
    let token = site.token("--uses=2 --manual");
    site.add_host("deleted", json!({}));
    let requests = ["deleted", "new"].map(|name| site.machine(name).ask(&token.api));
    for request in &requests {
        until("it waits for a person", || !hostgate.site_named("default").events(&request.name).is_empty());
    }
    drop(server);
    site.admin.delete(&site.host_path("deleted")).ok();
    site.kubectl(&format!("certificate approve {} {}", requests[0].name, requests[1].name)).run().ok();
    compact(&site);

    let _server = hostgate.serve("--leader-elect=false");
    assert_eq!(requests.map(|request| request.verdict()), ["HostRemoved", "Joined"]);
    assert_eq!((site.admin.list(&site.hosts()).len(), site.used(&token)), (1, 1));
}

#[test]
fn a_request_from_further_back_than_the_api_server_remembers_makes_no_host_and_the_agent_asks_again() {
    let hostgate = own();
    let (site, elsewhere) = (hostgate.site(), hostgate.site());
    add_pinned_host(&site, "box");
    let request = site.machine("box").ask(&site.token("").api);
    site.admin.delete(&site.host_path("box")).ok();
    let token = elsewhere.token("");
    let agent = elsewhere.agent("new", &token, "").spawn();
    until("the agent has asked", || site.admin.list(CSRS).len() == 2);
    drop(agent);
    compact(&site);

    let _server = hostgate.serve("");
    assert_eq!(request.verdict(), "RequestTooOld");
    assert_no_hosts(&site);
    elsewhere.enrol("new", &token);
}

#[test]
fn a_box_whose_request_waits_stays_out_also_while_a_finalizer_holds_its_deleted_host() {
    let hostgate = own();
    let site = hostgate.site();
    let token = site.token("");
    site.add_host("box", json!({"metadata": {"finalizers": ["example.com/wipe"]}}));
    let mut agent = site.agent("box", &token, "--once").spawn();
    until("the agent has asked", || site.admin.list(CSRS).len() == 1);
    site.admin.delete(&site.host_path("box")).ok();

    let _server = hostgate.serve("");
    agent.finish().ends(1, "(HostRemoved)");
    site.admin.patch(&site.host_path("box"), json!({"metadata": {"finalizers": null}})).ok();
    site.agent("box", &token, "--once").run().ends(1, "(HostRemoved)");
    assert_no_hosts(&site);
}

/// Annotations that claim a TPM for the machine's key, and that TPM's id.
fn evidence(machine: &Machine<'_>) -> (Value, String) {
    let tpm = rsa::PrivateDecryptingKey::generate(rsa::KeySize::Rsa2048).unwrap();
    let tpm = tpm.public_key().as_der().unwrap();
    let (x, y) = machine.draft.key.public_key_raw()[1..].split_at(32);
    let area =
        format!("00560023000b00040472000000100010000300100020{}0020{}", hex::encode(x), hex::encode(y));
    let annotations = json!({
        "hostgate.dev/tpm-endorsement-key": BASE64_STANDARD.encode(tpm.as_ref()),
        "hostgate.dev/tpm-public-area": BASE64_STANDARD.encode(hex::decode(area).unwrap()),
    });
    (annotations, hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, tpm.as_ref())))
}

through_both_doors!(the_answer_to_a_challenge_brings_no_host_back_that_was_deleted_in_between);
fn the_answer_to_a_challenge_brings_no_host_back_that_was_deleted_in_between(door: Door) {
    let site = site_behind(door);
    let (token, machine) = (site.token(""), site.machine("box"));
    let (mut annotations, tpm) = evidence(&machine);
    site.add_host("box", json!({"spec": {"tpm": tpm}}));
    let first = machine.ask_with(&token.api, json!({"metadata": {"annotations": annotations}}));
    assert_eq!(first.verdict(), "Challenged");
    site.admin.delete(&site.host_path("box")).ok();
    annotations["hostgate.dev/tpm-challenge"] = json!(first.name);
    let second = machine.ask_with(&token.api, json!({"metadata": {"annotations": annotations}}));
    assert_eq!(second.verdict(), "HostRemoved");
    assert_no_hosts(&site);
}

through_both_doors!(a_box_that_was_off_until_its_certificate_expired_undoes_no_deletion_or_reset);
fn a_box_that_was_off_until_its_certificate_expired_undoes_no_deletion_or_reset(door: Door) {
    let site = site_behind(door);
    let token = site.token("--uses=0");
    for name in ["deleted", "banned", "reset"] {
        site.enrol(name, &token);
        site.expire_certificate(name);
    }
    site.cli("host revoke banned").ok();
    site.cli("host reset reset").ok();
    site.kubectl("delete host deleted banned").run().ok();
    for name in ["deleted", "banned", "reset"].repeat(2) {
        site.agent(name, &token, "--once").run().ends(1, "(HostRemoved)");
    }
    assert_eq!(
        (site.admin.list(&site.hosts()).len(), &site.host("reset")["spec"]["identity"]),
        (1, &Value::Null)
    );
    site.enrol("deleted", &site.token(""));
}
