//! When a Cluster is released, and when it is not.

use serde_json::{Value, json};
use testbed::{Crd, Installation, Plane, Site, condition, merged, text, until};

use crate::support::{BINARY, RELEASED, WAITING, first_revision, gate, own, revision, site};

fn bound(cluster: &str) -> Value {
    json!({"spec": {"clusterName": cluster}})
}

#[test]
fn a_cluster_waits_a_host_joins_by_token_and_the_cluster_is_released() {
    let site = site();
    let network = json!({"spec": {"clusterNetwork": {"serviceDomain": "edge.test"}}});
    let created = site.try_cluster("edge", network).ok();
    let waiting = site.await_cluster("edge", "WaitingForNodes", "0 of 1 hosts ready");
    assert_eq!((gate(&waiting), &condition(&waiting, "HostsReady")["status"]), (WAITING, &json!("False")));
    let foreign = merged(condition(&waiting, "HostsReady"), json!({"type": "Paused", "reason": "Paused"}));
    let conditions = json!({"status": {"conditions": [foreign, condition(&waiting, "HostsReady")]}});
    site.admin.patch(&format!("{}/status", site.cluster_path("edge")), conditions).ok();

    site.enrol("box", &site.token("--cluster=edge --label=rack=7"));
    let released = site.await_cluster("edge", "HostsReported", "");
    assert_eq!((gate(&released), &condition(&released, "HostsReady")["status"]), (RELEASED, &json!("True")));
    assert_eq!(released["spec"], merged(created["spec"].clone(), json!({"paused": false})));
    assert_eq!(condition(&released, "Paused"), foreign);
    assert_eq!(released["metadata"]["annotations"]["hostgate.dev/initial-host"], "box");

    let host = site.await_host("box", "Reporting");
    assert_eq!(host["metadata"]["labels"], json!({"rack": "7"}));
    assert_eq!(
        (&host["spec"]["plan"]["role"], &host["spec"]["plan"]["clusterUID"]),
        (&json!("initial"), &created["metadata"]["uid"])
    );
    assert!(host["status"]["report"]["cpus"].as_u64() > Some(0));
    for reason in ["WaitingForNodes", "HostsReported"] {
        until("the change is an Event", || site.events("edge").contains(&reason.into()));
    }
}

#[test]
fn on_v1beta1_installed_late_and_without_secure_access_the_plain_agent_releases_a_cluster() {
    let hostgate = Installation::by_url(Plane::start(), BINARY, "", "");
    let server = hostgate.serve("");
    server.process.says("the Cluster CRD is not installed");
    hostgate.cli("release --all -A").run().ends(0, "no Cluster is waiting");
    hostgate.plane.install(Crd::ClustersV1beta1);
    let site = Site { version: "v1beta1", ..hostgate.site() };
    site.add_cluster("edge", &[]);
    site.await_cluster("edge", "WaitingForNodes", "");
    let legacy = json!([{"type": "Ready", "status": "False", "lastTransitionTime": "2030-01-01T00:00:00Z"}]);
    site.admin
        .patch(&format!("{}/status", site.cluster_path("edge")), json!({"status": {"conditions": legacy}}))
        .ok();

    site.cli(&format!(
        "agent --kubeconfig={} --cluster=edge --name=box --state-dir=box --once",
        Plane::KUBECONFIG
    ))
    .ok();
    let released = site.await_cluster("edge", "HostsReported", "");
    assert_eq!((gate(&released), &released["status"]["conditions"]), (RELEASED, &legacy));
    assert_eq!(site.cli("status edge -o json").json()["phase"], "Released");

    assert!(site.cli("doctor").ok().contains("the webhooks answer"));

    // A watch of CSRs would be refused, and logged.
    hostgate.account.read(testbed::CSRS).refused(403, "cannot list");
    hostgate.account.read("/api/v1/namespaces/kube-system/secrets/any").refused(403, "cannot get");
    assert!(!server.process.log().contains("certificatesigningrequests"), "{}", server.process.log());
}

