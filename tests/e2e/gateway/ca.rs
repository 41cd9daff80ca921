//! The gateway's CA is rotated, lost and restored.

use serde_json::{Value, json};
use testbed::{Site, merged, text, until};

use super::{CA, await_link, own};
use crate::support::disk::state;

/// The CAs of the certificates that a Host holds.
fn authorities(host: &Value) -> Vec<String> {
    let keys = ["current", "pending"].map(|key| host["spec"]["identity"][key]["certificates"].as_array());
    keys.into_iter().flatten().flatten().filter_map(|held| Some(held["authority"].as_str()?.into())).collect()
}

#[track_caller]
fn await_authority(site: &Site<'_>, host: &str, name: &str) {
    site.admin.await_object(&site.host_path(host), "has the new CA", |host| authorities(host) == [name]);
    until("the box trusts only that", || {
        let trusted = &state(site, host)["current"]["endpoint"]["certificate-authority-data"];
        *trusted == site.admin.get(CA)["data"]["ca.crt"]
    });
}

#[test]
fn a_rotation_reaches_a_linked_box_a_box_that_was_off_and_an_old_token() {
    let hostgate = own();
    let (_server, site) = (hostgate.serve(""), hostgate.site());
    let token = site.token("--uses=4");
    let linked = site.agent("linked", &token, "--interval=1h").spawn();
    await_link(&site, "linked");
    site.enrol("off", &token);
    site.cli("host handover linked --server=https://gateway.test").ok();

    let [_, name] = [0, 1].map(|_| text(&site.cli("ca rotate -o json").json()["name"]));
    await_authority(&site, "linked", &name);
    let _agents = ["off", "new"].map(|host| {
        let agent = site.agent(host, &token, "--interval=1h").spawn();
        await_authority(&site, host, &name);
        agent
    });
    // An agent without a link follows too, and renews once.
    site.enrol("once", &token);
    site.cli("ca rotate").ok();
    until("it has followed", || {
        site.enrol("once", &token);
        authorities(&site.host("once")) != [name.as_str()]
    });
    let name = authorities(&site.host("once")).pop().unwrap();
    await_authority(&site, "once", &name);
    let renewed = state(&site, "once");
    site.enrol("once", &token);
    assert_eq!(state(&site, "once")["current"]["certificate"], renewed["current"]["certificate"]);

    // Its bootstrap kubeconfig still has the first CA.
    await_authority(&site, "linked", &name);
    let handover = site.host("linked")["status"]["handover"]["id"].take();
    drop(linked);
    site.enrol("linked", &token);
    await_authority(&site, "linked", &name);
    assert_eq!(site.host("linked")["status"]["report"]["agent"]["handover"], text(&handover));
}

#[test]
fn a_lost_ca_is_not_made_anew_until_a_person_says_so() {
    let hostgate = own();
    let (server, site) = (hostgate.serve(""), hostgate.site());
    let token = site.token("");
    site.enrol("box", &token);
    let backup = site.admin.get(CA);
    site.admin.delete(CA).ok();
    drop(server);
    let server = hostgate.serve("");
    server.process.says("the Secret hostgate-ca is gone, and Hosts hold its certificates");
    assert_eq!(site.admin.read(CA).code, 404);

    let restored = merged(backup, json!({"metadata": {"resourceVersion": null, "uid": null}}));
    site.admin.create(CA.trim_end_matches("/hostgate-ca"), &restored).ok();
    site.enrol("box", &token);

    site.admin.delete(CA).ok();
    site.cli("ca rotate").ends(1, "add --lost only if no backup has it");
    let name = text(&site.cli("ca rotate --lost -o json").json()["name"]);
    until("the new CA is published", || {
        !site.cli("token create").ok().contains(&text(&restored["data"]["ca.crt"]))
    });
    site.agent("box", &token, "--once").run().ends(1, "the gateway's certificate is not signed by the CA");
    site.enrol("box", &site.token("--recover-only"));
    await_authority(&site, "box", &name);
}
