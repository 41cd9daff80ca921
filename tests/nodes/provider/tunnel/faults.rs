//! Replicas die, readers stall, and other programs undo what a box needs.

use lab::Management;
use testbed::{Process, Server, until};

use super::{Fleet, LAB, management, shared};
use crate::lab;

fn resident_mebibytes(server: &Server) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.process.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.split_whitespace().next().unwrap().parse::<u64>().unwrap() / 1024
}

#[test]
fn the_tunnel_outlives_its_replica_and_stalled_readers_and_says_which_leg_is_down() {
    let lab = lab();
    let management = management(&lab);
    let entrance = management.serve_without_links("--host-timeout=30s");
    let [first, second] = [(); 2].map(|()| Management::replica(&management, "--host-timeout=30s"));
    let (fleet, shop) = (Fleet::without_a_cluster(&lab, &management), lab.shop());
    let (name, host) = (fleet.add_tunnel(), fleet.join_in(&shop, "box"));
    fleet.await_site("SiteReachable", "NoControlPlane", "");
    fleet.run_node("m", &host, true);
    fleet.await_site("SiteReachable", "APIServerDown", "box is linked, but its API server does not answer");
    let server = host.stand_in_api_server(&name);
    fleet.add_kubeconfig(&name, &server);
    assert_eq!(fleet.await_answer(&name), "box");
    let bytes = |replica: &Server| replica.metric(r#"tunnel_bytes_total{direction="from_site"}"#);
    assert!(bytes(&first) > 0.0 && bytes(&entrance) == 0.0);

    drop(first);
    assert_eq!(fleet.curl(&name, "who").run().ok(), "box");
    for _ in 0..5 {
        fleet.site.cli("connect edge -- true").ok();
    }

    let before = resident_mebibytes(&second);
    let stall = |_| {
        let reader = fleet.curl(&name, "endless").spawn();
        until("the reader gets bytes", || !reader.stdout().is_empty());
        reader.freeze();
        reader
    };
    let cuts = || second.metric(r#"tunnel_refusals_total{reason="Stalled"}"#);
    let mut stalled = Vec::from_iter((0..8).map(stall));
    assert_eq!((fleet.curl(&name, "who").run().ok(), cuts()), ("box".into(), 0.0));
    stalled.extend((0..24).map(stall));
    until("the largest holders are cut", || cuts() >= 8.0);
    assert_eq!(fleet.curl(&name, "who").run().ok(), "box");
    assert!(fleet.site.cli("host logs box").ok().contains("the bootstrap succeeded"));
    assert_eq!(second.metric("gateway_links_opened_total"), 1.0);
    assert!(
        resident_mebibytes(&second) < before + 110,
        "{before} MiB became {}",
        resident_mebibytes(&second)
    );
    drop(stalled);
    second.await_metric("tunnel_streams", 0);

    let upload = |_| fleet.curl(&name, "deaf").arg("-HExpect:").arg("-T/dev/zero").spawn();
    let mut uploads = Vec::from_iter((0..24).map(upload));
    until("the box cuts some", || {
        uploads.iter_mut().map(Process::is_running).filter(|runs| !runs).count() >= 8
    });
    assert_eq!(fleet.curl(&name, "who").run().ok(), "box");
    assert!(fleet.site.cli("host logs box").ok().contains("the bootstrap succeeded"));
    assert_eq!(second.metric("gateway_links_opened_total"), 1.0);
    drop(uploads);

    shop.set_uplink(false);
    fleet.await_site("SiteReachable", "NoLink", "box has no link");
    assert!(fleet.site.cli("status edge").ok().contains("SiteUnreachable: box has no link to the gateway"));
    fleet.site.cli("connect edge -- true").ends(1, "box has no link to the gateway");
    shop.set_uplink(true);
    assert_eq!(fleet.await_answer(&name), "box");
}

#[test]
fn a_boxs_service_keeps_the_name_and_the_address_without_the_agent_and_a_cleaning_removes_them() {
    let (fleet, shop) = (shared(), LAB.shop());
    let name = fleet.add_tunnel();
    let [first, second, mut worker] = ["first", "second", "worker"].map(|name| fleet.join_in(&shop, name));
    let before = crate::stock::state(&worker);
    fleet.run_node("a", &first, true);
    fleet.run_node("w", &worker, false);
    fleet.run_node("b", &second, true);
    let (first_server, _second_server) =
        (first.stand_in_api_server(&name), second.stand_in_api_server(&name));
    until("the worker knows both", || {
        worker.read("/etc/hostgate/control-planes") == "10.254.0.1\n10.254.0.3\n"
    });

    worker.sh("systemctl disable --now hostgate-agent; apt-get -qq update; apt-get -qq install curl").ok();
    shop.set_uplink(false);
    worker.power_cycle();
    let request = format!("curl -sk --max-time 9 https://{name}:7445/who");
    until("the worker reaches the first", || worker.sh(&request).stdout == "first");
    worker.sh("sed -i /tunnel-/d /etc/hosts; ip address flush to 10.254.0.2").ok();
    drop(first_server);
    until("the worker reaches the second", || worker.sh(&request).stdout == "second");

    shop.set_uplink(true);
    worker.sh("systemctl enable --now hostgate-agent").ok();
    fleet.delete_node("w");
    crate::stock::assert_is_stock_again(&worker, &before);
    assert!(!worker.sh("ss -ltn").ok().contains(":7445"));
}
