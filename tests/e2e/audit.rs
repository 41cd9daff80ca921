//! The trail of what happens to a Host.

use jiff::Timestamp;
use serde_json::{Value, json};
use testbed::{Door, Site, text, through_both_doors, until};

use crate::support::{audit_lines, count, own, person, server_behind, site_behind};

/// Each line about the Host, as "ACTION" or "ACTION by USER".
fn trail(site: &Site<'_>, host: &str) -> Vec<String> {
    let brief = |line: &Value| {
        text(&line["action"]) + &line["by"].as_str().map_or(String::new(), |by| format!(" by {by}"))
    };
    audit_lines(server_behind(site.hostgate.door()), site, host).iter().map(brief).collect()
}

through_both_doors!(who_joined_when_with_which_token_and_who_revoked_it_is_on_the_host_and_in_the_log);
fn who_joined_when_with_which_token_and_who_revoked_it_is_on_the_host_and_in_the_log(door: Door) {
    let site = site_behind(door);
    let (alice, bob) =
        (person(&site, "alice", "hostgate-operator"), person(&site, "bob", "hostgate-operator"));
    let (token, before) = (site.token(""), Timestamp::now().as_second());
    site.enrol("box", &token);
    site.cli(&format!("host revoke box --kubeconfig={alice}")).ok();
    // Neither an edit of the note nor its removal changes the name.
    let forged = json!({"Revoked": {"user": "carol", "time": Timestamp::now()}}).to_string();
    for edit in [format!("hostgate.dev/changed-by={forged}"), "hostgate.dev/changed-by-".into()] {
        site.kubectl(&format!("annotate host box --overwrite --kubeconfig={bob} {edit}")).run().ok();
    }
    // Nor does a status that cannot be read, which the API server would drop.
    let smuggled = json!({
        "metadata": {"annotations": {"hostgate.dev/changed-by": forged}},
        "status": {"report": {"cpus": "many"}},
    });
    site.admin.patch(&site.host_path("box"), smuggled).ok();

    let host = site.cli("host get box -o json").json();
    let joined = text(&host["joinedAt"]).parse::<Timestamp>().unwrap().as_second();
    assert!((before..=Timestamp::now().as_second()).contains(&joined));
    assert_eq!([&host["tokenID"], &host["changedBy"]["Revoked"]["user"]].map(text), [&token.id, "alice"]);
    assert!(site.cli("host get box").ok().contains("Revoked by alice at"));
    until("both are logged", || trail(&site, "box") == ["Joined", "Revoked by alice"]);
    assert_eq!(audit_lines(server_behind(door), &site, "box")[0]["token_id"], token.id);

    site.add_host("other", json!({}));
    site.kubectl(&format!(
        r#"patch host other --type=merge -p={{"spec":{{"revoked":true}}}} --kubeconfig={bob}"#
    ))
    .run()
    .ok();
    until("kubectl leaves a trace too", || trail(&site, "other") == ["Revoked by bob"]);
}

through_both_doors!(each_step_in_a_hosts_life_is_one_line_and_one_event);
fn each_step_in_a_hosts_life_is_one_line_and_one_event(door: Door) {
    let site = site_behind(door);
    site.add_cluster("edge", &[]);
    site.add_host("box", json!({"spec": {"clusterName": "edge"}}));
    let token = site.token("--manual");
    let mut agent = site.agent("box", &token, "--cleanup=/bin/true --interval=200ms").spawn();
    until("it asks", || site.cli("host requests").ok().contains("Pending"));
    site.cli("host approve box").ok();
    site.await_health("edge", "Healthy", "");
    let certified = testbed::documents(&site.sandbox.read(&format!("{}/kubeconfig", site.disk("box"))));
    assert_eq!(site.machine("box").ask(&testbed::Api::new(&certified[0])).verdict(), "Renewed");
    site.admin.delete(&site.cluster_path("edge")).ok();
    assert_eq!(site.cli("host clean box -o json").json()[0]["result"], "ordered");
    site.admin.await_object(&site.host_path("box"), "is free", |host| host["spec"]["clusterName"].is_null());
    site.cli("host revoke box").ok();
    agent.finish().ends(1, "is revoked");
    assert!(text(&site.cli("host reset box --unrevoke -o json").json()["kubeconfig"]).contains("token:"));

    let expected = [
        "Bound by admin",
        "Approved by admin",
        "Joined",
        "Planned",
        "Renewed",
        "CleanupOrdered by admin",
        "Cleaned",
        "Unbound",
        "Revoked by admin",
        "Reset by admin",
        "Unrevoked by admin",
    ];
    until("all are Events", || site.events("box").len() >= expected.len());
    assert_eq!(trail(&site, "box"), expected);
    for action in expected.map(|line| line.split(' ').next().unwrap()) {
        assert_eq!(count(&site.events("box"), action), 1, "{action}");
    }
    site.admin.delete(&site.host_path("box")).ok();
    until("the deletion is logged", || trail(&site, "box").last().unwrap() == "Deleted");
}

#[test]
fn a_revoke_while_hostgate_is_down_is_signed_and_a_start_replays_nothing() {
    let hostgate = own();
    let site = hostgate.site();
    site.cli("host revoke stolen").ends(1, "add --absent");
    site.cli(&format!(
        "host revoke stolen --absent --kubeconfig={}",
        person(&site, "alice", "hostgate-operator")
    ))
    .ok();
    assert_eq!(site.cli("host get stolen -o json").json()["changedBy"]["Revoked"]["user"], "alice");

    let server = hostgate.serve("--log-format=json");
    assert_eq!(site.machine("stolen").ask(&site.token("").api).verdict(), "HostRevoked");
    until("the denial is logged", || !audit_lines(&server, &site, "stolen").is_empty());
    site.admin.delete(&site.host_path("stolen")).ok();
    let actions =
        || Vec::from_iter(audit_lines(&server, &site, "stolen").iter().map(|line| text(&line["action"])));
    until("only what is new is logged", || actions() == ["Denied", "Deleted"]);
}
