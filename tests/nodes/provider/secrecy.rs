//! Who gets bootstrap data, and who gets nothing that they can open.

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::crypto::{
    aws_lc_rs::hpke::DH_KEM_X25519_HKDF_SHA256_AES_256 as SUITE,
    hpke::{EncapsulatedSecret, Hpke, HpkePrivateKey},
};
use serde_json::{Value, json};
use testbed::{Api, Reply, Site, text, until};

use super::{CONSENT, Fleet, SECRET, management};
use crate::lab;

/// An agent that the test plays itself. It never runs its data, so that stays sealed in the Host.
struct Key {
    public: String,
    private: HpkePrivateKey,
}

impl Key {
    fn new() -> Self {
        let (public, private) = SUITE.generate_key_pair().unwrap();
        Self { public: BASE64_STANDARD.encode(public.0), private }
    }

    fn report(&self, site: &Site<'_>, sender: &Api, host: &str, disk: &str) -> Reply {
        let time = jiff::Timestamp::now();
        let agent = json!({"runsBootstrap": true, "sealingKey": self.public, "disk": disk});
        site.report_as(sender, host, json!({"time": time, "agent": agent}))
    }

    fn opens(&self, host: &Value) -> bool {
        let (meta, sealed) = (&host["metadata"], &host["status"]["bootstrap"]);
        let Some(ciphertext) = sealed["ciphertext"].as_str() else { return false };
        let parts = [
            "hostgate.dev/seal/v1",
            &text(&meta["namespace"]),
            &text(&meta["name"]),
            "bootstrap",
            &text(&sealed["id"]),
        ]
        .map(|part| format!("{}:{part},", part.len()));
        let bytes = BASE64_STANDARD.decode(ciphertext).unwrap();
        let (key, rest) = bytes.split_at(32);
        SUITE
            .open(&EncapsulatedSecret(key.into()), parts.concat().as_bytes(), &[], rest, &self.private)
            .is_ok()
    }
}

#[test]
fn data_is_sealed_only_to_the_key_that_the_host_itself_last_sent_from_its_first_disk() {
    let fleet = super::shared();
    let (site, path) = (&fleet.site, fleet.site.host_path("box"));
    let token = site.token("--uses=2");
    let (old, neighbour) = (site.enrol("box", &token), site.enrol("neighbour", &token));
    let recording = site.admin.record(&[&site.hosts()]);
    let [first, second, thief] = [(); 3].map(|()| Key::new());
    let await_sealed = |key: &Key| site.admin.await_object(&path, "holds its data", |host| key.opens(host));
    let await_none =
        || site.admin.await_object(&path, "holds no data", |host| host["status"]["bootstrap"].is_null());

    // A person cannot consent for a host.
    thief.report(site, site.admin, "box", "disk").ok();
    fleet.add_machine("m", json!({"hostName": "box", "hostSelector": {}}));
    fleet.await_machine("m", "WaitingForHost", "box has an agent without --run-bootstrap");
    first.report(site, &old, "box", "disk").ok();
    await_sealed(&first);
    assert_eq!(
        thief.report(site, site.admin, "box", "disk").ok()["status"]["report"]["agent"]["sealingKey"],
        first.public
    );
    thief.report(site, &neighbour, "box", "disk").refused(403, "NotOwner");

    // A report without the agent's part voids it.
    assert_eq!(
        site.report_as(&old, "box", json!({"agent": null})).ok()["status"]["report"]["agent"],
        Value::Null
    );
    await_none();

    let renewal = site.machine("box");
    let new = renewal.login(&renewal.ask(&old));
    until("the new certificate reports", || second.report(site, &new, "box", "disk").code == 200);
    await_sealed(&second);
    thief.report(site, &old, "box", "disk").refused(403, "CertificateNotHeld");

    site.cli("host revoke box").ok();
    await_none();
    thief.report(site, &new, "box", "disk").refused(403, "HostRevoked");
    fleet.await_machine("m", "BootstrapFailed", "is revoked");

    let token = site.token_in(&site.cli("host reset box --unrevoke").ok());
    let replacement = site.machine("box");
    let replaced = replacement.login(&replacement.ask(&token.api));
    until("the new disk reports", || thief.report(site, &replaced, "box", "another").code == 200);
    fleet.await_machine("m", "BootstrapFailed", "has another disk now");
    fleet.await_condition("m", "HostReporting", "DiskReplaced", "");
    assert!(recording.history().iter().any(|host| second.opens(host)));
    assert!(!recording.history().iter().any(|host| thief.opens(host)));
}

