//! What keeps a large fleet cheap must not change a result. `make bench` measures how cheap it is.

use serde_json::{Value, json};
use testbed::{CSRS, Installation, condition, text};

use crate::support::{BINARY, column, own, site, together};

#[test]
fn hosts_and_tokens_have_a_priority_level_of_their_own() {
    let site = site();
    let path = "/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations/hostgate-hosts";
    let level = Some(text(&site.admin.get(path)["metadata"]["uid"]));
    let token = site.token("");
    let host = site.enrol("box", &token);
    assert_eq!(site.report_as(&host, "box", json!({})).priority_level, level);
    assert_eq!(token.api.read(&format!("{CSRS}/any")).priority_level, level);
    assert_ne!(site.hostgate.account.read(&site.hosts()).priority_level, level);
}

#[test]
fn other_peoples_annotations_outlive_hostgates_writes() {
    let site = site();
    let noted = |more: Value| {
        testbed::merged(json!({"metadata": {"annotations": {"example.com/note": "mine"}}}), more)
    };
    site.add_ready_host("box", noted(json!({})));
    site.try_cluster("edge", noted(testbed::Site::annotated(&[("host-selector", "")]))).ok();
    let cluster = site.await_cluster("edge", "HostsReported", "");
    for object in [cluster, site.host("box")] {
        assert_eq!(object["metadata"]["annotations"]["example.com/note"], "mine");
    }
}

#[test]
fn a_waiting_machine_hears_of_a_host_that_joins_the_pool_gains_its_label_or_is_let_go() {
    let hostgate = Installation::with_the_provider(BINARY);
    let (_server, site) = (hostgate.serve("--host-timeout=10m"), hostgate.site());
    let secret = json!({"metadata": {"name": "data"}, "stringData": {"value": "#cloud-config\n"}});
    site.admin.create(&format!("/api/v1/namespaces/{}/secrets", site.name), &secret).ok();
    let path = |machine: &str| format!("{}/{machine}", site.hostgate_machines());
    let waits = |machine: &str, why: &str| {
        site.admin.await_object(&path(machine), why, |it| condition(it, "Ready")["message"] == why);
    };
    let gets = |machine: &str, host: &str| {
        site.admin.await_object(&path(machine), host, |it| {
            it["spec"]["claim"].is_object() && it["spec"]["hostName"] == host
        });
    };
    let join = |name: &str, flags: &str| {
        site.agent(name, &site.token(flags), "--run-bootstrap --cleanup=/bin/true --once").run().ok();
    };
    for name in ["a", "b"] {
        site.add_provisioned_cluster(name);
        site.add_machine(name, name, json!({"hostSelector": {"matchLabels": {"site": name}}}));
        waits(name, "no Host is bound to the Cluster, and no free one matches the hostSelector");
    }
    join("first", "--label=site=a");
    gets("a", "first");
    join("second", "");
    site.admin.patch(&site.host_path("second"), json!({"metadata": {"labels": {"site": "b"}}})).ok();
    gets("b", "second");

    // A Host that is made anew is kept from others for as long as its old Machine exists.
    site.admin.delete(&site.host_path("first")).ok();
    site.agent(
        "new-disk",
        &site.token("--label=site=a"),
        "--name=first --run-bootstrap --cleanup=/bin/true --once",
    )
    .run()
    .ok();
    site.add_machine("c", "b", json!({"hostSelector": {"matchLabels": {"site": "a"}}}));
    waits("c", "second does not match the hostSelector; first is still named by the Machine a; delete that");
    site.admin.delete(&path("a")).ok();
    site.admin.patch(&path("a"), json!({"metadata": {"finalizers": null}})).ok();
    gets("c", "first");
}

#[test]
fn listings_are_whole_across_pages_and_status_counts_only_the_free_hosts_that_it_selects() {
    let hostgate = own();
    let (_server, site) = (hostgate.serve("--host-timeout=10m"), hostgate.site());
    assert_eq!(site.cli("host list -o json").ok(), "[]\n");
    let names: Vec<String> = (0..520).map(|n| format!("box-{n:03}")).collect();
    together(names.chunks(130), |chunk| chunk.iter().for_each(|name| drop(site.add_host(name, json!({})))));
    assert_eq!(column(&site.cli("host list -o json").json(), "name"), names);
    assert_eq!(site.cli("host list").ok().lines().count(), 1 + names.len());

    let ready = |name: &str, change: Value| {
        site.admin.patch(&site.host_path(name), change).ok();
        site.report_as(site.admin, name, json!({})).ok();
    };
    let racked = |rack: &str| json!({"metadata": {"labels": {"rack": rack}}});
    ready("box-000", racked("a"));
    ready("box-001", racked("c"));
    ready("box-002", testbed::merged(racked("a"), json!({"spec": {"clusterName": "other"}})));
    ready("box-519", racked("b"));
    site.admin.patch(&site.host_path("box-003"), racked("a")).ok();
    site.add_cluster("edge", &[("min-hosts", "9"), ("host-selector", "rack in (a, b)")]);
    site.await_cluster("edge", "WaitingForNodes", "");
    ["box-000", "box-001", "box-002", "box-519"]
        .into_iter()
        .for_each(|name| drop(site.await_host(name, "Reporting")));
    assert!(site.cli("status edge").ok().contains("2 free Host(s) match its selector"));
}
