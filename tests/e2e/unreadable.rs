//! A report with a value that the schema takes, and hostgate's types do not.

use serde_json::json;
use testbed::{MUTATING, VALIDATING, text, until};

use crate::support::{audit_lines, own, site};

#[test]
fn such_a_report_is_refused() {
    let site = site();
    let host = site.enrol("box", &site.token(""));
    site.add_host("plain", json!({}));
    for odd in [json!({"cpus": 1.0000000001}), json!({"memoryBytes": 1.0000000001})] {
        site.report_as(&host, "box", odd.clone()).refused(422, "expected i64");
        site.report_as(site.admin, "plain", odd).refused(422, "expected i64");
    }
}

#[test]
fn a_host_that_has_one_stored_is_listed_as_unreadable_and_can_be_revoked_or_mended() {
    let hostgate = own();
    let (server, site) = (hostgate.serve("--log-format=json"), hostgate.site());
    let token = site.token("--cluster=edge --uses=2");
    let [mended, _] = ["mended", "stolen"].map(|name| site.enrol(name, &token));
    site.add_cluster("edge", &[]);
    site.await_cluster("edge", "HostsReported", "");
    // As release 0.1.0 let it through.
    let webhooks = [MUTATING, VALIDATING].map(|path| (path, site.admin.get(path)["webhooks"].take()));
    webhooks.iter().for_each(|(path, _)| drop(site.admin.patch(path, json!({"webhooks": []})).ok()));
    for name in ["mended", "stolen"] {
        let path = format!("{}/status", site.host_path(name));
        until("it is stored", || {
            site.admin.patch(&path, json!({"status": {"report": {"cpus": 1.0000000001}}})).code == 200
        });
    }
    webhooks.iter().for_each(|(path, all)| drop(site.admin.patch(path, json!({"webhooks": all})).ok()));

    let listed = site.cli("host list -o json").json();
    assert_eq!([&listed[0]["state"], &listed[1]["state"]], ["Unreadable"; 2]);
    assert!(text(&listed[0]["defect"]).contains("status.report.cpus"), "{listed}");
    site.await_health("edge", "HostsMissing", "stolen cannot be read");
    site.cli("host revoke stolen").ok();
    site.await_host("stolen", "Revoked");
    until("a good report is taken", || site.report_as(&mended, "mended", json!({"cpus": 1})).code == 200);
    assert_eq!(site.cli("host get mended -o json").json()["state"], "Ready");
    assert!(audit_lines(&server, &site, "stolen").iter().all(|line| line["action"] != "Deleted"));
}
