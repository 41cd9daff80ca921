//! Replicas, the API server and links fail, behind a TCP load balancer.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use testbed::{Part, Process, Recording, Site, condition, text, until};

use super::{LEASES, await_link, await_renewals, own};
use crate::support::{
    WAITING,
    balanced::{Balancer, Replica},
    column, gate,
    provisioner::{Provisioner, await_applied},
};

const TIMEOUT: Duration = Duration::from_secs(30);
const FLAGS: &str = "--host-timeout=30s";

/// Two Clusters of one linked box each. `busy` gets orders, and nothing has cause to write `idle`.
struct Shops<'a> {
    site: &'a Site<'a>,
    provisioner: Provisioner<'a>,
    runs: Vec<String>,
    idle: [Value; 2],
    busy: [Value; 2],
    _agents: [Process; 2],
}

impl<'a> Shops<'a> {
    fn open(site: &'a Site<'a>) -> Self {
        let provisioner = Provisioner::new(site);
        // The interval bounds the pause between an agent's attempts, so it shrinks with the timeout.
        let _agents =
            [("busy", provisioner.flags().replace("200ms", "5s")), ("idle", "--interval=5s".into())].map(
                |(name, flags)| {
                    site.add_cluster(name, &[("version", "v1.34.0")]);
                    site.agent(name, &site.token(&format!("--cluster={name}")), &flags).spawn()
                },
            );
        for name in ["busy", "idle"] {
            await_link(site, name);
            await_applied(site, name, "v1.34.0");
            site.await_health(name, "Healthy", "");
        }
        await_renewals(site, 3);
        let (idle, busy) = (Self::idle(site), Self::busy(site));
        Self { site, provisioner, runs: vec!["initial v1.34.0".into()], idle, busy, _agents }
    }

    fn idle(site: &Site<'_>) -> [Value; 2] {
        [site.host("idle"), site.cluster("idle")]
    }

    /// Each has the time of its last change, which also shows a flap that no watch could see.
    fn busy(site: &Site<'_>) -> [Value; 2] {
        let (host, cluster) = (site.host("busy"), site.cluster("busy"));
        [condition(&host, "Ready"), condition(&cluster, "HostsReady")]
            .map(|mut found| found["lastTransitionTime"].take())
    }

    fn record(&self) -> Recording {
        self.site.admin.record(&[&self.site.hosts(), &self.site.clusters()])
    }

    /// Gives an order, and waits until it is carried out.
    #[track_caller]
    fn order(&mut self) {
        let version = format!("v1.34.{}", self.runs.len());
        let change = Site::annotated(&[("version", &version)]);
        // The API server may still hold a connection to a replica that is gone.
        until("the order is taken", || {
            self.site.admin.patch(&self.site.cluster_path("busy"), change.clone()).code == 200
        });
        await_applied(self.site, "busy", &version);
        self.runs.push(format!("initial {version}"));
    }

    #[track_caller]
    fn assert_undisturbed(&self, recording: &Recording) {
        assert_eq!(self.provisioner.runs(), self.runs);
        for object in recording.history().iter().filter(|object| object["metadata"]["name"] == "busy") {
            let found = condition(object, if object["kind"] == "Host" { "Ready" } else { "HostsHealthy" });
            assert!(found["status"] == "True" || found["reason"] == "PlanPending", "{found}");
        }
        assert_eq!(Self::busy(self.site), self.busy);
        assert_eq!(Self::idle(self.site), self.idle);
    }
}

#[track_caller]
fn await_links(replicas: &[&Replica], count: u8) {
    until(&format!("they hold {count} links"), || {
        replicas.iter().map(|replica| replica.server.metric("gateway_links")).sum::<f64>() == f64::from(count)
    });
}

/// Returns when nothing that was heard before `time` counts any more.
fn outlast(time: Timestamp, timeout: Duration) {
    until("the timeout has passed", || Timestamp::now() > time + timeout);
}

#[test]
fn links_outlive_a_kill_of_either_replica_and_a_rollout_and_a_box_that_dies_with_its_replica_is_noticed() {
    let hostgate = own();
    let (balancer, site) = (Balancer::start(&hostgate, FLAGS), hostgate.site());
    let leader = balancer.replica();
    leader.server.await_metric("leader", 1);
    let standby = balancer.replica();
    balancer.route_to(&[&standby]);
    let mut shops = Shops::open(&site);
    let recording = shops.record();

    balancer.route_to(&[&leader]);
    drop(standby);
    shops.order();
    await_links(&[&leader], 2);
    shops.assert_undisturbed(&recording);

    let heir = balancer.replica();
    balancer.route_to(&[&heir]);
    drop(leader);
    shops.order();
    await_links(&[&heir], 2);
    shops.assert_undisturbed(&recording);

    let (mut old, new) = (heir, [balancer.replica(), balancer.replica()]);
    balancer.route_to(&new.each_ref());
    old.server.process.terminate();
    shops.order();
    old.server.process.finish().ok();
    await_links(&new.each_ref(), 2);
    shops.assert_undisturbed(&recording);

    let [first, second] = new;
    let (leader, standby) =
        if first.server.metric("leader") == 1.0 { (first, second) } else { (second, first) };
    balancer.route_to(&[&standby]);
    let doomed = site.agent("doomed", &site.token(""), "--interval=1h").spawn();
    await_link(&site, "doomed");
    await_renewals(&site, 3);
    balancer.route_to(&[&leader]);
    drop((standby, doomed));
    // This takes a whole timeout, so that any other Host would have run out too.
    site.await_host("doomed", "ReportTimedOut");
    await_links(&[&leader], 2);
    shops.assert_undisturbed(&recording);
}

