//! What must come before a wipe, and whose word counts for one.

use serde_json::json;
use testbed::{Site, text, until};

use super::{SHARED, await_condition, delete_machine, own_path, site};
use crate::support::audit_lines;

fn trail(site: &Site<'_>) -> String {
    let lines = audit_lines(&SHARED.1, site, "box");
    Vec::from_iter(lines.iter().map(|line| format!("{}: {}", text(&line["action"]), line["message"])))
        .join("\n")
}

#[test]
fn a_hostgate_machine_cannot_be_deleted_before_its_node_is_drained() {
    let site = site();
    site.add_machine("m", "edge", json!({}));
    let mut host = site.scripted_box("box", &site.token("--cluster=edge"));
    host.bootstraps("Succeeded");
    await_condition(&site, "m", "Ready", "Provisioned", "");
    site.admin.delete(&own_path(&site, "m")).refused(403, "delete its Machine");
    delete_machine(&site, "m", || host.cleans(json!({})));
    until("the wipe is logged", || trail(&site).contains("it has wiped what it ran"));
}

#[test]
fn when_another_disk_has_taken_the_name_the_trail_says_that_the_first_was_never_cleaned() {
    let site = site();
    site.add_machine("m", "edge", json!({}));
    site.scripted_box("box", &site.token("--cluster=edge")).bootstraps("Succeeded");
    await_condition(&site, "m", "Ready", "Provisioned", "");
    let mut other = site.scripted_box("box", &site.token_in(&site.cli("host reset box").ok()));
    delete_machine(&site, "m", || other.cleans(json!({})));
    until("the end is logged", || trail(&site).contains("Cleaned"));
    assert!(
        trail(&site).contains("was never cleaned") && !trail(&site).contains("has wiped"),
        "{}",
        trail(&site)
    );
}

#[test]
fn a_cloned_host_gets_no_machine_and_only_the_box_that_ran_one_can_confirm_its_cleaning() {
    let site = site();
    let mut original = site.scripted_box("box", &site.token("--cluster=edge"));
    let mut copy = original.copy();
    site.add_machine("m", "edge", json!({}));
    original.bootstraps("Succeeded");
    await_condition(&site, "m", "Ready", "Provisioned", "");
    copy.says(json!({}));
    await_condition(&site, "m", "HostReporting", "DiskReplaced", "a copy");
    original.says(json!({}));
    await_condition(&site, "m", "HostReporting", "Cloned", "");
    assert_eq!(site.machine("box").ask(&copy.api).verdict(), "HostCloned");

    site.add_machine("next", "edge", json!({}));
    delete_machine(&site, "m", || {
        copy.cleans(json!({"foundNothing": true}));
        original.says(json!({"cleanupError": "it is still at it"}));
        await_condition(&site, "m", "Ready", "CleaningUp", "it is still at it");
        original.cleans(json!({"cleanupError": null}));
    });
    site.admin.await_object(&site.host_path("box"), "is freed", |host| host["spec"]["machine"].is_null());
    await_condition(&site, "next", "Ready", "WaitingForHost", "box is cloned");
}
