//! Mishaps and restores, none of which may wipe a box or run its data again.

use serde_json::{Value, json};
use testbed::{merged, text};

use super::{CONSENT, Fleet};

/// What a backup keeps of an object.
pub fn backup(object: Value) -> Value {
    let assigned = json!({
        "uid": null, "resourceVersion": null, "creationTimestamp": null, "managedFields": null, "ownerReferences": null,
    });
    merged(object, json!({"metadata": assigned, "status": null}))
}

/// Pauses the Cluster, and returns once both hostgate and Cluster API leave this Machine alone.
#[track_caller]
pub fn pause(fleet: &Fleet<'_>, machine: &str) {
    fleet.set_paused(true);
    fleet.await_condition(machine, "Paused", "Paused", "");
    fleet.site.admin.await_object(&fleet.path("Machine", machine), "is paused", |it| {
        testbed::condition(it, "Paused")["status"] == "True"
    });
}

/// Deletes an object past its finalizers.
fn erase(fleet: &Fleet<'_>, path: &str) {
    let admin = fleet.site.admin;
    admin.call("DELETE", path, &json!({"propagationPolicy": "Orphan"})).ok();
    testbed::until("it is gone", || {
        let mut finalizers = admin.read(path).body["metadata"]["finalizers"].take();
        finalizers.as_array_mut().into_iter().for_each(|all| all.retain(|it| it == "orphan"));
        admin.patch(path, json!({"metadata": {"finalizers": finalizers}})).code == 404
    });
}

#[test]
fn a_stray_deletion_of_a_hostgate_machine_or_a_host_wipes_nothing() {
    let fleet = super::shared();
    let (site, mut member) = (&fleet.site, fleet.boot("box", "--cluster=edge", CONSENT));
    let recording = site.admin.record(&[&site.hosts()]);
    fleet.add_machine("m", json!({}));
    fleet.await_machine("m", "Provisioned", "");

    site.admin.delete(&site.host_path("box")).ok();
    fleet.await_condition("m", "HostReporting", "HostMissing", "does not exist");
    member.kubeconfig = fleet.kubeconfig("");
    member.restart();
    fleet.await_condition("m", "HostReporting", "Reporting", "");

    let path = fleet.path("HostgateMachine", "m");
    site.admin.delete(&path).refused(403, "delete its Machine");
    pause(&fleet, "m");
    site.admin.delete(&path).ok();
    fleet.set_paused(false);
    fleet.await_machine("m", "Provisioned", "its deletion waits for its Machine's");
    site.admin.patch(&path, json!({"metadata": {"finalizers": null}})).ok();
    assert!(text(&fleet.await_state("box", "Dirty")["dirty"]).contains("hostgate host clean"));
    site.cli("host clean box").ends(1, "runs the Machine m");
    site.admin.delete(&fleet.path("Machine", "m")).ok();
    fleet.await_gone("Machine", "m");
    fleet.add_machine("next", json!({"hostSelector": {}}));
    fleet.await_machine("next", "WaitingForHost", "box is dirty");
    fleet.await_reports("box");
    assert!(recording.history().iter().all(|host| host["spec"]["cleanup"].is_null()));
    assert_eq!((member.runs().concat(), member.wipes()), ("m".into(), 0));

    site.cli("host clean box").ok();
    fleet.await_machine("next", "Provisioned", "");
    assert_eq!(member.wipes(), 1);
}

#[test]
fn neither_an_older_host_nor_a_move_or_restore_under_new_uids_wipes_or_runs_anything() {
    let fleet = super::shared();
    let (site, mut member) = (&fleet.site, fleet.boot("box", "--cluster=edge", CONSENT));
    let recording = site.admin.record(&[&site.hosts()]);
    fleet.add_machine("first", json!({}));
    fleet.await_machine("first", "Provisioned", "");
    site.admin.delete(&fleet.path("Machine", "first")).ok();
    fleet.add_machine("second", json!({}));
    let id = fleet.await_machine("second", "Provisioned", "")["spec"]["claim"]["id"].take();
    let await_mended = |member: &super::Member<'_>| {
        site.admin.await_object(&site.host_path("box"), "has its Machine again", |host| {
            host["spec"]["machine"]["id"] == id && host["spec"]["cleanup"].is_null()
        });
        fleet.await_state("box", "Ready");
        fleet.await_reports("box");
        assert_eq!((member.runs().join(" "), member.wipes()), ("first second".into(), 1));
    };

    // From before any Machine, and from the moment of the first one's order to clean.
    let history = recording.history();
    let joined = history.iter().find(|host| host["status"]["report"].is_object());
    for older in [joined, history.iter().find(|host| host["spec"]["cleanup"].is_object())] {
        member.agent = None;
        site.admin.delete(&site.host_path("box")).ok();
        site.admin.create(&site.hosts(), &backup(older.unwrap().clone())).ok();
        member.restart();
        await_mended(&member);
    }

    // The order of `clusterctl move`: pause, copy, mark, delete. A restore has the same effect without the mark.
    for is_a_move in [true, false] {
        pause(&fleet, "second");
        let objects = [
            ("HostgateMachine", "second"),
            ("Machine", "second"),
            ("HostgateCluster", "edge"),
            ("Cluster", "edge"),
        ];
        let saved = objects.map(|(kind, name)| backup(site.admin.get(&fleet.path(kind, name))));
        for (kind, name) in objects {
            if is_a_move {
                let mark = json!({"clusterctl.cluster.x-k8s.io/delete-for-move": ""});
                site.admin.patch(&fleet.path(kind, name), json!({"metadata": {"annotations": mark}})).ok();
            }
            erase(&fleet, &fleet.path(kind, name));
        }
        fleet.await_state("box", "Dirty");
        // A move also replaces the Host's record of who wrote which field.
        site.admin.patch(&site.host_path("box"), json!({"metadata": {"managedFields": [{}]}})).ok();
        for ((kind, _), object) in objects.into_iter().zip(saved).rev() {
            fleet.create(kind, object);
        }
        fleet.set_paused(false);
        assert_eq!(
            fleet.await_machine("second", "Provisioned", "")["status"]["initialization"]["provisioned"],
            true
        );
        await_mended(&member);
    }
}