#[test]
fn a_neighbour_cannot_open_a_copy_a_box_without_consent_runs_nothing_and_the_data_shows_nowhere() {
    let lab = lab();
    let management = management(&lab);
    let server = management
        .hostgate
        .launch(management.hostgate.port, "", |task| task.env("RUST_LOG", "trace"))
        .ready();
    let fleet = Fleet::new(&lab, &management);
    let site = &fleet.site;
    let recording = site.admin.record(&[&site.hosts(), &fleet.all("HostgateMachine")]);
    let boxes = [("owner", CONSENT), ("neighbour", CONSENT), ("unwilling", "")]
        .map(|(name, flags)| fleet.boot(name, "", flags));
    fleet.add_machine("m", json!({"hostName": "owner", "hostSelector": {}}));
    fleet.await_machine("m", "Provisioned", "");
    site.admin.await_object(&site.host_path("owner"), "holds no data", |host| {
        host["status"]["bootstrap"].is_null()
    });
    let sealed = recording
        .history()
        .iter()
        .map(|it| it["status"]["bootstrap"].clone())
        .find(Value::is_object)
        .unwrap();

    // Without controllers, nothing undoes what is planted here.
    let log = server.process.log();
    drop(server);
    site.admin.delete("/apis/coordination.k8s.io/v1/namespaces/hostgate-system/leases/hostgate").ok();
    management.hostgate.hold_the_lease();
    let _webhooks = management.hostgate.serve("");
    for name in ["neighbour", "unwilling"] {
        let agent = site.admin.await_object(&site.host_path(name), "has a key", |host| {
            host["status"]["report"]["agent"].is_object()
        });
        let agent = &agent["status"]["report"]["agent"];
        let claim = json!({"name": "m", "id": sealed["id"], "disk": agent["disk"]});
        site.admin.patch(&site.host_path(name), json!({"spec": {"machine": claim}})).ok();
        let copy = testbed::merged(sealed.clone(), json!({"recipient": agent["sealingKey"]}));
        site.admin
            .patch(&format!("{}/status", site.host_path(name)), json!({"status": {"bootstrap": copy}}))
            .ok();
        fleet.await_reports(name);
    }
    let run = |name: &str| site.host(name)["status"]["report"]["agent"]["run"].take();
    until("the neighbour gives up", || run("neighbour")["phase"] == "Failed");
    assert!(text(&run("neighbour")["message"]).contains("another key, Host or purpose"));
    assert_eq!(run("unwilling"), Value::Null);
    assert_eq!(boxes.each_ref().map(|member| member.runs().len()), [1, 0, 0]);

    assert!(boxes[0].machine.read("/etc/given/key").contains(SECRET));
    let events = site.admin.get(&format!("/api/v1/namespaces/{}/events", site.name));
    let agents = boxes.iter().map(|member| member.agent.as_ref().unwrap().log());
    let shown = [
        json!(recording.history()).to_string(),
        events.to_string(),
        log,
        site.cli("status edge -o json").ok(),
    ];
    for page in shown.into_iter().chain(agents) {
        // The three ways in which base64 can cut it.
        let encoded = [0, 1, 2].map(|skip| BASE64_STANDARD.encode(&SECRET[skip..skip + 24]));
        assert!(!page.contains(SECRET) && !encoded.iter().any(|form| page.contains(form)));
    }
    let secrets = format!("/api/v1/namespaces/{}/secrets", site.name);
    management.hostgate.account.read(&secrets).refused(403, "cannot list");
}
