//! A replica whose controllers hang. Stopping one thread of another process needs root.

use lab::Management;
use serde_json::json;
use testbed::until;

/// Stops the main thread, which runs the controllers, and leaves the others running.
const STOP_THREAD: &str = "import ctypes, sys, time
SEIZE, INTERRUPT = 0x4206, 0x4207
assert [ctypes.CDLL(None).ptrace(call, int(sys.argv[1]), None, None) for call in (SEIZE, INTERRUPT)] == [0, 0]
time.sleep(600)";

#[test]
fn a_leader_whose_controllers_hang_fails_its_probe_and_gives_the_lease_to_a_standby() {
    let lab = crate::lab();
    let management = Management::start(&lab, "SecureAccess=true", &[]);
    let (hostgate, site) = (&management.hostgate, management.hostgate.site());
    let leader = hostgate.serve("");
    leader.await_metric("leader", 1);
    let standby = hostgate.replica("");
    site.add_ready_host("box", json!({"spec": {"clusterName": "edge"}}));
    site.await_host("box", "Reporting");
    assert_eq!((leader.probe("/healthz").0, standby.metric("leader")), (200, 0.0));

    let _tracer =
        site.sandbox.task("python3", "-c").arg(STOP_THREAD).arg(leader.process.id().to_string()).spawn();
    let status = format!("/proc/{}/status", leader.process.id());
    until("the thread is stopped", || std::fs::read_to_string(&status).unwrap().contains("tracing stop"));
    // The webhooks that this passes are still those of the hung replica.
    site.add_cluster("edge", &[]);
    until("the probe fails", || leader.probe("/healthz").0 == 503);
    assert!(leader.probe("/healthz").1.contains("hangs"));
    site.await_cluster("edge", "HostsReported", "");
    assert_eq!((standby.probe("/healthz").0, standby.metric("leader")), (200, 1.0));
}
