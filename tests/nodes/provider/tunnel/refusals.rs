//! What cannot work says so where the user looks.

use lab::{Boot, Management, Manager};
use serde_json::json;

use super::{Fleet, LAB, shared};
use crate::{lab, provider::CONSENT};

#[test]
fn a_tunnel_without_the_gateway_says_so() {
    let fleet = crate::provider::shared_without_a_cluster();
    fleet.add_site(json!({"tunnel": true}));
    fleet.await_site("Ready", "GatewayOff", "Gateway=true");
    assert!(fleet.site.cli("status edge").ok().contains("tunnel needs the gateway"));
    let path = fleet.path("HostgateCluster", "edge");
    fleet.site.admin.patch(&path, json!({"spec": {"tunnel": null}})).refused(422, "tunnel cannot change");
    fleet
        .site
        .admin
        .patch(&path, json!({"spec": {"nodeCIDR": "10.0.0.0/8"}}))
        .refused(422, "nodeCIDR cannot change");
}

#[test]
fn a_host_without_a_link_gets_no_machine_behind_a_tunnel_until_it_has_one() {
    let lab = lab();
    let management =
        Management::start(&lab, "SecureAccess=true,Provider=true,Gateway=true", &[Manager::Core]);
    let _server = management.serve("");
    let fleet = Fleet::without_a_cluster(&lab, &management);
    fleet.add_tunnel();
    let host = lab.boot("box", Boot::Systemd);
    host.enable_agent(&fleet.kubeconfig("--direct --cluster=edge"), "--run-bootstrap --interval=1s");
    fleet.add_node("m", "box", true);
    fleet.await_machine("m", "WaitingForHost", "box has no link");
    assert!(fleet.site.cli("status edge").ok().contains("hostgate host handover --gateway"));
    fleet.site.cli("host handover --all --gateway").ok();
    fleet.await_machine("m", "Provisioned", "");
}

#[test]
fn a_node_cidr_that_is_too_small_or_collides_says_so_and_changes_nothing() {
    let site = |range: &str| {
        let fleet = shared();
        fleet.add_site(json!({"tunnel": true, "nodeCIDR": range}));
        fleet
    };
    let tiny = site("10.254.0.0/31");
    tiny.await_site("Ready", "InvalidNodeCIDR", "too small");
    assert!(tiny.site.cli("status edge").ok().contains("too small"));

    let (colliding, shop) = (site("192.168.0.0/16"), LAB.shop());
    let host = colliding.join_in(&shop, "box");
    let before = crate::stock::state(&host);
    colliding.add_node("m", "box", true);
    colliding.await_machine("m", "BootstrapFailed", "collides with this box's own network 192.168.1.0/24");
    crate::stock::assert_is_as_it_was(&host, &before);

    let small = site("10.254.0.0/30");
    let boxes = ["a", "b", "c"].map(|name| small.join_in(&shop, name));
    let _light = small.boot("light", "--cluster=edge", CONSENT);
    ["a", "b"].iter().for_each(|name| small.add_node(name, name, false));
    let mut addresses = ["a", "b"]
        .map(|name| small.await_machine(name, "Provisioned", "")["spec"]["claim"]["address"].to_string());
    addresses.sort();
    assert_eq!(addresses, [r#""10.254.0.1/30""#, r#""10.254.0.2/30""#]);
    small.add_node("c", "c", false);
    small.await_machine("c", "WaitingForAddress", "too small");
    assert!(small.site.cli("status edge").ok().contains("NoAddress"));
    small.add_node("light", "light", false);
    small.await_machine("light", "WaitingForHost", "has no systemd");

    // A box that has not been cleaned keeps its address, though its Machine is gone.
    boxes[0].sh("systemctl stop hostgate-agent").ok();
    let vanishing = small.path("HostgateMachine", "a");
    small.site.admin.delete(&small.path("Machine", "a")).ok();
    small.await_machine("a", "CleaningUp", "");
    small.site.admin.patch(&vanishing, json!({"metadata": {"finalizers": null}})).ok();
    small.await_gone("Machine", "a");
    small.add_node("d", "c", false);
    small.delete_node("c");
    small.await_machine("d", "WaitingForAddress", "not clean yet");
    boxes[0].sh("systemctl start hostgate-agent").ok();
    small.await_machine("d", "Provisioned", "");
}