#[test]
fn links_outlive_a_line_that_falls_silent_and_a_replica_that_is_cut_off_from_the_api_server() {
    let hostgate = own();
    let (balancer, site) = (Balancer::start(&hostgate, FLAGS), hostgate.site());
    let leader = balancer.replica();
    leader.server.await_metric("leader", 1);
    let standby = balancer.replica();
    balancer.route_to(&[&standby]);
    let mut shops = Shops::open(&site);
    let recording = shops.record();

    balancer.gateway.forget_connections();
    shops.order();
    standby.server.await_metric("gateway_links_opened_total", 4);
    shops.assert_undisturbed(&recording);

    // It stays ready, so the balancer goes on sending it boxes.
    balancer.route_to(&[&leader, &standby]);
    standby.to_the_api_server.die_after(Some(0));
    let cut_off_at = Timestamp::now();
    shops.order();
    await_links(&[&leader], 2);
    await_links(&[&standby], 0);
    outlast(cut_off_at, TIMEOUT);
    shops.assert_undisturbed(&recording);
}

#[test]
fn no_host_flaps_over_a_lost_api_server_but_one_that_died_meanwhile_is_noticed() {
    let hostgate = own();
    let (balancer, site) = (Balancer::start(&hostgate, FLAGS), hostgate.site());
    let replicas = [balancer.replica(), balancer.replica()];
    balancer.route_to(&replicas.each_ref());
    let mut shops = Shops::open(&site);
    let doomed = site.agent("doomed", &site.token(""), "--interval=1h").spawn();
    await_link(&site, "doomed");

    hostgate.plane.stop(Part::ApiServer);
    drop(doomed);
    outlast(Timestamp::now(), TIMEOUT);
    await_links(&replicas.each_ref(), 0);
    hostgate.plane.restart(Part::ApiServer, "");
    let recording = shops.record();
    shops.order();
    site.await_host("doomed", "ReportTimedOut");
    await_links(&replicas.each_ref(), 2);
    shops.assert_undisturbed(&recording);
}

#[test]
fn a_cluster_is_not_released_on_a_linked_box_that_died_while_hostgate_was_down() {
    let hostgate = own();
    let (mut server, site) = (hostgate.serve("--host-timeout=8s"), hostgate.site());
    let token = site.token("--cluster=edge");
    let agent = site.agent("box", &token, "--interval=1h").spawn();
    await_link(&site, "box");
    until("a Lease lists it", || {
        let lists_any = |lease: &Value| {
            lease["metadata"]["annotations"]
                .as_object()
                .unwrap()
                .values()
                .any(|hosts| !text(hosts).is_empty())
        };
        site.admin.list(LEASES).iter().any(lists_any)
    });
    server.process.terminate();
    drop(agent);
    server.process.finish().ok();
    outlast(Timestamp::now(), Duration::from_secs(8));

    let recording = site.admin.record(&[&site.clusters()]);
    let _server = hostgate.serve("--host-timeout=8s");
    site.add_cluster("edge", &[]);
    site.await_host("box", "ReportTimedOut");
    assert!(recording.count() > 0 && recording.history().iter().all(|cluster| gate(cluster) == WAITING));
    let _agent = site.agent("box", &token, "--interval=1h").spawn();
    site.await_cluster("edge", "HostsReported", "");
}

#[test]
fn two_live_links_make_a_host_cloned_and_a_restart_behind_a_dead_link_does_not() {
    let hostgate = own();
    let (balancer, site) = (Balancer::start(&hostgate, "--host-timeout=20s"), hostgate.site());
    let [first, second] = [balancer.replica(), balancer.replica()];
    balancer.route_to(&[&first]);
    let token = site.token("--uses=2");
    for (name, other) in [("together", &first), ("apart", &second)] {
        let start = |disk: &str| site.agent(disk, &token, &format!("--name={name} --interval=1h")).spawn();
        let is_cloned = |host: &Value| !host["status"]["clonedAt"].is_null();
        balancer.route_to(&[&first]);
        let original = start(name);
        let before = await_link(&site, name)["status"]["report"]["agent"].take();

        balancer.gateway.forget_connections();
        drop(original);
        balancer.route_to(&[other]);
        let _restarted = start(name);
        let path = site.host_path(name);
        site.admin.await_object(&path, "has a new agent", |host| host["status"]["report"]["agent"] != before);
        await_renewals(&site, 8);
        assert!(!is_cloned(&site.host(name)));

        let disk = format!("{name}-copy");
        std::fs::create_dir(site.sandbox.path(&site.disk(&disk))).unwrap();
        let file = |machine| site.sandbox.path(&format!("{}/state.json", site.disk(machine)));
        std::fs::copy(file(name), file(&disk)).unwrap();
        balancer.route_to(&[&first]);
        let _copy = start(&disk);
        site.admin.await_object(&path, "is cloned", is_cloned);
    }
    assert_eq!(column(&site.cli("host list -o json").json(), "state"), ["Cloned", "Cloned"]);
}
