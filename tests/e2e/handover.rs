//! A new address, a new CA and another cluster, none of which may lose a host or bring a removed one back.

use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use testbed::{Door, Part, Plane, Relay, Site, free_port, merged, through_both_doors, until};

use crate::support::{
    disk::{edit_state, make_renewal_due, state},
    own,
    provisioner::await_reports,
    site, site_behind,
};

const FAST: &str = "--interval=200ms";
const MOVE: &str = "clusterctl.cluster.x-k8s.io/move";

fn server_of(site: &Site<'_>, machine: &str) -> Value {
    state(site, machine)["current"]["endpoint"]["server"].take()
}

fn verdicts(printed: &str) -> Vec<String> {
    let listed: Vec<Value> = serde_json::from_str(printed).unwrap();
    listed
        .iter()
        .map(|it| format!("{} {}", testbed::text(&it["name"]), testbed::text(&it["verdict"])))
        .collect()
}

through_both_doors!(a_recover_only_token_certifies_held_keys_and_admits_nobody);
fn a_recover_only_token_certifies_held_keys_and_admits_nobody(door: Door) {
    let site = site_behind(door);
    let first = site.token("--uses=2");
    let _ = ["kept", "reset"].map(|name| site.enrol(name, &first));
    let token = site.token("--recover-only");
    site.cli("host reset reset").ok();
    for name in ["new", "reset", "kept"] {
        assert_eq!(site.machine(name).ask(&token.api).verdict(), "OutOfScope");
    }
    site.expire_certificate("kept");
    site.enrol("kept", &token);
    assert_eq!(site.host("kept")["spec"]["identity"]["recoveryTokenID"], token.id);
    site.cli("token create --recover-only --uses=3").ends(2, "cannot be used with");
}

#[test]
fn a_host_stays_at_the_old_address_while_that_works_and_never_goes_back() {
    let site = site();
    let (api, port) = (site.hostgate.plane.port, free_port());
    let (old_door, [old, new]) =
        (Relay::start(port, &[api]), [port, api].map(|it| format!("https://127.0.0.1:{it}")));
    let token = site.token(&format!("--uses=3 --server={old}"));
    let slow = site.agent("box", &token, "--interval=1h").spawn();
    site.await_host("box", "Reporting");
    let outdated = site.enrol("outdated", &token);
    site.report_as(&outdated, "outdated", json!({"agent": null})).ok();
    site.enrol("off", &token);
    site.add_host("expected", json!({}));

    // Its first key is lost with the agent, so the command must seal again.
    let first_report = site.host("box")["status"]["report"]["agent"]["sealingKey"].take();
    drop(slow);
    let command = format!("host handover box expected --server={new} -o json -n {}", site.name);
    let mut handover = site.hostgate.cli(&command).spawn();
    let sealed = |host: &Value| host["status"]["handover"]["sealed"].clone();
    site.admin
        .await_object(&site.host_path("box"), "has it", |host| sealed(host)["recipient"] == first_report);
    let agent = site.agent("box", &token, FAST).spawn();
    assert_eq!(verdicts(&handover.finish().ok()), ["box Stored", "expected Skipped"]);
    let host = site.admin.await_object(&site.host_path("box"), "has no text", |host| sealed(host).is_null());
    assert_eq!(host["metadata"]["labels"][MOVE], Value::Null);

    let missed = site.cli(&format!("host handover off outdated --server={new} --timeout=1s"));
    let table = missed.ends(1, "2 host(s) would not follow");
    assert!(table.contains("has sent no sealing key") && table.contains("off "), "{table}");
    site.cli(&format!("host handover typo --server={new}")).ends(1, "there is no Host");

    await_reports(&site, "box");
    assert_eq!(server_of(&site, "box"), old);
    drop(old_door);
    until("it has switched", || server_of(&site, "box") == new);

    // The bootstrap kubeconfig still names the old address.
    drop(agent);
    let _old_door = Relay::start(port, &[api]);
    site.expire_certificate("box");
    let agent = site.agent("box", &token, FAST).spawn();
    await_reports(&site, "box");
    assert_eq!(server_of(&site, "box"), new);
    let secret =
        serde_json::from_str::<Value>(&site.sandbox.read(&format!("{}/handover.json", site.disk("box"))));
    let secret = testbed::text(&secret.unwrap()["to"]["token"]);
    assert!(![agent.log(), host.to_string(), handover.log()].iter().any(|text| text.contains(&secret[7..])));
}