#[test]
fn a_pause_that_is_not_hostgates_is_never_lifted() {
    let site = site();
    site.try_cluster("foreign", json!({"spec": {"paused": true}})).ok();
    site.add_cluster("taken-over", &[]);
    site.cli("release taken-over --keep-paused").ok();
    let recording = site.admin.record(&[&site.hosts()]);
    for name in ["foreign", "taken-over"] {
        site.add_ready_host(name, bound(name));
        site.await_host(name, "Reporting");
        site.cli(&format!("release {name}")).ends(1, "its pause is not hostgate's");
    }
    assert_eq!(gate(&site.await_cluster("taken-over", "ReleasedManually", "")), (true, "released"));
    let unpaused =
        site.admin.patch(&site.cluster_path("taken-over"), json!({"spec": {"paused": false}})).ok();
    assert!(first_revision(&recording, |host| host["spec"]["plan"].is_object()) > revision(&unpaused));
    assert_eq!(
        (gate(&site.cluster("foreign")), &site.host("foreign")["spec"]["plan"]),
        ((true, "none"), &Value::Null)
    );
}

#[test]
fn a_person_releases_one_cluster_or_all() {
    let (site, neighbour) = (site(), site());
    for name in ["a", "b", "c"] {
        site.add_cluster(name, &[]);
    }
    neighbour.add_cluster("a", &[]);
    site.cli("release a").ok();
    assert_eq!(gate(&site.await_cluster("a", "ReleasedManually", "")), RELEASED);
    assert_eq!(gate(&site.cluster("b")), WAITING);
    assert_eq!(site.cli("release --all").ok().lines().count(), 2);
    assert_eq!((gate(&site.cluster("c")), gate(&neighbour.cluster("a"))), (RELEASED, WAITING));
    site.cli("release absent").ends(1, "there is no Cluster");
}

#[test]
fn stale_revoked_unschedulable_and_strangers_hosts_do_not_count() {
    let hostgate = own();
    let _server = hostgate.serve("--host-timeout=4s");
    let (site, neighbour) = (hostgate.site(), hostgate.site());
    site.add_ready_host("stale", bound("edge"));
    site.await_host("stale", "ReportTimedOut");
    site.add_cluster("edge", &[]);
    site.add_ready_host("revoked", json!({"spec": {"clusterName": "edge", "revoked": true}}));
    site.add_ready_host("cordoned", json!({"spec": {"clusterName": "edge", "unschedulable": true}}));
    site.add_host("absent", bound("edge"));
    site.add_ready_host("unbound", json!({}));
    neighbour.add_ready_host("box", bound("edge"));
    let why = "0 of 1 hosts ready; absent has not reported; cordoned is unschedulable; revoked is \
               revoked; stale has stopped";
    assert_eq!(gate(&site.await_cluster("edge", "WaitingForNodes", why)), WAITING);
    until("a Host that reports again releases it", || {
        site.report_as(site.admin, "stale", json!({})).ok();
        gate(&site.cluster("edge")) == RELEASED
    });
}

#[test]
fn after_the_timeout_it_goes_on_waiting_for_all_its_hosts() {
    let site = site();
    site.add_ready_host("a", bound("edge"));
    site.add_cluster("edge", &[("min-hosts", "2"), ("wait-timeout", "2s")]);
    assert_eq!(gate(&site.await_cluster("edge", "WaitTimedOut", "1 of 2 hosts ready")), WAITING);
    assert_eq!(site.host("a")["spec"]["plan"], Value::Null);
    site.add_ready_host("b", bound("edge"));
    site.await_cluster("edge", "HostsReported", "");
}

#[test]
fn a_waiting_cluster_with_a_finalizer_is_unpaused_when_it_is_deleted() {
    let site = site();
    site.try_cluster("edge", json!({"metadata": {"finalizers": ["cluster.cluster.x-k8s.io"]}})).ok();
    site.admin.delete(&site.cluster_path("edge")).ok();
    site.admin.await_object(&site.cluster_path("edge"), "is unpaused", |cluster| gate(cluster) == RELEASED);
    site.admin.patch(&site.cluster_path("edge"), json!({"metadata": {"finalizers": null}})).ok();
    until("the release is an Event", || site.events("edge").contains(&"ReleasedForDeletion".into()));
    site.admin.read(&site.cluster_path("edge")).refused(404, "not found");
}

