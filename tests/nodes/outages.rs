//! Power cuts and deletions under the shipped template's MachineHealthCheck.

use std::time::Duration;

use lab::{Fleet, PATIENCE};
use serde_json::{Value, json};
use testbed::{Site, condition, until, within};

use crate::{
    clusters::{FAST, INFRASTRUCTURE, MACHINES, apply, machine_on},
    lab,
};

const SILENCE: Duration = Duration::from_secs(15);
/// `kubeadm reset` empties this folder.
const DATA: &str = "/var/lib/kubelet/shop.db";

/// Returns once the condition has had this status for twice the health check's timeout.
#[track_caller]
fn outlast_the_timeout(site: &Site<'_>, path: &str, kind: &str, status: &str) {
    within(PATIENCE, &format!("{kind} has long been {status}"), || {
        let found = condition(&site.admin.get(path), kind);
        let since: jiff::Timestamp = found["lastTransitionTime"].as_str()?.parse().ok()?;
        (found["status"] == status && jiff::Timestamp::now() > since + 2 * SILENCE).then_some(())
    });
}

#[test]
fn neither_a_worker_that_is_off_nor_a_site_that_was_loses_a_machine_and_a_deletion_drains_first() {
    let lab = lab();
    let fleet = Fleet::start_with(&lab, &lab.kubernetes, "--host-timeout=30s");
    let site = fleet.site();
    apply(
        &site,
        fleet.generate("edge", 1, 1, &[("NODE_SILENCE_TIMEOUT_SECONDS", &SILENCE.as_secs().to_string())]),
    );
    let token = site.token("--cluster=edge --uses=3");
    let [mut first, mut worker, spare] = ["box-1", "box-2", "box-3"].map(|name| fleet.boot(name));
    for host in [&first, &worker] {
        fleet.join(host, &token, FAST);
        site.await_host(&host.name, "Reporting");
    }
    let cluster = fleet.await_nodes("edge", 2);
    site.cli("status edge --wait=80s").ok();
    let name = machine_on(&fleet, "box-2").unwrap();
    let (machine, own) = (format!("{MACHINES}/{name}"), format!("{INFRASTRUCTURE}/hostgatemachines/{name}"));
    let node = || cluster.admin.get("/api/v1/nodes/box-2")["metadata"]["uid"].take();
    let (recording, node_before) = (site.admin.record(&[MACHINES, &site.hosts()]), node());
    worker.write(DATA, "today's sales");
    let assert_nothing_is_lost = |worker: &lab::TestBox<'_>| {
        fleet.await_nodes("edge", 2);
        site.cli("status edge --wait=80s").ok();
        assert!(recording.history().iter().all(|object| object["metadata"]["deletionTimestamp"].is_null()));
        assert_eq!((node(), worker.read(DATA)), (node_before.clone(), "today's sales".into()));
    };

    worker.power_off();
    outlast_the_timeout(&site, &machine, "NodeReady", "Unknown");
    site.cli("status edge --wait=1s").ends(1, "box-2 has stopped reporting");
    worker.power_on();
    assert_nothing_is_lost(&worker);

    // The site goes dark box by box. It comes back with a spare, and with the worker last.
    worker.power_off();
    until("its Node is silent", || condition(&site.admin.get(&machine), "NodeReady")["status"] == "Unknown");
    first.power_off();
    outlast_the_timeout(&site, &site.cluster_path("edge"), "RemoteConnectionProbe", "False");
    fleet.join(&spare, &token, FAST);
    first.power_on();
    outlast_the_timeout(&site, &site.cluster_path("edge"), "RemoteConnectionProbe", "True");
    assert_eq!(condition(&site.admin.get(&own), "Replaceable")["reason"], "SiteJustBack");
    worker.power_on();
    assert_nothing_is_lost(&worker);

    // The garbage collector then deletes the HostgateMachine at once, if it may.
    site.admin.call("DELETE", &machine, &json!({"propagationPolicy": "Foreground"})).ok();
    within(PATIENCE, "the Machine is gone", || (site.admin.read(&machine).code == 404).then_some(()));
    let first_with = |pointer: &str| {
        let has_it = |object: &Value| object.pointer(pointer).is_some();
        recording.history().iter().position(has_it).unwrap_or_else(|| panic!("nothing has had {pointer}"))
    };
    assert!(first_with("/status/deletion/nodeDrainStartTime") < first_with("/spec/cleanup"));
}
