//! What a host's certificate can do, and for how long.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use testbed::{Api, CSRS, Door, Site, condition, merged, text, through_both_doors, until};

use crate::support::{own, own_behind, site, site_behind};

#[track_caller]
fn assert_dead(site: &Site<'_>, name: &str, certificate: &Api, code: u16, denial: &str) {
    let refusal = match (code, denial) {
        (404, _) => "not found",
        (_, "HostRevoked") => "HostRevoked",
        _ => "CertificateNot",
    };
    site.report_as(certificate, name, json!({})).refused(code, refusal);
    assert_eq!(site.machine(name).ask(certificate).verdict(), denial, "{name}");
}

#[test]
fn a_host_can_write_its_own_report_and_nothing_else() {
    let (site, elsewhere) = (site(), site());
    let token = site.token("--uses=2");
    let (host, _) = (site.enrol("box", &token), site.enrol("other", &token));
    elsewhere.add_host("box", json!({}));
    let ignored = json!({"metadata": {"labels": {"hostgate.dev/ignore": "true"}}});
    for path in [site.host_path("box"), site.host_path("other"), format!("/api/v1/namespaces/{}", site.name)]
    {
        site.admin.patch(&path, ignored.clone()).ok();
    }
    let before = site.await_host("box", "Reporting");
    let own_status = format!("{}/status", site.host_path("box"));

    for (site, other) in [(&site, "other"), (&elsewhere, "box")] {
        for fields in [json!({}), json!({"status": {"report": {"os": "x"}}})] {
            site.update_status_as(&host, other, fields).refused(403, "NotOwner");
        }
    }
    for change in [
        json!({"spec": {"clusterName": "edge"}}),
        json!({"metadata": {"labels": {"rack": "1"}}}),
        json!({"status": {"conditions": []}}),
        json!({
            "status": {"lastDenial": {"time": "2030-01-01T00:00:00Z", "reason": "r", "message": "m", "request": "r"}},
        }),
        json!({"status": {"report": null}}),
    ] {
        let fields = merged(json!({"status": {"report": {"os": "x"}}}), change);
        site.update_status_as(&host, "box", fields).refused(403, "NotAReport");
    }
    let secrets = "/api/v1/namespaces/kube-system/secrets".to_owned();
    for path in
        [site.hosts(), site.host_path("box"), own_status.clone(), site.clusters(), secrets, CSRS.into()]
    {
        host.read(&path).refused(403, "cannot");
        token.api.read(&path).refused(403, "cannot");
    }
    host.patch(&site.host_path("box"), json!({})).refused(403, "cannot patch");
    host.delete(&site.host_path("box")).refused(403, "cannot delete");
    host.create(&site.hosts(), &json!({})).refused(403, "cannot create");
    host.call("PUT", &format!("{CSRS}/any/approval"), &json!({})).refused(403, "cannot update");
    host.patch(&own_status, json!({})).refused(403, "cannot patch");
    site.report_as(&token.api, "box", json!({})).refused(403, "cannot update");
    assert_eq!(site.host("box"), before);

    let forged = json!({"receivedAt": "2099-01-01T00:00:00Z", "credentialID": "forged"});
    let report = site.report_as(&host, "box", forged).ok()["status"]["report"].take();
    assert_eq!(report["credentialID"], before["status"]["report"]["credentialID"]);
    assert!(text(&report["receivedAt"]).as_str() < "2099");
    let after = site.host("box");
    assert_eq!(after["metadata"]["managedFields"], before["metadata"]["managedFields"]);
    assert_eq!(
        [&after["spec"], &after["status"]["conditions"]],
        [&before["spec"], &before["status"]["conditions"]]
    );
}

