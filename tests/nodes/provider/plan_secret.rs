//! The secret that a Cluster's provisioners share.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use testbed::{eventually, merged, text};

use super::{Fleet, Member, management};
use crate::lab;

const PROVISION: &str = "#!/bin/sh\ntee /var/lib/input >&2\ntest ! -e /opt/broken\n";

fn boot<'a>(fleet: &Fleet<'a>, name: &str, prepare: &str, flags: &str) -> Member<'a> {
    let mut member =
        fleet.boot_without_agent(name, "--cluster=edge", &format!("--provisioner=/opt/provision {flags}"));
    member.machine.write("/opt/provision", PROVISION);
    member.machine.sh(&format!("chmod +x /opt/provision; {prepare}")).ok();
    member.restart();
    member
}

fn input(member: &Member<'_>) -> Value {
    eventually("the provisioner has run", || member.machine.read("/var/lib/input").parse().ok())
}

#[test]
fn all_provisioners_get_one_secret_with_the_endpoint_and_it_is_never_made_anew() {
    let lab = lab();
    let management = management(&lab);
    let server = management.hostgate.serve("");
    let fleet = Fleet::without_a_cluster(&lab, &management);
    let (site, recording) = (&fleet.site, fleet.site.admin.record(&[&fleet.site.hosts()]));
    fleet.add_cluster(json!({"annotations": {"hostgate.dev/min-hosts": "2"}}), json!({}));
    let (first, second) = (boot(&fleet, "a", "", ""), boot(&fleet, "b", "touch /opt/broken", ""));

    let [initial, member] = [&first, &second].map(input);
    let path = format!("/api/v1/namespaces/{}/secrets/edge-hostgate", site.name);
    let stored = site.admin.get(&path);
    let secret = String::from_utf8(BASE64_STANDARD.decode(text(&stored["data"]["value"])).unwrap()).unwrap();
    assert_eq!(stored["metadata"]["ownerReferences"][0]["uid"], site.cluster("edge")["metadata"]["uid"]);
    for told in [initial, member] {
        assert_eq!((&told["secret"], secret.len()), (&json!(secret), 64));
        assert_eq!(told["controlPlaneEndpoint"], json!({"host": first.machine.address, "port": 6443}));
        assert_eq!(told["initialAddress"], json!(first.machine.address));
    }
    let await_error = |name: &str, words: &str| {
        site.admin.await_object(&site.host_path(name), words, |host| {
            host["status"]["report"]["planError"].as_str().is_some_and(|error| error.contains(words))
        })
    };
    await_error("b", &"*".repeat(64));
    site.admin.await_object(&site.host_path("a"), "has applied it, and holds no secret", |host| {
        host["status"]["report"]["appliedPlan"].is_string() && host["status"]["planSecret"].is_null()
    });
    assert_eq!(first.machine.sh(&format!("grep -r {secret} /var/lib/hostgate")).code, Some(1));
    site.cli("host revoke b").ok();
    site.admin
        .await_object(&site.host_path("b"), "holds no secret", |host| host["status"]["planSecret"].is_null());

    site.admin.delete(&path).ok();
    let late = boot(&fleet, "c", "", "");
    await_error("c", "the Secret edge-hostgate is gone");
    assert_eq!((site.admin.read(&path).code, late.machine.read("/var/lib/input")), (404, String::new()));
    let restored = merged(stored, json!({"metadata": {"uid": null, "resourceVersion": null}}));
    site.admin.create(&format!("/api/v1/namespaces/{}/secrets", site.name), &restored).ok();
    assert_eq!(input(&late)["secret"], secret);

    // Each single run has a key of its own.
    let mut once = boot(&fleet, "d", "", "--once");
    once.agent.as_mut().unwrap().finish().ok();
    site.admin.await_object(&site.host_path("d"), "has a plan", |host| host["spec"]["plan"].is_object());
    once.restart();
    once.agent.as_mut().unwrap().finish().ok();
    assert_eq!(input(&once)["secret"], secret);

    let events = site.admin.get(&format!("/api/v1/namespaces/{}/events", site.name));
    for page in [json!(recording.history()).to_string(), events.to_string(), server.process.log()] {
        assert!(!page.contains(&secret[..12]) && !page.contains(&secret[52..]));
    }
}