#[test]
fn a_release_that_another_guard_refuses_shows_its_cause_and_is_retried() {
    let site = site();
    site.add_cluster("edge", &[]);
    let binding = site.enforce("UPDATE", "object.spec.paused == true", "the ClusterClass is missing");
    let release =
        json!({"metadata": {"labels": {"hostgate.dev/gate": "released"}}, "spec": {"paused": false}});
    let dry_run = format!("{}?dryRun=All", site.cluster_path("edge"));
    until("the policy is in force", || site.admin.patch(&dry_run, release.clone()).code == 422);

    site.add_ready_host("box", bound("edge"));
    assert_eq!(gate(&site.await_cluster("edge", "ReleaseFailed", "the ClusterClass is missing")), WAITING);
    site.admin.delete(&binding).ok();
    site.await_cluster("edge", "HostsReported", "");
}

#[test]
fn a_refusal_that_reads_differently_each_time_is_one_event_and_a_change_tries_at_once() {
    let site = site();
    site.add_cluster("edge", &[]);
    let rule = json!({
        "expression": "object.spec.paused == true || object.spec.controlPlaneEndpoint.port == 1",
        "messageExpression": "'refused at ' + oldObject.metadata.resourceVersion",
    });
    site.enforce_on("clusters", "UPDATE", rule);
    let release =
        json!({"metadata": {"labels": {"hostgate.dev/gate": "released"}}, "spec": {"paused": false}});
    let dry_run = format!("{}?dryRun=All", site.cluster_path("edge"));
    until("the policy is in force", || site.admin.patch(&dry_run, release.clone()).code == 422);

    site.add_ready_host("box", bound("edge"));
    let mut messages = std::collections::BTreeSet::new();
    until("it has been refused four times", || {
        messages.insert(text(
            &condition(&site.await_cluster("edge", "ReleaseFailed", ""), "HostsReady")["message"],
        ));
        messages.len() >= 4
    });
    site.admin.patch(&site.cluster_path("edge"), json!({"spec": {"controlPlaneEndpoint": {"port": 1}}})).ok();
    until("the release is an Event", || site.events("edge").contains(&"HostsReported".into()));
    assert_eq!(crate::support::count(&site.events("edge"), "ReleaseFailed"), 1);
}

