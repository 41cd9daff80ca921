//! hostgate's own upkeep: rotation, restarts, failover and outages.

use std::{collections::HashSet, os::unix::fs::symlink, time::Duration};

use serde_json::json;
use testbed::{
    Crd, Installation, MUTATING, Part, Plane, Relay, Server, Site, VALIDATING, free_port, until, within,
};

use crate::support::{
    BINARY, RELEASED, WAITING, gate, own, provisioner::await_reports, traffic::Traffic, wire::Dialer,
};

fn behind_a_service() -> Installation {
    let plane = Plane::start();
    plane.install(Crd::Clusters);
    Installation::by_service(plane, BINARY, "SecureAccess=true")
}

fn two_replicas(hostgate: &Installation, flags: &str) -> ([Server; 2], Relay) {
    let replicas = [(); 2].map(|()| hostgate.launch(free_port(), flags, |task| task)).map(Server::ready);
    let service = Relay::start(hostgate.port, &replicas.each_ref().map(|replica| replica.port));
    (replicas, service)
}

fn served(hostgate: &Installation) -> Vec<u8> {
    Dialer::new(hostgate).dial().check().unwrap()
}

#[test]
fn no_request_fails_through_several_rotations_across_two_replicas() {
    let hostgate = behind_a_service();
    let _replicas = two_replicas(&hostgate, "--tls-lifetime=10s");
    let mut old_connection = Dialer::new(&hostgate).dial();
    let mut certificates = HashSet::from([old_connection.check().unwrap()]);
    Traffic::during(&hostgate.site(), |_| {
        until("five certificates have been served", || {
            certificates.insert(served(&hostgate));
            certificates.len() >= 5
        });
    });
    old_connection.check().unwrap();
}

