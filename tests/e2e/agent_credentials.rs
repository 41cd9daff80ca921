//! A host that has joined stays, whatever happens to the signer and to its bootstrap kubeconfig.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use testbed::{CSRS, Installation, Part, Relay, Site, Token, documents, free_port, merged, text, until};

use crate::support::{
    disk::{edit_state, make_renewal_due, state},
    own,
    provisioner::await_reports,
    proxy::{PASSWORD, Proxy},
    shared, site,
};

const NOT_TRUSTED: &str = "the API server does not trust the new certificate";

fn credential(site: &Site<'_>, name: &str) -> String {
    text(&site.host(name)["status"]["report"]["credentialID"])
}

fn renewals(site: &Site<'_>, name: &str) -> usize {
    let sender = format!("hostgate:host:{}:{name}", site.name);
    site.admin.list(CSRS).iter().filter(|csr| csr["spec"]["username"] == sender).count()
}

/// The certificate and key of a CA that nobody knows.
fn stranger() -> (String, String) {
    let (mut params, key) = (rcgen::CertificateParams::default(), rcgen::KeyPair::generate().unwrap());
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    (params.self_signed(&key).unwrap().pem(), key.serialize_pem())
}

fn sign_with_an_untrusted_ca(hostgate: &Installation) {
    let ((certificate, key), sandbox) = (stranger(), &hostgate.plane.sandbox);
    let (certificate, key) = (sandbox.write("stranger.crt", certificate), sandbox.write("stranger.key", key));
    let flags = format!("--cluster-signing-cert-file={certificate} --cluster-signing-key-file={key}");
    hostgate.plane.restart(Part::Controllers, &flags);
}

/// In one step, since an agent may be reading it.
fn replace_file(site: &Site<'_>, token: &Token, contents: impl AsRef<[u8]>) {
    let draft = site.sandbox.write(&site.sandbox.fresh("draft"), contents);
    std::fs::rename(site.sandbox.path(&draft), site.sandbox.path(&token.file)).unwrap();
}

/// Applies a merge patch to the `cluster` stanza of the token's file.
fn edit_cluster(site: &Site<'_>, token: &Token, change: Value) {
    let mut config = documents(&site.sandbox.read(&token.file)).remove(0);
    let cluster = &mut config["clusters"][0]["cluster"];
    *cluster = merged(cluster.take(), change);
    replace_file(site, token, config.to_string());
}

fn address(port: u16) -> String {
    format!("https://127.0.0.1:{port}")
}

#[test]
fn a_short_lived_certificate_is_not_renewed_at_once_also_where_its_issue_was_not_recorded() {
    let hostgate = own();
    hostgate.plane.sign_for("4m");
    let (_server, site) = (hostgate.serve(""), hostgate.site());
    let token = site.token("");
    site.enrol("box", &token);
    let recorded = state(&site, "box")["current"]["issuedAt"].take();
    assert!(recorded.is_string());
    site.enrol("box", &token);
    edit_state(&site, "box", json!({"current": {"issuedAt": null}}));
    site.enrol("box", &token);
    assert_eq!(renewals(&site, "box"), 0);

    make_renewal_due(&site, "box");
    let _agent = site.agent("box", &token, "--interval=100ms").spawn();
    until("it renews", || renewals(&site, "box") > 0);
    await_reports(&site, "box");
    assert_eq!(renewals(&site, "box"), 1);
}

#[test]
fn a_signer_that_the_api_server_does_not_trust_loses_no_host_and_no_use() {
    let hostgate = own();
    hostgate.plane.sign_for("4m");
    let (_server, site) = (hostgate.serve(""), hostgate.site());
    let token = site.token("--uses=9");
    for name in ["running", "stopped", "expired"] {
        site.enrol(name, &token);
        make_renewal_due(&site, name);
    }
    site.expire_certificate("expired");
    let old = ["running", "stopped"].map(|name| credential(&site, name));

    sign_with_an_untrusted_ca(&hostgate);
    let running = site.agent("running", &token, "--interval=100ms").spawn();
    running.says(NOT_TRUSTED);
    await_reports(&site, "running");
    assert_eq!(credential(&site, "running"), old[0]);
    site.agent("stopped", &token, "--once").run().ends(0, NOT_TRUSTED);
    // As an older agent, which recorded no time of issue, is stuck.
    edit_state(&site, "stopped", json!({"current": {"issuedAt": null}, "next": {"issuedAt": null}}));
    assert!(state(&site, "stopped")["next"]["certificate"].is_string());
    site.agent("stopped", &token, "--once").run().ends(0, NOT_TRUSTED);
    for name in ["expired", "new"] {
        site.agent(name, &token, "--once").run().ends(1, NOT_TRUSTED);
    }

    hostgate.plane.sign_for("1h");
    for name in ["stopped", "expired", "new"] {
        site.report_as(&site.enrol(name, &token), name, json!({})).ok();
    }
    assert_ne!(credential(&site, "stopped"), old[1]);
    until("the running agent has renewed", || credential(&site, "running") != old[0]);
    assert_eq!(site.used(&token), 4);
}