#[test]
fn with_a_crd_that_has_no_place_for_the_condition_all_else_works() {
    let plane = Plane::start();
    plane.install(Crd::ClustersV1_8);
    let hostgate = Installation::by_url(plane, BINARY, "", "");
    let (server, site) = (hostgate.serve(""), Site { version: "v1beta1", ..hostgate.site() });
    site.add_cluster("edge", &[]);
    until("the wait is an Event", || site.events("edge") == ["WaitingForNodes"]);
    for name in ["first", "later"] {
        site.add_ready_host(name, bound("edge"));
        site.admin.await_object(&site.host_path(name), "has a plan", |host| host["spec"]["plan"].is_object());
        until("the release is an Event", || site.events("edge").contains(&"HostsReported".into()));
    }
    until("its health is an Event", || site.events("edge").contains(&"PlanPending".into()));
    let releases = crate::support::count(&site.events("edge"), "HostsReported");
    assert_eq!((gate(&site.cluster("edge")), releases), (RELEASED, 1));
    assert_eq!(
        server.metric(r#"reconcile_errors_total{controller="gate"}"#),
        0.0,
        "{}",
        server.process.log()
    );
}

#[test]
fn a_condition_that_is_refused_holds_up_no_plan() {
    let site = site();
    site.try_cluster("probe", json!({"spec": {"paused": true}})).ok();
    site.enforce_on("clusters/status", "UPDATE", json!({"expression": "false"}));
    let dry_run = format!("{}/status?dryRun=All", site.cluster_path("probe"));
    until("the policy is in force", || {
        site.admin.patch(&dry_run, json!({"status": {"phase": "Pending"}})).code == 422
    });
    site.add_cluster("edge", &[]);
    for name in ["first", "later"] {
        site.add_ready_host(name, bound("edge"));
        site.admin.await_object(&site.host_path(name), "has a plan", |host| host["spec"]["plan"].is_object());
        site.admin
            .await_object(&site.cluster_path("edge"), "is released", |cluster| gate(cluster) == RELEASED);
    }
    assert_eq!(condition(&site.cluster("edge"), "HostsReady"), Value::Null);
}

#[test]
fn a_heartbeat_costs_no_write() {
    let site = site();
    site.add_cluster("edge", &[("min-hosts", "2")]);
    let host = site.enrol("box", &site.token("--cluster=edge"));
    site.await_host("box", "Reporting");
    site.await_cluster("edge", "WaitingForNodes", "1 of 2");
    let recording = site.admin.record(&[&site.hosts(), &site.clusters()]);
    for _ in 0..20 {
        site.report_as(&host, "box", json!({})).ok();
    }
    // The gate sees this Host after all the heartbeats.
    site.add_host("absent", bound("edge"));
    let noticed =
        first_revision(&recording, |object| object["status"].to_string().contains("absent has not"));
    until("the Hosts are recorded", || {
        recording.history().iter().any(|host| host["metadata"]["name"] == "absent")
    });
    let earlier = recording.history().into_iter().filter(|object| revision(object) < noticed);
    let names: Vec<String> = earlier.map(|object| text(&object["metadata"]["name"])).collect();
    assert_eq!(names, [&["box"; 20][..], &["absent"]].concat());
}

#[test]
fn an_unreadable_host_or_cluster_does_not_stall_the_others() {
    let hostgate = own();
    let site = hostgate.site();
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    for name in ["hosts.hostgate.dev", "clusters.cluster.x-k8s.io"] {
        let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}");
        let mut versions = site.admin.get(&path)["spec"]["versions"].take();
        for version in versions.as_array_mut().unwrap() {
            version["schema"]["openAPIV3Schema"] = anything.clone();
            version["selectableFields"].take();
        }
        site.admin.patch(&path, json!({"spec": {"versions": versions}})).ok();
    }
    let host = json!({
        "apiVersion": "hostgate.dev/v1alpha1",
        "kind": "Host",
        "metadata": {"name": "odd"},
        "spec": {"plan": 7},
    });
    until("an odd Host is stored", || site.admin.create(&site.hosts(), &host).code == 201);
    let labels = json!({"hostgate.dev/ignore": "true", "hostgate.dev/gate": "waiting"});
    let odd = json!({"metadata": {"labels": labels}, "spec": {"paused": true, "topology": 7}});
    until("an odd Cluster is stored", || site.try_cluster("odd", odd.clone()).code == 201);

    let server = hostgate.serve("");
    let deep = (0..100).fold(json!(1), |inner, _| json!([inner]));
    site.try_cluster("edge", json!({"spec": {"unknown": deep}})).ok();
    site.enrol("box", &site.token("--cluster=edge"));
    assert_eq!(site.await_cluster("edge", "HostsReported", "")["spec"]["unknown"], deep);
    server.process.says("ignoring an object that cannot be read");
    assert!(site.cli("status").ends(0, "cannot be read").contains("Released"));
}

#[test]
fn with_opt_in_only_labelled_namespaces_are_gated_and_hosts_are_guarded_everywhere() {
    let plane = Plane::start();
    plane.install(Crd::Clusters);
    let hostgate = Installation::by_url(plane, BINARY, "SecureAccess=true", "--opt-in");
    let _server = hostgate.serve("");
    let (inside, outside) =
        (hostgate.site_labelled(json!({"hostgate.dev/enabled": "true"})), hostgate.site());
    assert_eq!(gate(&inside.add_cluster("edge", &[])), WAITING);
    assert_eq!(gate(&outside.add_cluster("edge", &[])), (false, "none"));
    outside.add_host("other", json!({}));
    outside.report_as(&outside.enrol("box", &outside.token("")), "other", json!({})).refused(403, "NotOwner");
}