/// Writes `new-ca` and `new-server`, and returns an administrator's kubeconfig that trusts both CAs.
fn prepare_a_new_ca(plane: &Plane) -> String {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "new CA");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let (ca, key) =
        (CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap(), KeyPair::generate());
    let (sandbox, key) = (&plane.sandbox, key.unwrap());
    let server = CertificateParams::new(["localhost".to_owned()]).unwrap().signed_by(&key, &ca).unwrap();
    sandbox.write("new-ca.crt", ca.pem());
    sandbox.write("new-ca.key", ca.key().serialize_pem());
    sandbox.write("new-server.crt", server.pem());
    sandbox.write("new-server.key", key.serialize_pem());
    let mut config: Value = sandbox.read(Plane::KUBECONFIG).parse().unwrap();
    config["clusters"][0]["cluster"]["certificate-authority-data"] =
        json!(BASE64_STANDARD.encode(sandbox.read("ca.crt") + &ca.pem()));
    sandbox.write("both.kubeconfig", config.to_string())
}

#[test]
fn a_rotated_ca_loses_no_host_whichever_packet_its_agent_is_killed_at() {
    let hostgate = own();
    let (plane, site, _server) = (&hostgate.plane, hostgate.site(), hostgate.serve(""));
    let link = Relay::start(free_port(), &[plane.port]);
    // Hosts use this name, so that it can get a new certificate while the test's own client keeps the old.
    let [direct, relayed] = [plane.port, link.port].map(|port| format!("--server=https://localhost:{port}"));
    let [steady, killed] = [&direct, &relayed].map(|server| site.token(server));
    let _steady = site.agent("steady", &steady, FAST).spawn();
    let agent = site.agent("killed", &killed, FAST).spawn();
    let both = prepare_a_new_ca(plane);
    for (name, server) in [("steady", &direct), ("killed", &relayed)] {
        site.await_host(name, "Reporting");
        site.cli(&format!("host handover {name} --to-kubeconfig={both} {server}")).ok();
        assert_eq!(site.host(name)["status"]["handover"]["isMove"], false);
    }
    drop(agent);
    let credential = |name: &str, field: &str| state(&site, name)["current"][field].take();
    let [endpoint, certificate] = ["endpoint", "certificate"].map(|field| credential("steady", field));

    let serving = "--tls-sni-cert-key=new-server.crt,new-server.key:localhost";
    plane.restart(Part::ApiServer, serving);
    until("it trusts the new CA", || credential("steady", "endpoint") != endpoint);
    assert_eq!(credential("steady", "certificate"), certificate);
    plane.stop(Part::Controllers);
    plane.restart(Part::ApiServer, &format!("{serving} --client-ca-file=new-ca.crt"));
    plane.restart(
        Part::Controllers,
        "--cluster-signing-cert-file=new-ca.crt --cluster-signing-key-file=new-ca.key --kube-api-qps=500",
    );
    until("it has a certificate of the new CA", || credential("steady", "certificate") != certificate);
    await_reports(&site, "steady");

    let (key, certificate) = (credential("killed", "key"), credential("killed", "certificate"));
    let has_switched = || credential("killed", "certificate") != certificate;
    let mut packets = 0;
    while !has_switched() {
        link.die_after(Some(packets));
        let _agent = site.agent("killed", &killed, FAST).spawn();
        until("the link dies, or it has switched", || link.has_died() || has_switched());
        packets += 1;
    }
    link.die_after(None);
    let _agent = site.agent("killed", &killed, FAST).spawn();
    await_reports(&site, "killed");
    assert!(packets > 10 && credential("killed", "key") == key, "after {packets} packets");
}

#[test]
fn a_host_follows_to_another_cluster_only_once_its_host_has_moved() {
    let (site, other) = (site(), own());
    let (_server, there) = (other.serve("--max-cert-lifetime=24h"), other.site_named(&site.name));
    there.admin.create("/api/v1/namespaces", &json!({"metadata": {"name": site.name}})).ok();
    let token = site.token("--uses=0");
    let names = ["deleted", "moved", "revoked"];
    let agents = names.map(|name| site.agent(name, &token, FAST).spawn());
    names.iter().for_each(|name| drop(site.await_host(name, "Reporting")));
    let kubeconfig = other.plane.sandbox.path(Plane::KUBECONFIG).display().to_string();
    let mistyped = format!("--to-kubeconfig={kubeconfig} --server=https://127.0.0.1:{}", free_port());
    site.cli(&format!("host handover moved {mistyped} --timeout=1s")).ends(1, "would not follow");
    agents[1].says("cannot store the handover: cannot use https://127.0.0.1:");
    let stored = site.cli(&format!("host handover --all --to-kubeconfig={kubeconfig} -o json")).ok();
    assert_eq!(verdicts(&stored), names.map(|name| format!("{name} Stored")));
    assert!(names.iter().all(|name| site.host(name)["metadata"]["labels"][MOVE].is_string()));

    site.cli("host revoke revoked").ok();
    site.admin
        .await_object(&site.host_path("revoked"), "stays", |host| host["metadata"]["labels"][MOVE].is_null());
    site.admin.delete(&site.host_path("deleted")).ok();
    [0, 2].iter().for_each(|place| agents[*place].says("only certifies keys that Hosts hold"));

    let assigned = json!({"metadata": {"uid": null, "resourceVersion": null, "managedFields": null}});
    there.admin.create(&there.hosts(), &merged(site.host("moved"), assigned)).ok();
    await_reports(&site, "moved");
    assert_eq!(there.host("moved")["status"]["report"], Value::Null);
    site.admin.delete(&site.host_path("moved")).ok();
    let moved = there.await_host("moved", "Reporting");
    assert_eq!(moved["metadata"]["labels"][MOVE], Value::Null);
    assert_eq!(there.admin.list(&there.hosts()).len(), 1);

    // The token of the old cluster is still on its disk, and still live there.
    let [_, mut agent, _] = agents;
    there.admin.delete(&there.host_path("moved")).ok();
    agent.finish().ends(1, "was deleted");
    site.agent("moved", &token, "--once").run().ends(1, "was deleted");
    assert_eq!(site.admin.list(&site.hosts()).len(), 1);
}