#[test]
fn the_held_certificate_follows_a_new_server_ca_or_server_name_but_not_a_mistake() {
    let site = site();
    let [old_link, new_link] = [(); 2].map(|()| Relay::start(free_port(), &[shared().plane.port]));
    let token = site.token(&format!("--server={}", address(old_link.port)));
    let agent = site.agent("box", &token, "--interval=100ms").spawn();
    site.await_host("box", "Reporting");
    let held = credential(&site, "box");
    let stored = |field: &str| state(&site, "box")["current"]["endpoint"][field].take();

    let authorities = stored("certificate-authority-data");
    edit_cluster(&site, &token, json!({"certificate-authority-data": BASE64_STANDARD.encode(stranger().0)}));
    agent.says("the old ones stay in use: the API server's certificate is not signed by the CA");
    await_reports(&site, "box");
    assert_eq!(stored("certificate-authority-data"), authorities);
    assert_eq!(agent.log().matches("WARN").count(), 1, "{}", agent.log());

    let both = BASE64_STANDARD.encode(stranger().0 + &site.sandbox.read("ca.crt"));
    for (field, value) in [
        ("certificate-authority-data", both.as_str()),
        ("tls-server-name", "localhost"),
        ("server", &address(new_link.port)),
    ] {
        let before = stored(field);
        edit_cluster(&site, &token, json!({ field: value }));
        until(&format!("the new {field} is stored"), || stored(field) != before);
    }
    drop(old_link);
    await_reports(&site, "box");

    // The stored address is gone before the agent learns of the next.
    drop((agent, new_link));
    edit_cluster(&site, &token, json!({"server": address(shared().plane.port)}));
    site.report_as(&site.enrol("box", &token), "box", json!({})).ok();
    assert_eq!(credential(&site, "box"), held);
}

#[test]
fn no_bootstrap_kubeconfig_stops_a_host_that_has_joined() {
    let site = site();
    let token = site.token("");
    let good = documents(&site.sandbox.read(&token.file)).remove(0);
    let with = |pointer: &str, value: &str| {
        let mut config = good.clone();
        *config.pointer_mut(pointer).unwrap() = value.into();
        config.to_string().into_bytes()
    };
    let with_token =
        |suffix: &str| with("/users/0/user/token", &format!("{}.{}{suffix}", token.id, token.secret));
    replace_file(&site, &token, with_token("\n"));
    site.enrol("box", &token);
    for (contents, words) in [
        (with_token("\r\n"), ""),
        (with_token("\nmore"), "ignoring the bootstrap kubeconfig"),
        (with_token("\u{0}"), "ignoring the bootstrap kubeconfig"),
        (with("/clusters/0/cluster/server", "http://127.0.0.1"), "ignoring the bootstrap kubeconfig"),
        (with("/contexts/0/context/namespace", "a/b"), "must be a namespace's name"),
        (Vec::new(), "ignoring the bootstrap kubeconfig"),
        (vec![0xff; 9], "ignoring the bootstrap kubeconfig"),
    ] {
        replace_file(&site, &token, contents);
        let ran = site.agent("box", &token, "--once").run();
        assert!(
            !ran.stderr.contains(&token.secret) && ran.stderr.contains("WARN") != words.is_empty(),
            "{ran:?}"
        );
        ran.ends(0, words);
    }
}

#[test]
fn the_join_the_reports_and_the_renewal_all_go_through_the_proxy() {
    let hostgate = own();
    hostgate.plane.sign_for("4m");
    let (_server, site) = (hostgate.serve(""), hostgate.site());
    let (proxy, direct) = (Proxy::to(hostgate.plane.port), Relay::start(free_port(), &[hostgate.plane.port]));
    direct.die_after(Some(0));
    let token = site.token("");
    let server = format!("https://localhost:{}", direct.port);
    edit_cluster(&site, &token, json!({"server": server, "proxy-url": proxy.url("http")}));
    let run = || {
        let ran = site.agent("box", &token, "--once").run();
        assert!(!ran.stderr.contains(PASSWORD));
        ran.ok();
        assert!(!proxy.take_asked().is_empty());
        credential(&site, "box")
    };
    let first = run();

    // An older agent stored no proxy, and so could not report after its join.
    let closed = address(free_port());
    edit_state(&site, "box", json!({"current": {"endpoint": {"server": closed, "proxy-url": null}}}));
    assert_eq!(run(), first);

    std::fs::remove_file(site.sandbox.path(&token.file)).unwrap();
    make_renewal_due(&site, "box");
    assert_ne!(run(), first);
    assert!(!direct.has_died(), "a packet went past the proxy");
}
