//! How soon a standby takes over a large fleet from a leader that is killed.

use std::time::Duration;

use serde_json::json;
use testbed::{Installation, Server, within};

use crate::{
    binary,
    measure::{judge, milliseconds, show},
    sites::{HOSTS_IN_A_SITE, Sites},
    usage::await_rest,
};

const SITES: usize = 1000;
const LEASE_SECONDS: f64 = 10.0;
const FLAGS: &str = "--host-timeout=2h";

fn seconds_until(what: &str, is_so: impl Fn() -> bool) -> f64 {
    milliseconds(|| within(Duration::from_mins(10), what, || is_so().then_some(()))) / 1000.0
}

pub fn run() {
    let hostgate = Installation::with_the_provider(binary());
    let site = hostgate.site();
    Sites::prepare(&site).add(0..SITES);
    let knows_all = |server: &Server| server.metric("hosts_ready") >= (SITES * HOSTS_IN_A_SITE) as f64;
    let leader = hostgate.replica(FLAGS);
    let cold = seconds_until("all are listed", || knows_all(&leader));
    let standby = hostgate.serve(FLAGS);
    site.add_ready_host("late", json!({"spec": {"clusterName": "late"}}));
    [&leader, &standby].into_iter().for_each(await_rest);

    drop(leader);
    let [leads, releases] = std::thread::scope(|scope| {
        let leads = scope.spawn(|| seconds_until("it leads", || standby.metric("leader") == 1.0));
        site.add_cluster("late", &[]);
        let releases = seconds_until("it releases", || site.cluster("late")["spec"]["paused"] != true);
        [leads.join().unwrap(), releases]
    });
    seconds_until("it has counted all", || knows_all(&standby));
    judge("from kill -9 until the standby leads, s", leads, ..=LEASE_SECONDS);
    show("from then until it has released a Cluster, s", format!("{:.1}", releases - leads));
    show("a new replica reads these 10,000 Hosts in, s", format!("{cold:.1}"));
}