#[test]
fn a_paused_restore_from_before_a_claim_shows_the_box_as_dirty_and_its_machine_can_go_unharmed() {
    let fleet = super::shared();
    let (site, mut member) = (&fleet.site, fleet.boot("box", "--cluster=edge", CONSENT));
    fleet.await_state("box", "Ready");
    let unclaimed = backup(site.host("box"));
    fleet.add_machine("m", json!({}));
    fleet.await_machine("m", "Provisioned", "");
    let spare = fleet.boot("spare", "--cluster=edge", CONSENT);
    fleet.await_state("spare", "Ready");
    pause(&fleet, "m");

    member.agent = None;
    ["Machine", "HostgateMachine"].iter().for_each(|kind| erase(&fleet, &fleet.path(kind, "m")));
    site.admin.delete(&site.host_path("box")).ok();
    site.admin.create(&site.hosts(), &unclaimed).ok();
    fleet.add_bare_machine("m", json!({}), json!({}));
    member.restart();
    fleet.await_state("box", "Dirty");

    site.admin.delete(&fleet.path("Machine", "m")).ok();
    fleet.set_paused(false);
    fleet.await_gone("Machine", "m");
    fleet.add_machine("replacement", json!({}));
    fleet.await_machine("replacement", "Provisioned", "");
    fleet.await_reports("box");
    assert_eq!((member.runs().concat(), member.wipes()), ("m".into(), 0));
    assert_eq!(spare.runs(), ["replacement"]);
}

#[test]
fn a_restore_that_keeps_the_old_owner_references_loses_the_machine_and_wipes_nothing() {
    let fleet = super::shared();
    let (site, member) = (&fleet.site, fleet.boot("box", "--cluster=edge", CONSENT));
    let recording = site.admin.record(&[&site.hosts()]);
    fleet.add_machine("m", json!({}));
    fleet.await_machine("m", "Provisioned", "");
    pause(&fleet, "m");

    let kinds = ["Machine", "HostgateMachine"];
    let saved = kinds.map(|kind| site.admin.get(&fleet.path(kind, "m")));
    kinds.iter().for_each(|kind| erase(&fleet, &fleet.path(kind, "m")));
    for (kind, object) in kinds.into_iter().zip(saved) {
        let mut owners = object["metadata"]["ownerReferences"].clone();
        // Its Cluster would have a new UID too.
        owners[0]["uid"] = json!("00000000-0000-0000-0000-000000000000");
        fleet.create(kind, merged(backup(object), json!({"metadata": {"ownerReferences": owners}})));
    }
    site.admin.await_object(&fleet.path("Machine", "m"), "is collected", |it| {
        it["metadata"]["deletionTimestamp"].is_string()
    });
    fleet.set_paused(false);
    fleet.await_gone("Machine", "m");
    fleet.await_state("box", "Dirty");
    fleet.await_reports("box");
    assert!(recording.history().iter().all(|host| host["spec"]["cleanup"].is_null()) && member.wipes() == 0);
}

#[test]
fn a_new_disk_under_an_old_name_gets_no_machine_while_the_old_one_could_remove_its_node() {
    let fleet = super::shared();
    let old = fleet.boot("box", "--cluster=edge", CONSENT);
    fleet.add_machine("first", json!({}));
    fleet.await_machine("first", "Provisioned", "");
    drop(old);
    fleet.site.admin.delete(&fleet.site.host_path("box")).ok();
    let new = fleet.boot("box", "--cluster=edge", CONSENT);
    fleet.add_machine("second", json!({}));
    fleet.await_machine("second", "WaitingForHost", "box is still named by the Machine first");
    fleet.site.admin.delete(&fleet.path("Machine", "first")).ok();
    fleet.await_machine("second", "Provisioned", "");
    assert_eq!((new.runs().concat(), new.wipes()), ("second".into(), 0));
}
