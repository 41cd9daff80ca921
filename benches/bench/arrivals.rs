//! Machines that wait in one Cluster, whose boxes arrive one by one.

use std::{thread::sleep, time::Duration};

use serde_json::json;
use testbed::{Installation, Server, condition};

use crate::{
    binary,
    measure::{judge, show},
    serving,
    usage::{await_rest, cpu_milliseconds, writes},
};

/// A request, its approval, its signature, the Host, its certificate's record, the Events `Joined` and `Bound`, and
/// the Host's `Ready`.
const WRITES_OF_A_JOIN: usize = 8;
/// The first, and those of the run's start and end.
const REPORTS: usize = 3;
/// So that hostgate cannot take the work for two boxes together.
const BETWEEN_BOXES: Duration = Duration::from_millis(1200);

/// For each Machine: hostgate's CPU in milliseconds, the writes beyond the box's join and reports, and the conflicts.
fn cost(hostgate: &Installation, server: &Server, machines: usize) -> [f64; 3] {
    let site = hostgate.site();
    site.add_bootstrap_data();
    site.add_provisioned_cluster("edge");
    let await_state = |name: &str, reason: &str| {
        let path = format!("{}/{name}", site.hostgate_machines());
        site.admin.await_object(&path, reason, |machine| condition(machine, "Ready")["reason"] == reason);
    };
    for name in (0..machines).map(|number| format!("node-{number:03}")) {
        site.add_machine(&name, "edge", json!({}));
        await_state(&name, "WaitingForHost");
    }
    let token = site.token("--cluster=edge --uses=0");
    let read = || {
        await_rest(server);
        [
            cpu_milliseconds(server.process.id()),
            writes(&hostgate.plane) as f64,
            hostgate.plane.conflicts() as f64,
        ]
    };
    let before = read();
    for number in 0..machines {
        await_state(
            &site.scripted_box(&format!("box-{number:03}"), &token).bootstraps("Succeeded"),
            "Provisioned",
        );
        sleep(BETWEEN_BOXES);
    }
    let after = read();
    let [cpu, writes, conflicts] =
        std::array::from_fn(|index| (after[index] - before[index]) / machines as f64);
    [cpu, writes - (WRITES_OF_A_JOIN + REPORTS) as f64, conflicts]
}

pub fn run() {
    let hostgate = Installation::with_the_provider(binary());
    let server = serving::serve(&hostgate, 0);
    let [_warm_up, few, many] = [5, 15, 150].map(|machines| cost(&hostgate, &server, machines));
    show("CPU a Machine: of 15, of 150", format!("{:.1} ms, {:.1} ms", few[0], many[0]));
    judge("150 / 15", many[0] / few[0], ..=1.5);
    for (machines, [_, writes, conflicts]) in [(15, few), (150, many)] {
        judge(&format!("writes a Machine, of {machines}"), writes, ..=10.0);
        judge(&format!("conflicts a Machine, of {machines}"), conflicts, ..1.0);
    }
}