#[test]
fn no_request_fails_through_a_rolling_restart_or_applying_the_manifests_again() {
    let hostgate = behind_a_service();
    let (mut replicas, service) = two_replicas(&hostgate, "--shutdown-delay=2s");
    let site = hostgate.site();
    Traffic::during(&site, |traffic| {
        for index in [0, 1] {
            let mut old = std::mem::replace(&mut replicas[index], hostgate.replica("--shutdown-delay=2s"));
            old.process.terminate();
            until("it is no longer ready", || old.probe("/readyz").0 != 200);
            service.route_to(&replicas.each_ref().map(|replica| replica.port));
            old.process.finish().ok();
            traffic.flow();
        }
        let manifests = hostgate.manifests();
        hostgate.plane.apply(&manifests);
        hostgate
            .plane
            .kubectl("apply --server-side --force-conflicts --validate=false -f -")
            .stdin(&manifests)
            .run()
            .ok();
    });
    site.enrol("box", &site.token(""));
    assert_eq!(replicas.iter().map(|replica| replica.metric("leader")).sum::<f64>(), 1.0);

    // A replace, which does drop the bundle, is mended.
    let bundle = site.admin.get(VALIDATING)["webhooks"][0]["clientConfig"]["caBundle"].take();
    hostgate
        .plane
        .kubectl("patch validatingwebhookconfiguration hostgate --type=json -p")
        .arg(r#"[{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]"#)
        .run()
        .ok();
    site.admin.await_object(VALIDATING, "has its bundle", |stored| {
        stored["webhooks"][0]["clientConfig"]["caBundle"] == bundle
    });
}

#[test]
fn no_request_fails_while_certificate_files_change_and_the_last_good_pair_is_kept() {
    let hostgate = behind_a_service();
    let sandbox = &hostgate.plane.sandbox;
    for folder in ["first", "second", "third"] {
        hostgate.cli(&format!("certs --out={folder}")).run().ok();
    }
    let bundle = hostgate.trust(
        &["first", "second", "third"].map(|folder| sandbox.read(&format!("{folder}/ca.crt"))).concat(),
    );
    // As the kubelet updates a mounted Secret.
    let mount = |folder: &str| {
        symlink(folder, sandbox.path("..data_tmp")).unwrap();
        std::fs::rename(sandbox.path("..data_tmp"), sandbox.path("..data")).unwrap();
    };
    mount("first");
    for file in ["tls.crt", "tls.key"] {
        symlink(format!("..data/{file}"), sandbox.path(file)).unwrap();
    }
    let certificate =
        |folder: &str| pem::parse(sandbox.read(&format!("{folder}/tls.crt"))).unwrap().into_contents();
    let server = hostgate.serve("--tls-cert=tls.crt --tls-key=tls.key");
    Traffic::during(&hostgate.site(), |traffic| {
        mount("second");
        let second = certificate("second");
        until("the second is served", || served(&hostgate) == second);
        sandbox.write("second/tls.crt", sandbox.read("third/tls.crt"));
        server.process.says("keeping the last good certificate");
        traffic.flow();
        assert_eq!(served(&hostgate), second);
        sandbox.write("second/tls.key", sandbox.read("third/tls.key"));
        until("the third is served", || served(&hostgate) == certificate("third"));
    });
    assert_eq!(hostgate.plane.admin.get(MUTATING)["webhooks"][0]["clientConfig"]["caBundle"], bundle);
    assert_eq!(hostgate.plane.admin.list("/api/v1/namespaces/hostgate-system/secrets").len(), 0);
}

#[test]
fn after_a_kill_of_the_leader_joins_resume_within_twenty_seconds() {
    let hostgate = own();
    let leader = hostgate.replica("");
    until("the first leads", || leader.metric("leader") == 1.0);
    let (follower, site) = (hostgate.serve(""), hostgate.site());
    let token = site.token("");
    Traffic::during(&site, |_| {
        assert_eq!(follower.metric("leader"), 0.0);
        drop(leader);
        let request = site.machine("box").ask(&token.api);
        within(Duration::from_secs(20), "the follower answers", || (!request.is_pending()).then_some(()));
        assert_eq!(request.verdict(), "Joined");
    });
}

#[test]
fn after_a_restart_of_the_api_server_or_etcd_all_resumes_and_the_metrics_follow() {
    let hostgate = own();
    let (server, site) = (hostgate.serve(""), hostgate.site());
    site.add_cluster("edge", &[("min-hosts", "3")]);
    let token = site.token("--cluster=edge --uses=3");
    let mut agent = site.agent("first", &token, "--interval=500ms").spawn();
    site.await_cluster("edge", "WaitingForNodes", "1 of 3");
    until("the census is taken", || {
        ["clusters_waiting", "hosts_ready"].map(|name| server.metric(name)) == [1.0; 2]
    });
    until("the wait is timed", || server.metric("cluster_oldest_wait_seconds") > 0.0);
    for name in ["tls", "host"] {
        assert!(
            server.metric(&format!("{name}_certificate_expiry_timestamp_seconds"))
                > jiff::Timestamp::now().as_second() as f64
        );
    }
    assert_eq!(server.metric(r#"admission_reviews_total{webhook="mutate-cluster",outcome="patched"}"#), 1.0);
    assert_eq!(server.metric(r#"admission_review_duration_seconds_count{webhook="mutate-cluster"}"#), 1.0);

    let mut newcomers = Vec::new();
    for (part, name) in [(Part::ApiServer, "second"), (Part::Etcd, "third")] {
        hostgate.plane.stop(part);
        newcomers.push(site.agent(name, &token, "--interval=500ms").spawn());
        assert_eq!(server.probe("/healthz").0, 200);
        hostgate.plane.restart(part, "");
        Traffic::during(&site, |_| drop(site.await_host(name, "Reporting")));
    }
    site.await_cluster("edge", "HostsReported", "");
    await_reports(&site, "first");
    assert!(agent.is_running() && site.used(&token) == 3);
    until("none waits", || server.metric("clusters_waiting") == 0.0 && server.metric("hosts_ready") == 3.0);
}

#[test]
fn while_hostgate_is_down_only_what_needs_it_is_blocked() {
    let hostgate = own();
    let (server, site) = (hostgate.serve(""), hostgate.site());
    for name in ["waiting", "running", "by-hand", "doomed"] {
        site.try_cluster(name, json!({"metadata": {"finalizers": ["cluster.cluster.x-k8s.io"]}})).ok();
    }
    site.try_cluster("unmanaged", json!({"spec": {"paused": true}})).ok();
    let host = site.enrol("box", &site.token("--cluster=running"));
    site.await_cluster("running", "HostsReported", "");
    drop(server);
    let edit = |name: &str, change| site.admin.patch(&site.cluster_path(name), change);
    let blocked = |reply: testbed::Reply| reply.refused(500, "failed calling webhook");

    blocked(site.try_cluster("new", json!({})));
    blocked(site.try_cluster("new", json!({"spec": {"paused": true}})));
    blocked(edit("waiting", json!({"spec": {"paused": false}})));
    blocked(edit("waiting", json!({"metadata": {"labels": null}})));
    blocked(edit("waiting", Site::annotated(&[("min-hosts", "2")])));
    blocked(site.report_as(&host, "box", json!({})));
    assert_eq!(gate(&site.cluster("waiting")), WAITING);

    site.try_cluster("ignored", json!({"metadata": {"labels": {"hostgate.dev/ignore": "true"}}})).ok();
    edit("waiting", json!({"metadata": {"finalizers": ["cluster.cluster.x-k8s.io", "example.com/more"]}}))
        .ok();
    edit("waiting/status", json!({"status": {"phase": "Pending"}})).ok();
    hostgate.site_labelled(json!({"hostgate.dev/ignore": "true"})).add_cluster("new", &[]);
    site.cli("release by-hand").ok();
    assert_eq!(gate(&site.cluster("by-hand")), RELEASED);
    for name in ["running", "unmanaged"] {
        edit(
            name,
            json!({
                "metadata": {"labels": {"a": "b"}},
                "spec": {"paused": false, "controlPlaneEndpoint": {"port": 1}},
            }),
        )
        .ok();
    }
    for name in ["running", "doomed"] {
        site.admin.delete(&site.cluster_path(name)).ok();
        site.cli(&format!("release {name}")).ok();
        edit(name, json!({"metadata": {"finalizers": null}})).ok();
        until("it is gone", || site.admin.read(&site.cluster_path(name)).code == 404);
    }
    site.add_host("spare", json!({}));
    for command in ["host revoke box", "host reset spare", "host unbind box", "token create", "status"] {
        site.cli(command).ok();
    }
    site.admin.delete(&site.host_path("spare")).ok();
    site.kubectl("create configmap other").run().ok();
}