#[test]
fn a_short_outage_of_the_old_server_moves_no_host_and_a_lasting_one_does() {
    let (hostgate, other) = (own(), own());
    let (server, _other_server) = (hostgate.serve("--leader-elect=false"), other.serve(""));
    let (site, there) = (hostgate.site_named("default"), other.site_named("default"));
    let (token, kubeconfig) = (site.token("--uses=2"), other.plane.sandbox.path(Plane::KUBECONFIG));
    let names = ["steady", "by-timer"];
    let [agent, by_timer] = names.map(|name| site.agent(name, &token, FAST).spawn());
    names.iter().for_each(|name| drop(site.await_host(name, "Reporting")));
    site.cli(&format!("host handover --all --to-kubeconfig={}", kubeconfig.display())).ok();
    drop(by_timer);
    for name in names {
        let assigned = json!({"metadata": {"uid": null, "resourceVersion": null, "managedFields": null}});
        there.admin.create(&there.hosts(), &merged(site.host(name), assigned)).ok();
    }
    let (old, has_moved) =
        (server_of(&site, "steady"), |name| !there.host(name)["status"]["report"].is_null());

    // Without its webhook, the API server answers each report with an error.
    drop(server);
    site.agent("by-timer", &token, "--once").run().ends(1, "failed calling webhook");
    agent.says("failed calling webhook");
    let server = hostgate.serve("--leader-elect=false");
    agent.says("reporting again");
    assert_eq!((names.map(has_moved), server_of(&site, "steady")), ([false; 2], old));

    drop(server);
    until("the outage has lasted", || has_moved("steady"));
    site.agent("by-timer", &token, "--once").run().ok();
    assert!(has_moved("by-timer"));
}

#[test]
fn a_box_that_missed_the_move_follows_with_a_renewal_half_made_or_by_a_recover_only_token() {
    let (hostgate, other) = (own(), own());
    hostgate.plane.sign_for("4m");
    let _servers = [hostgate.serve(""), other.serve("")];
    let (site, there) = (hostgate.site_named("default"), other.site_named("default"));
    let (token, kubeconfig) = (site.token("--uses=2"), other.plane.sandbox.path(Plane::KUBECONFIG));
    site.enrol("untold", &token);
    let agent = site.agent("renewing", &token, FAST).spawn();
    site.await_host("renewing", "Reporting");
    site.cli(&format!("host handover renewing --to-kubeconfig={}", kubeconfig.display())).ok();
    drop(agent);

    // The power goes between the new certificate's first report and the write that makes it the current one.
    let old = state(&site, "renewing")["current"].take();
    make_renewal_due(&site, "renewing");
    site.enrol("renewing", &token);
    let new = state(&site, "renewing")["current"].take();
    assert_ne!(old["key"], new["key"]);
    edit_state(&site, "renewing", json!({"current": old, "next": new}));

    for name in ["untold", "renewing"] {
        let assigned = json!({"metadata": {"uid": null, "resourceVersion": null, "managedFields": null}});
        let tidy = |host: &Value| host["spec"]["identity"]["pending"].is_null();
        there
            .admin
            .create(
                &there.hosts(),
                &merged(site.admin.await_object(&site.host_path(name), "is tidy", tidy), assigned),
            )
            .ok();
        site.admin.delete(&site.host_path(name)).ok();
    }
    site.agent("renewing", &token, "--once").run().ok();
    site.agent("untold", &token, "--once").run().ends(1, "was deleted");
    let rescue = there.token("--recover-only");
    site.sandbox.write(&token.file, there.sandbox.read(&rescue.file));
    site.agent("untold", &token, "--once").run().ok();
    ["untold", "renewing"].iter().for_each(|name| drop(there.await_host(name, "Reporting")));
}
