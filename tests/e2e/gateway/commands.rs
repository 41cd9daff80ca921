//! How the commands choose between the two doors.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use testbed::{Door, Site, documents, text, until};

use crate::support::{column, disk::state, provisioner::Provisioner, site, site_behind, words};

fn cluster_of(kubeconfig: &str) -> Value {
    documents(kubeconfig)[0]["clusters"][0]["cluster"].clone()
}

#[test]
fn a_token_for_the_gateway_names_its_address_and_ca_and_a_closed_door_is_refused() {
    let (behind, direct) = (site_behind(Door::Gateway), site());
    let authority = BASE64_STANDARD.encode(&behind.hostgate.authority(Door::Gateway)[0]);
    let published = format!("https://127.0.0.1:{}", behind.hostgate.gateway_port);
    for (flags, server) in [("", published.as_str()), ("--server=https://edge.test", "https://edge.test")] {
        let printed = cluster_of(&behind.cli(&format!("token create {flags}")).ok());
        assert_eq!(printed, json!({"server": server, "certificate-authority-data": authority}));
    }
    behind.cli("token create --server=https://edge.test/k8s").ends(1, "with no path");

    [&behind, &direct].iter().for_each(|site| _ = site.add_host("box", json!({})));
    for command in ["token create", "host reset box", "host handover box"] {
        behind.cli(&format!("{command} --direct")).ends(1, "DirectAccess is off");
    }
    direct.cli("host handover box --gateway").ends(1, "this cluster has no gateway");
    assert_eq!(
        [&behind, &direct].map(|site| column(&site.cli("token list -o json").json(), "id").len()),
        [2, 0]
    );
}

#[test]
fn a_linked_host_shows_as_linked_and_not_by_its_last_report() {
    let site = site_behind(Door::Gateway);
    site.add_cluster("edge", &[]);
    let _agent = site.agent("box", &site.token("--cluster=edge"), "").spawn();
    site.await_health("edge", "Healthy", "");
    assert!(words(&site.cli("host list").ok())[1].starts_with("box edge Ready linked"));
    assert!(words(&site.cli("status edge").ok()).iter().any(|line| line.starts_with("box Ready linked")));
    let shown = site.cli("host get box").ok();
    assert!(shown.contains("Link:") && !shown.contains("Reported:"), "{shown}");
    assert_eq!(site.cli("host get box -o json").json()["linked"], true);
}

/// Waits until the agent uses this port, and has reported through it.
#[track_caller]
fn await_door(site: &Site<'_>, name: &str, port: u16) {
    let is_linked = port == site.hostgate.gateway_port;
    until("it is behind that door", || {
        let host = site.cli(&format!("host get {name} -o json")).json();
        state(site, name)["current"]["endpoint"]["server"] == format!("https://127.0.0.1:{port}")
            && (host["state"] == "Ready" && (host["linked"] == true) == is_linked)
    });
}

#[test]
fn with_both_doors_open_the_commands_see_both_and_hosts_change_between_them() {
    let hostgate = super::own();
    let (server, site) = (hostgate.serve(""), hostgate.site());
    site.add_cluster("edge", &[("min-hosts", "2")]);
    let [direct, linked] =
        ["--direct", ""].map(|flag| site.token(&format!("--manual --cluster=edge {flag}")));
    assert_eq!(column(&site.cli("token list -o json").json(), "door"), ["direct", "gateway"]);
    let provisioner = Provisioner::new(&site);
    let _agents = [("a", &direct), ("b", &linked)]
        .map(|(name, token)| site.agent(name, token, &provisioner.flags()).spawn());
    until("both wait", || site.cli("status edge").ok().matches("pending approval").count() == 2);
    assert_eq!(column(&site.cli("host approve --all -o json").json(), "result"), ["approved"; 2]);
    site.await_health("edge", "Healthy", "");

    let keys = || column(&site.cli("host list -o json").json(), "key");
    let before = keys();
    for (flag, port) in [
        ("--gateway", hostgate.gateway_port),
        ("--direct", hostgate.plane.port),
        ("--gateway", hostgate.gateway_port),
    ] {
        let outcomes = site.cli(&format!("host handover --all {flag} --timeout=60s -o json")).json();
        assert_eq!(column(&outcomes, "verdict"), ["Stored"; 2], "{flag}");
        ["a", "b"].iter().for_each(|name| await_door(&site, name, port));
    }
    assert_eq!((keys(), provisioner.inputs().len()), (before, 2));
    assert!(site.host("a")["metadata"]["labels"]["clusterctl.cluster.x-k8s.io/move"].is_null());

    // A JoinToken with a bootstrap token's id does not take the revoke that is meant for that.
    let mut decoy = site.admin.get(&linked.path());
    decoy["metadata"] = json!({"name": direct.id});
    site.admin.create(&site.join_tokens(), &decoy).ok();
    site.cli(&format!("token revoke {}", direct.id)).ends(1, "several tokens have this id");
    site.cli(&format!("token revoke {} --direct", direct.id)).ok();
    assert_eq!(site.admin.read(&direct.path()).code, 404);
    site.cli(&format!("token revoke {}", direct.id)).ok();

    // Nothing marks the Hosts while hostgate is down.
    drop(server);
    let long_ago = json!({"data": {"confirmedAt": "2020-01-01T00:00:00Z"}});
    site.admin.patch("/api/v1/namespaces/hostgate-system/configmaps/hostgate-gateway", long_ago).ok();
    assert_eq!(column(&site.cli("host list -o json").json(), "state"), ["NotReady"; 2]);
    assert_eq!(text(&site.cli("status edge -o json").json()["problems"][0]["reason"]), "HostsMissing");
}

#[test]
fn the_gateway_hands_the_agent_only_to_a_known_caller_and_a_script_needs_the_gateway() {
    let (behind, direct) = (site_behind(Door::Gateway), site());
    let token = behind.token("");
    let own = if cfg!(target_arch = "x86_64") { "amd64" } else { "arm64" };
    let fetch = |file: &str, secret: &str| {
        let url = format!("https://127.0.0.1:{}/agent/{file}", behind.hostgate.gateway_port);
        let curl = behind
            .sandbox
            .task("curl", &format!("-sk --path-as-is -o {} -w %{{http_code}} {url}", behind.name));
        curl.arg(format!("-HAuthorization: Bearer {}.{secret}", token.id)).run().ok()
    };
    assert_eq!(fetch(&format!("hostgate-linux-{own}.gz"), "0123456789abcdef"), "401");
    assert_eq!(
        [
            "hostgate-linux-riscv64.gz",
            "../../proc/self/environ",
            &format!("hostgate-linux-{own}.gz?sha256=0")
        ]
        .map(|file| fetch(file, &token.secret)),
        ["404"; 3]
    );
    assert_eq!(fetch(&format!("hostgate-linux-{own}.gz"), &token.secret), "200");
    let unpack = behind.sandbox.task("sh", "-c").arg(format!("gzip -d <{} | cmp - \"$0\"", behind.name));
    unpack.arg(&behind.hostgate.binary).run().ok();

    behind.cli("token create -o script --server=https://edge.test").ends(2, "neither --direct nor --server");
    direct.cli("token create -o script").ends(2, "needs the gateway");
    assert_eq!(column(&direct.cli("token list -o json").json(), "id").len(), 0);
}