through_both_doors!(after_renewal_revoke_reset_or_deletion_the_old_certificate_is_dead_also_after_a_restart);
fn after_renewal_revoke_reset_or_deletion_the_old_certificate_is_dead_also_after_a_restart(door: Door) {
    let hostgate = own_behind(door);
    let server = hostgate.serve("--leader-elect=false");
    let site = hostgate.site();
    let token = site.token("--uses=5 --cluster=edge --label=rack=7");
    let [_, revoked, reset, deleted] =
        ["renewed", "revoked", "reset", "deleted"].map(|name| site.enrol(name, &token));
    site.age_certificate("renewed");
    let renewed = site.login_from_disk("renewed");
    site.report_as(&renewed, "renewed", json!({})).ok();
    let successor = site.enrol("renewed", &token);
    site.cli("host revoke revoked").ends(0, &format!("its token {} is still live", token.id));
    let for_the_reset = site.token_in(&site.cli("host reset reset").ok());
    site.admin.delete(&site.host_path("deleted")).ok();
    let check = |deleted_code| {
        assert_dead(&site, "renewed", &renewed, 403, "NotOwner");
        assert_dead(&site, "revoked", &revoked, 403, "HostRevoked");
        assert_dead(&site, "reset", &reset, 403, "NotOwner");
        assert_dead(&site, "deleted", &deleted, deleted_code, "NotOwner");
        site.report_as(&successor, "renewed", json!({})).ok();
    };
    check(404);
    drop(server);
    let _server = hostgate.serve("--leader-elect=false");
    // Behind the old requests in its token's lane.
    assert_eq!(site.machine("renewed").ask(&token.api).verdict(), "NameTaken");
    check(404);
    assert!(site.host("reset")["spec"]["identity"].is_null());

    // Twice: a restart does not make the agent use the token that it still has.
    for (name, why) in
        [("revoked", "is revoked"), ("reset", "it was reset"), ("deleted", "was deleted")].repeat(2)
    {
        site.agent(name, &token, "").run().ends(1, why);
    }
    assert_eq!(site.used(&token), 4);
    assert_eq!(site.machine("revoked").ask(&token.api).verdict(), "HostRevoked");
    site.cli("host reset revoked").ends(1, "--unrevoke");

    assert_eq!(site.machine("other").ask(&for_the_reset.api).verdict(), "OutOfScope");
    site.enrol("reset", &for_the_reset);
    site.agent("new-disk", &token, "--name=deleted --once").run().ok();
    check(403);
    let host = site.host("reset");
    assert_eq!([&host["spec"]["clusterName"], &host["metadata"]["labels"]["rack"]].map(text), ["edge", "7"]);
}

through_both_doors!(a_request_that_was_pending_undoes_no_removal_and_a_finalizer_saves_no_certificate);
fn a_request_that_was_pending_undoes_no_removal_and_a_finalizer_saves_no_certificate(door: Door) {
    let hostgate = own_behind(door);
    let _door = hostgate.keep_the_door_open();
    let (server, site) = (hostgate.serve("--leader-elect=false"), hostgate.site());
    let token = site.token("--uses=9");
    let finalized = site.enrol("finalized", &token);
    site.admin
        .patch(&site.host_path("finalized"), json!({"metadata": {"finalizers": ["example.com/wipe"]}}))
        .ok();
    let machines = ["deleted", "revoked", "reset"].map(|name| site.machine(name));
    machines.iter().for_each(|machine| assert_eq!(machine.ask(&token.api).verdict(), "Joined"));
    drop(server);
    let pending = machines.each_ref().map(|machine| machine.ask(&token.api));
    site.kubectl("delete host deleted finalized --wait=false").run().ok();
    site.cli("host revoke revoked").ok();
    site.cli("host reset reset").ok();

    let _server = hostgate.serve("--leader-elect=false");
    assert_eq!(pending.map(|request| request.verdict()), ["HostRemoved", "HostRevoked", "NotOwner"]);
    assert_dead(&site, "finalized", &finalized, 403, "NotOwner");
    assert_eq!((machines[0].ask(&token.api).verdict(), site.used(&token)), ("HostRemoved".into(), 4));
}

