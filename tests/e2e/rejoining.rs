//! Machines that come back to a cluster that runs, or ran: none may start a second one, or join nothing.

use serde_json::{Value, json};
use testbed::{Crd, Installation, Plane, Process, Site, text, until};

use crate::support::{
    BINARY, own,
    provisioner::{Provisioner, await_applied},
    site,
};

fn start(site: &Site<'_>, disk: &str, name: &str, provisioner: &Provisioner<'_>) -> Process {
    site.agent(disk, &site.token("--cluster=edge"), &format!("--name={name} {}", provisioner.flags())).spawn()
}

fn pause(site: &Site<'_>, paused: bool) {
    site.admin.patch(&site.cluster_path("edge"), json!({"spec": {"paused": paused}})).ok();
}

#[track_caller]
fn await_note(site: &Site<'_>, words: &str) {
    until(&format!("status says {words:?}"), || site.cli("status edge").ok().contains(words));
}

/// Builds the cluster on a, b and c, and then loses their Hosts.
fn lose_three_hosts(site: &Site<'_>, provisioner: &Provisioner<'_>) {
    site.add_cluster("edge", &[("version", "v1.0.0"), ("initial-host", "a")]);
    let agents = ["a", "b", "c"].map(|name| start(site, name, name, provisioner));
    for name in ["a", "b", "c"] {
        await_applied(site, name, "v1.0.0");
    }
    site.admin.await_object(&site.cluster_path("edge"), "knows of its members", |cluster| {
        cluster["metadata"]["annotations"]["plans.hostgate.dev/members-joined"] == "a"
    });
    drop(agents);
    site.admin.delete(&site.hosts()).ok();
}

#[test]
fn a_new_disk_under_the_initial_name_joins_the_members_also_at_a_version_that_only_they_know() {
    let site = site();
    let (old, new) = (Provisioner::new(&site), Provisioner::new(&site));
    lose_three_hosts(&site, &old);
    pause(&site, true);
    site.annotate("edge", &[("version", "v1.1.0")]);
    let _agents =
        [start(&site, "b", "b", &old), start(&site, "c", "c", &old), start(&site, "new", "a", &new)];
    for name in ["a", "b", "c"] {
        site.await_host(name, "Reporting");
    }
    let recording = site.admin.record(&[&site.hosts()]);
    pause(&site, false);
    await_applied(&site, "c", "v1.1.0");
    assert_eq!(new.runs(), ["member v1.1.0"]);
    let history = recording.history();
    let first_plan =
        history.iter().find(|host| host["metadata"]["name"] == "c" && host["spec"]["plan"].is_object());
    assert_eq!(first_plan.unwrap()["spec"]["plan"]["version"], "v1.0.0", "c did not wait for its turn");
}

#[test]
fn a_new_disk_that_comes_back_first_waits_for_a_member() {
    let site = site();
    let (old, new) = (Provisioner::new(&site), Provisioner::new(&site));
    lose_three_hosts(&site, &old);
    let _first = start(&site, "new", "a", &new);
    await_note(&site, "a gets no plan, because members whose Hosts are gone may still run");
    let _member = start(&site, "b", "b", &old);
    await_applied(&site, "a", "v1.0.0");
    assert_eq!((new.runs(), old.runs().len()), (vec!["member v1.0.0".into()], 3));
}

#[test]
fn after_the_only_box_is_gone_another_gets_no_plan_until_it_is_named_the_initial_host() {
    for removal in ["revoke", "delete"] {
        let site = site();
        let (old, new) = (Provisioner::new(&site), Provisioner::new(&site));
        site.add_cluster("edge", &[("version", "v1.0.0")]);
        let agent = start(&site, "old", "old", &old);
        let last_report = await_applied(&site, "old", "v1.0.0")["status"]["report"]["receivedAt"].take();
        drop(agent);
        if removal == "revoke" {
            site.cli("host revoke old").ok();
            let shown = site.cli("host list -o json").json()[0].take();
            assert_eq!((&shown["state"], &shown["planApplied"]), (&json!("Revoked"), &json!(true)));
            assert!(text(&shown["lastReport"])[..19] >= text(&last_report)[..19], "{shown}");
        } else {
            site.admin.delete(&site.host_path("old")).ok();
        }
        let _agent = start(&site, "new", "new", &new);
        await_note(&site, "new gets no plan, because no Host runs this cluster");
        site.annotate("edge", &[("initial-host", "new")]);
        await_applied(&site, "new", "v1.0.0");
        assert_eq!(new.runs(), ["initial v1.0.0"], "{removal}");
    }
}

