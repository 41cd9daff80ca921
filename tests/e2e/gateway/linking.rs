//! One link, while nothing fails.

use serde_json::json;
use testbed::{text, until};

use super::{await_link, await_renewals, own};
use crate::support::{
    provisioner::{Provisioner, await_applied},
    revision, with_clock,
};

#[test]
fn a_linked_host_gets_its_orders_unasked_and_stays_ready_without_a_write() {
    let hostgate = own();
    let (server, site) = (hostgate.serve("--host-timeout=8s"), hostgate.site());
    let (token, provisioner) = (site.token("--cluster=edge"), Provisioner::new(&site));
    let agent = site.agent("box", &token, &provisioner.flags().replace("200ms", "1h")).spawn();
    await_link(&site, "box");
    server.await_metric("gateway_links", 1);
    for version in ["v1.33.4", "v1.34.0"] {
        match version {
            "v1.33.4" => drop(site.add_cluster("edge", &[("version", version)])),
            _ => site.annotate("edge", &[("version", version)]),
        }
        await_applied(&site, "box", version);
    }
    assert_eq!(provisioner.runs(), ["initial v1.33.4", "initial v1.34.0"]);

    await_renewals(&site, 3);
    let settled = site.host("box");
    await_renewals(&site, 24);
    assert_eq!(revision(&site.host("box")), revision(&settled));
    site.await_health("edge", "Healthy", "");

    drop(agent);
    site.await_host("box", "ReportTimedOut");
    server.await_metric("gateway_links", 0);
}

#[test]
fn a_report_that_a_restore_has_dropped_is_sent_again() {
    let hostgate = own();
    let (_server, site) = (hostgate.serve(""), hostgate.site());
    let _agent = site.agent("box", &site.token(""), "--interval=1h").spawn();
    let before = await_link(&site, "box");
    site.admin.patch(&format!("{}/status", site.host_path("box")), json!({"status": null})).ok();
    let after = await_link(&site, "box");
    assert_eq!(after["status"]["report"]["agent"], before["status"]["report"]["agent"]);
    assert!(after["status"]["clonedAt"].is_null());
}

#[test]
fn a_revocation_a_reset_and_a_deletion_each_end_the_link_and_tell_the_agent_why() {
    let hostgate = own();
    let (server, site) = (hostgate.serve(""), hostgate.site());
    let token = site.token("--uses=3");
    for (name, words) in [("revoked", "is revoked"), ("reset", "no longer holds"), ("deleted", "was deleted")]
    {
        let mut agent = site.agent(name, &token, "--interval=1h").spawn();
        await_link(&site, name);
        match name {
            "revoked" => site.cli("host revoke revoked").ok(),
            "reset" => site.cli("host reset reset").ok(),
            _ => site.kubectl("delete host deleted").run().ok(),
        };
        agent.finish().ends(1, words);
        server.await_metric("gateway_links", 0);
    }
}

#[test]
fn a_replica_that_is_full_takes_reports_by_request() {
    let hostgate = own();
    let (server, site) = (hostgate.serve("--gateway-max-links=1"), hostgate.site());
    let token = site.token("--uses=2");
    let first = site.agent("first", &token, "").spawn();
    await_link(&site, "first");
    let _second = site.agent("second", &token, "--interval=500ms").spawn();
    let host = site.await_host("second", "Reporting");
    assert!(host["status"]["report"]["agent"]["isLinked"].is_null());
    assert!(server.metric(r#"gateway_refusals_total{reason="Full"}"#) >= 1.0);
    drop(first);
    await_link(&site, "second");
}

#[test]
fn a_box_whose_clock_is_years_off_joins_and_is_told() {
    let hostgate = own();
    let (_server, site) = (hostgate.serve(""), hostgate.site());
    let token = site.token("--uses=2");
    for (name, offset, words) in [("early", "-20y", "behind"), ("late", "+40y", "ahead of")] {
        let agent = with_clock(site.agent(name, &token, ""), offset).spawn();
        await_link(&site, name);
        agent.says(&format!("day(s) {words} the gateway's; set the clock"));
    }
    let elsewhere = site.cli(&format!("token create --server=https://127.0.0.1:{}", hostgate.port)).ok();
    let file = site.sandbox.write("elsewhere", elsewhere);
    let agent = format!("agent --once --name=lost --state-dir=lost --bootstrap-kubeconfig={file}");
    site.sandbox.task(&hostgate.binary, &agent).run().ends(1, "is not signed by the CA in the kubeconfig");
}

#[test]
fn a_token_is_deleted_when_it_ends() {
    let hostgate = own();
    let (_server, site) = (hostgate.serve(""), hostgate.site());
    let [short, long] = ["2s", "1h"].map(|ttl| site.cli(&format!("token create --ttl={ttl} -o json")).json());
    let path = |token: &serde_json::Value| {
        format!("/apis/hostgate.dev/v1alpha1/namespaces/{}/jointokens/{}", site.name, text(&token["id"]))
    };
    until("it is gone", || site.admin.read(&path(&short)).code == 404);
    assert_eq!(site.admin.read(&path(&long)).code, 200);
}
