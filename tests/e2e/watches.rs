//! A load balancer between hostgate and the API server that resets its watches, or holds them back.

use serde_json::json;
use testbed::{condition, until};

use crate::support::own;

const LIST_OF_HOSTS: &str = "/hosts?&limit=100";
const WATCH_OF_HOSTS: &str = "/hosts?&watch=true";

#[test]
fn a_watch_that_is_reset_resumes_without_a_list_and_a_dead_host_does_not_stay_ready() {
    let hostgate = own();
    hostgate.hold_the_lease();
    let (_webhooks, site) = (hostgate.serve(""), hostgate.site());
    let replica = hostgate.observed_replica("--host-timeout=8s");
    let agent = site.agent("box", &site.token(""), "--interval=200ms").spawn();
    site.await_host("box", "Reporting");
    drop(agent);
    let mut resets = 0;
    until("the dead Host is no longer ready", || {
        let watches = replica.reads_of(WATCH_OF_HOSTS);
        replica.cut_watches();
        until("the watch resumes", || replica.reads_of(WATCH_OF_HOSTS) > watches);
        resets += 1;
        // The pace of the resets: well within the timeout, yet with time to listen in between.
        std::thread::sleep(std::time::Duration::from_secs(2));
        resets > 2 && condition(&site.host("box"), "Ready")["reason"] == "ReportTimedOut"
    });
    assert_eq!(replica.reads_of(LIST_OF_HOSTS), 1);
}

#[test]
fn watches_that_deliver_nothing_are_noticed_and_mended_and_no_live_host_flips() {
    let hostgate = own();
    hostgate.hold_the_lease();
    let (_webhooks, site) = (hostgate.serve(""), hostgate.site());
    let replica = hostgate.observed_replica("--host-timeout=25s");
    let _agent = site.agent("box", &site.token("--cluster=edge"), "--interval=500ms").spawn();
    site.await_host("box", "Reporting");
    let recording = site.admin.record(&[&site.hosts()]);
    replica.hold_watches();
    site.add_cluster("edge", &[]);
    site.await_cluster("edge", "HostsReported", "");
    replica.server.process.says("the watch has stalled");
    assert!(recording.history().iter().all(|host| condition(host, "Ready")["status"] == json!("True")));
}
