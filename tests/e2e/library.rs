//! `examples/embed.rs`: another controller that uses the library, and not the binary.

use std::path::Path;

use serde_json::json;
use testbed::{Door, Installation, until};

use crate::support::{BINARY, WAITING, gate};

testbed::through_both_doors!(the_example_serves_the_webhooks_with_its_own_check_source_and_provisioner);

fn the_example_serves_the_webhooks_with_its_own_check_source_and_provisioner(door: Door) {
    let (hostgate, example) =
        (Installation::behind(door, BINARY), Path::new(BINARY).with_file_name("examples").join("embed"));
    assert!(example.exists(), "build it first: cargo build --examples");
    let site = hostgate.site();
    hostgate.cli("certs --out=certs").run().ok();
    hostgate.trust(&site.sandbox.read("certs/ca.crt"));
    let gateway =
        if door == Door::Gateway { format!("127.0.0.1:{}", hostgate.gateway_port) } else { String::new() };
    let controller =
        site.sandbox.task(&example, &format!("controller 127.0.0.1:{} certs {gateway}", hostgate.port));
    let _controller = controller.env("KUBECONFIG", Installation::KUBECONFIG).spawn();
    until("the webhooks answer", || site.try_cluster("metal", json!({})).code == 201);
    assert_eq!(gate(&site.cluster("metal")), WAITING);

    until("tokens can be made", || site.cli("token create").code == Some(0));
    let token = site.token("--cluster=metal");
    site.agent("box", &token, "--once").run().ends(1, "(PolicyDenied): name the host sn-SERIAL");
    assert_eq!(
        site.machine("sn-2").ask_with(&token.api, json!({"spec": {"usages": ["server auth"]}})).verdict(),
        "InvalidUsage"
    );
    let agent = site.sandbox.task(&example, &format!("agent {} state sn-1", token.file)).spawn();
    site.await_cluster("metal", "HostsReported", "");
    until("it is provisioned", || agent.stdout() == "becoming the initial host\n");

    let vendor = |machines: &str| {
        json!({
            "metadata": {"annotations": {"example.com/machines-delivered": machines, "hostgate.dev/min-hosts": "2"}},
        })
    };
    site.try_cluster("rented", vendor("1")).ok();
    site.await_cluster("rented", "WaitingForNodes", "1 of 2 hosts ready; waiting for the vendor");
    site.admin.patch(&site.cluster_path("rented"), vendor("2")).ok();
    site.await_cluster("rented", "HostsReported", "");
}