#[test]
fn a_host_with_a_plan_moves_only_by_unbind_also_while_hostgate_is_down() {
    let hostgate = own();
    let site = hostgate.site();
    let plan = json!({"clusterName": "edge", "clusterUID": "uid", "role": "member", "hash": "1"});
    site.add_host("box", json!({"spec": {"clusterName": "edge", "plan": plan}}));
    for spec in [
        json!({"clusterName": "other"}),
        json!({"clusterName": null}),
        json!({"clusterName": ""}),
        json!({"clusterName": "other", "plan": null}),
        json!({"clusterName": "other", "plan": {"clusterName": "other"}}),
    ] {
        site.admin.patch(&site.host_path("box"), json!({"spec": spec})).refused(422, "hostgate host unbind");
    }
    site.admin.patch(&site.host_path("box"), json!({"spec": {"unschedulable": false}})).ok();
    site.cli("host unbind box").ends(0, "may still run the Cluster edge");
    site.admin.patch(&site.host_path("box"), json!({"spec": {"clusterName": "other"}})).ok();

    // As a move under an earlier CRD, or a restore, can leave it.
    let _server = hostgate.serve("");
    site.add_ready_host("moved", json!({"spec": {"clusterName": "third", "plan": plan}}));
    site.add_cluster("third", &[]);
    site.await_cluster("third", "WaitingForNodes", "0 of 1 hosts ready; moved is dirty");
    assert_eq!(site.host("moved")["spec"]["plan"], plan);
    site.admin.patch(&site.host_path("moved"), json!({"spec": {"clusterName": "edge"}})).ok();
}

#[test]
fn without_secure_access_a_host_counts_again_after_a_revoke_and_a_reset_and_no_token_is_made() {
    let plane = Plane::start();
    plane.install(Crd::Clusters);
    let hostgate = Installation::by_url(plane, BINARY, "", "");
    let (_server, site) = (hostgate.serve(""), hostgate.site());
    site.add_ready_host("box", json!({"spec": {"clusterName": "edge"}}));
    site.cli("host revoke box").ok();
    site.add_cluster("edge", &[]);
    assert_eq!(site.cli("host reset box --unrevoke").ends(0, "needs no token"), "");
    site.await_cluster("edge", "WaitingForNodes", "box has not reported");
    site.report_as(site.admin, "box", json!({})).ok();
    site.await_cluster("edge", "HostsReported", "");
    assert_eq!(site.admin.list("/api/v1/namespaces/kube-system/secrets"), [Value::Null; 0]);
}

#[test]
fn a_box_that_runs_one_cluster_is_given_to_no_other_until_it_is_unbound() {
    let site = site();
    let provisioner = Provisioner::new(&site);
    lose_three_hosts(&site, &provisioner);
    let rejoin = |name: &str, flags: &str| site.agent(name, &site.token(flags), &provisioner.flags()).spawn();
    let _agents = [rejoin("a", ""), rejoin("b", "--cluster=other")];
    ["a", "b"].iter().for_each(|name| drop(site.await_host(name, "Reporting")));
    site.add_cluster("other", &[("host-selector", ""), ("version", "v2.0.0")]);
    site.await_cluster("other", "WaitingForNodes", "b is dirty");
    crate::support::provisioner::await_reports(&site, "a");
    assert_eq!((&site.host("a")["spec"]["clusterName"], provisioner.runs().len()), (&Value::Null, 3));

    site.cli("host unbind a").ok();
    await_applied(&site, "a", "v2.0.0");
}