through_both_doors!(the_new_certificate_retires_the_old_by_reporting_and_needs_no_controller_for_it);
fn the_new_certificate_retires_the_old_by_reporting_and_needs_no_controller_for_it(door: Door) {
    let hostgate = own_behind(door);
    hostgate.hold_the_lease();
    let (_webhooks, controllers) = (hostgate.serve(""), hostgate.replica("--leader-elect=false"));
    let site = hostgate.site();
    let old = site.enrol("box", &site.token(""));
    let next = site.machine("box");
    let new = next.login(&next.ask(&old));
    site.admin.await_object(&site.host_path("box"), "holds both", |host| {
        host["spec"]["identity"]["pending"]["certificates"][0]["credentialID"].is_string()
    });
    site.report_as(&old, "box", json!({})).ok();
    drop(controllers);
    site.report_as(&new, "box", json!({})).ok();
    site.report_as(&old, "box", json!({})).refused(403, "CertificateNotHeld");
}

through_both_doors!(a_resent_request_spends_nothing_and_does_not_displace_the_certificate_in_use);
fn a_resent_request_spends_nothing_and_does_not_displace_the_certificate_in_use(door: Door) {
    let site = site_behind(door);
    let (token, other_token, machine) = (site.token(""), site.token(""), site.machine("box"));
    let in_use = machine.login(&machine.ask(&token.api));
    until("it reports", || site.report_as(&in_use, "box", json!({})).code == 200);
    for sender in [&token, &other_token].repeat(6) {
        let request = machine.ask(&sender.api);
        assert_eq!(request.verdict(), "Joined");
        request.certificate();
    }
    site.report_as(&in_use, "box", json!({})).ok();
    assert_eq!((site.used(&token), site.used(&other_token)), (1, 0));
}

through_both_doors!(of_two_clones_only_one_lives_on_and_a_host_that_was_off_past_its_end_recovers_for_free);
fn of_two_clones_only_one_lives_on_and_a_host_that_was_off_past_its_end_recovers_for_free(door: Door) {
    let site = site_behind(door);
    let token = site.token("--uses=2");
    site.enrol("box", &token);
    for file in ["kubeconfig", "state.json"] {
        let path = site.sandbox.path(&format!("{}/{file}", site.disk("box")));
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    site.age_certificate("box");
    site.sandbox.task("cp", &format!("-a {} {}", site.disk("box"), site.disk("clone"))).run().ok();
    site.enrol("box", &token);
    site.agent("clone", &token, "--name=box").run().ends(1, "a clone of this disk has renewed");

    site.enrol("sleeper", &token);
    site.expire_certificate("sleeper");
    site.cli(&format!("token revoke {}", token.id)).ok();
    until("the token is unknown", || token.api.read("/api").code == 401);
    site.agent("sleeper", &token, "--once").run().ends(1, "it has expired, was revoked");
    let spare = site.token("");
    site.report_as(&site.enrol("sleeper", &spare), "sleeper", json!({})).ok();
    assert_eq!(site.used(&spare), 0);
    site.cli("host revoke sleeper").ends(0, &format!("its token {} is still live", spare.id));
}

#[test]
fn after_a_start_ready_stays_true_for_one_timeout_but_a_release_needs_a_fresh_report() {
    let hostgate = own();
    let server = hostgate.serve("--leader-elect=false");
    let site = hostgate.site();
    site.enrol("box", &site.token("--cluster=edge"));
    let reported: jiff::Timestamp =
        text(&site.await_host("box", "Reporting")["status"]["report"]["receivedAt"]).parse().unwrap();
    drop(server);
    let timeout = jiff::SignedDuration::from_secs(5);
    until("the report is stale", || jiff::Timestamp::now() > reported + timeout);
    let (restarted, _server) =
        (jiff::Timestamp::now(), hostgate.serve("--leader-elect=false --host-timeout=5s"));
    site.add_cluster("edge", &[]);
    site.await_cluster("edge", "WaitingForNodes", "box has stopped reporting");
    let ready = condition(&site.await_host("box", "ReportTimedOut"), "Ready");
    let changed: jiff::Timestamp = text(&ready["lastTransitionTime"]).parse().unwrap();
    assert!(changed.as_second() >= (restarted + timeout).as_second());
}
