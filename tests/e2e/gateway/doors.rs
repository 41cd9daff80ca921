//! Hosts change between the direct way and the gateway.

use testbed::until;

use super::{await_link, is_linked, own};
use crate::support::{
    disk::state,
    provisioner::{Provisioner, await_applied, await_reports},
};

#[test]
fn a_host_moves_to_the_gateway_and_back_and_runs_nothing_again() {
    let hostgate = own();
    let (server, site) = (hostgate.serve(""), hostgate.site());
    let (token, provisioner) = (site.token("--direct --cluster=edge"), Provisioner::new(&site));
    site.add_cluster("edge", &[("version", "v1.34.0")]);
    let mut agent = site.agent("box", &token, &provisioner.flags()).spawn();
    await_applied(&site, "box", "v1.34.0");
    let recording = site.admin.record(&[&site.hosts()]);
    let server_of_the_box = || state(&site, "box")["current"]["endpoint"]["server"].take();
    let direct = server_of_the_box();

    assert_eq!(site.cli("host handover --all --gateway -o json").json()[0]["message"], "it has changed over");
    await_link(&site, "box");
    // The bootstrap kubeconfig still names the API server.
    drop(agent);
    agent = site.agent("box", &token, &provisioner.flags()).spawn();
    server.await_metric("gateway_links_opened_total", 2);
    assert_eq!(server_of_the_box(), format!("https://127.0.0.1:{}", hostgate.gateway_port));

    site.cli("host handover --all --direct").ok();
    until("it is back", || server_of_the_box() == direct);
    server.await_metric("gateway_links", 0);
    await_reports(&site, "box");
    assert!(agent.is_running() && !is_linked(&site.host("box")));
    assert_eq!(provisioner.runs(), ["initial v1.34.0"]);
    assert!(recording.history().iter().all(|host| testbed::condition(host, "Ready")["status"] == "True"));
}

#[test]
fn a_box_that_cannot_reach_the_gateway_stays_and_the_command_says_so() {
    let hostgate = own();
    let (_server, site) = (hostgate.serve(""), hostgate.site());
    let agent = site.agent("box", &site.token("--direct"), "--interval=200ms").spawn();
    site.await_host("box", "Reporting");
    let nowhere = format!("https://127.0.0.1:{}", testbed::free_port());
    site.cli(&format!("host handover box --gateway --server={nowhere} --timeout=3s"))
        .ends(1, "would not follow");
    agent.says(&format!("cannot use {nowhere}"));
    await_reports(&site, "box");
}

#[test]
fn tokens_are_the_old_kind_again_once_the_gate_is_off() {
    let hostgate = own();
    hostgate.serve("").process.terminate();
    let _server = hostgate.plane.sandbox.task(&hostgate.binary, &format!(
        "serve --feature-gates=SecureAccess=true --listen=127.0.0.1:0 --metrics-listen=127.0.0.1:0 --kubeconfig={}",
        testbed::Installation::KUBECONFIG
    )).spawn();
    let site = hostgate.site();
    let api_server = format!("https://127.0.0.1:{}", hostgate.plane.port);
    until("tokens lead to the API server", || site.cli("token create").ok().contains(&api_server));
}
