//! `hostgate status`.

use serde_json::json;
use testbed::until;

use crate::support::{site, words};

#[test]
fn it_lists_each_cluster_with_its_phase_and_hosts() {
    let site = site();
    site.add_cluster("a", &[("min-hosts", "2")]);
    site.add_cluster("b", &[]);
    site.try_cluster("c", json!({"spec": {"paused": true}})).ok();
    for name in ["a", "b"] {
        site.add_ready_host(name, json!({"spec": {"clusterName": name}}));
        site.await_host(name, "Reporting");
    }
    site.await_cluster("a", "WaitingForNodes", "");
    site.await_cluster("b", "HostsReported", "");
    let expected = [
        "NAME PHASE HOSTS REASON RUNNING WANTED PROBLEM",
        "a Waiting 1/2 WaitingForNodes - - -",
        "b Released 1/1 PlanPending - - b has yet to apply its plan",
        "c Unmanaged - - - - -",
    ];
    assert_eq!(words(&site.cli("status").ok()), expected);
    assert!(words(&site.cli("status -A").ok()).contains(&format!("{} {}", site.name, expected[1])));
    let first = site.cli("status -o json").json()[0].take();
    assert_eq!(
        json!([first["name"], first["phase"], first["ready"], first["needed"]]),
        json!(["a", "Waiting", 1, 2])
    );
}

#[test]
fn with_a_name_it_says_why_in_one_screen_and_follows_changes() {
    let site = site();
    site.add_cluster("edge", &[("min-hosts", "3"), ("initial-host", "master")]);
    assert!(site.cli("status edge").ok().contains("No live token leads here"));
    site.add_host("expected", json!({"spec": {"clusterName": "edge"}}));
    let token = site.token("--cluster=edge");
    site.enrol("first", &token);
    site.agent("late", &token, "--once").run().ends(1, "TokenExhausted");
    site.await_host("first", "Reporting");
    site.await_cluster("edge", "WaitingForNodes", "1 of 3");
    let screen = site.cli("status edge").ok();
    let lines = words(&screen);
    for start in ["expected NotJoined never", "master NotJoined never", "first Ready", "late: denied"] {
        assert!(lines.iter().any(|line| line.starts_with(start)), "{start}:\n{screen}");
    }
    assert!(lines.len() <= 24 && screen.contains("the initial Host master has not joined"), "{screen}");

    let mut watcher = site.hostgate.cli(&format!("status edge --watch -n {}", site.name)).spawn();
    until("it shows the wait", || watcher.stdout().contains("Waiting, 1/3"));
    site.cli("release edge").ok();
    until("it shows the release", || watcher.stdout().contains("Released, 1/3"));
    watcher.terminate();
    watcher.finish().ok();
}

#[test]
fn a_denial_shows_only_where_its_token_leads_and_a_deleted_host_is_not_ready() {
    let site = site();
    for (name, selector) in [("spares", "pool=spare"), ("unrelated", "pool=other"), ("any", "")] {
        site.add_cluster(name, &[("host-selector", selector), ("min-hosts", "9")]);
    }
    for (name, flags) in [("labelled", "--label=pool=spare"), ("bare", "")] {
        site.agent(name, &site.token(&format!("--existing-only {flags}")), "--once")
            .run()
            .ends(1, "OutOfScope");
    }
    let denied = |cluster: &str| {
        let screen = site.cli(&format!("status {cluster}")).ok();
        ["labelled", "bare"].map(|name| screen.contains(&format!("{name}: denied")))
    };
    assert_eq!(["spares", "unrelated", "any"].map(denied), [[true, false], [false, false], [true, false]]);

    site.add_ready_host(
        "kept",
        json!({"metadata": {"finalizers": ["example.com/wipe"]}, "spec": {"clusterName": "any"}}),
    );
    site.await_host("kept", "Reporting");
    site.admin.delete(&site.host_path("kept")).ok();
    let status = site.cli("status any -o json").json();
    assert_eq!((&status["ready"], &status["hosts"][0]["state"]), (&json!(0), &json!("Deleting")));
}

#[test]
fn while_hostgate_is_down_a_box_that_has_missed_its_reports_does_not_pass_for_healthy() {
    let hostgate = crate::support::own();
    let (server, site) = (hostgate.serve(""), hostgate.site());
    site.add_cluster("edge", &[]);
    let agent = site.agent("box", &site.token("--cluster=edge"), "--interval=1s").spawn();
    site.cli("status edge --wait=80s").ok();
    drop((agent, server));
    // Three minutes pass. Only the webhook would keep the test from saying so.
    site.admin.delete(testbed::MUTATING).ok();
    let earlier = jiff::Timestamp::now() - std::time::Duration::from_mins(3);
    let (path, aged) =
        (format!("{}/status", site.host_path("box")), json!({"status": {"report": {"receivedAt": earlier}}}));
    testbed::until("the report is old", || site.admin.patch(&path, aged.clone()).code == 200);
    site.cli("status edge --wait=1s").ends(1, "box has stopped reporting");
    assert_eq!(site.cli("host list -o json").json()[0]["state"], "NotReady");
}
