//! From a Machine's bootstrap Secret to its first command, on idle boxes at each door. It needs root.

use std::{
    thread::sleep,
    time::{Duration, SystemTime},
};

use lab::{Boot, Lab, Management, TestBox};
use serde_json::json;
use testbed::{Process, Site, eventually};

use crate::{
    measure::{Samples, judge, setting, show},
    nodes::seconds,
    serving::{BOTH_DOORS, MACHINE_CRD},
};

/// The arm runs as a process of its own, in the lab's namespaces.
pub const COMMAND: &str = "--first-command-in-the-lab";
const BOXES_AT_A_DOOR: usize = 5;
const DATA: &str = "## template: jinja\n#cloud-config\n# {{ ds.meta_data.provider_id }}\nruncmd:\n\
                    - touch /run/first-command\n\
                    - mkdir -p /run/cluster-api && touch /run/cluster-api/bootstrap-success.complete\n";

pub fn run() {
    assert!(lab::isolated().arg(COMMAND).status().unwrap().success());
}

/// A box that is free, in a namespace of its own.
struct Spare<'a> {
    site: Site<'a>,
    _agent: Process,
    machine: TestBox<'a>,
}

impl<'a> Spare<'a> {
    fn boot(lab: &'a Lab, management: &'a Management<'a>, token_flag: &str, port: u16) -> Self {
        let site = management.hostgate.site();
        site.add_provisioned_cluster("edge");
        let kubeconfig = site.sandbox.read(&site.token(&format!("--cluster=edge {token_flag}")).file);
        let kubeconfig = kubeconfig.replace(&format!("https://127.0.0.1:{port}"), &management.door_to(port));
        let machine = lab.boot("box", Boot::Light);
        let _agent = machine.agent(&kubeconfig, "--run-bootstrap").spawn();
        let host = site.await_host("box", "Reporting");
        assert_eq!(host["status"]["report"]["agent"]["isLinked"] == true, token_flag.is_empty());
        Self { site, _agent, machine }
    }

    /// Returns the time just before the Secret.
    fn give_a_machine(&self) -> SystemTime {
        let (started, site) = (SystemTime::now(), &self.site);
        let secret = json!({"metadata": {"name": "data"}, "stringData": {"value": DATA}});
        site.admin.create(&format!("/api/v1/namespaces/{}/secrets", site.name), &secret).ok();
        site.add_machine("node", "edge", json!({}));
        started
    }

    fn seconds_to_the_first_command(&self, started: SystemTime) -> f64 {
        let file = eventually("the first command has run", || {
            self.machine.path("/run/first-command").metadata().ok()
        });
        seconds(started, file.modified().unwrap())
    }
}

pub fn measure() {
    let lab = Lab::start(crate::binary());
    let management = Management::start(&lab, BOTH_DOORS, &[]);
    let hostgate = &management.hostgate;
    hostgate.plane.apply(MACHINE_CRD);
    let _server = hostgate.serve("");
    let boot = |flag, port| [(); BOXES_AT_A_DOOR].map(|()| Spare::boot(&lab, &management, flag, port));
    let (direct, linked) = (boot("--direct", hostgate.plane.port), boot("", hostgate.gateway_port));
    // For its first two minutes, a direct agent reports every second.
    sleep(Duration::from_secs(setting("BENCH_IDLE_SECONDS", 120) as u64));

    let started = direct.each_ref().map(|spare| (spare.give_a_machine(), sleep(Duration::from_secs(1))).0);
    let linked = linked.iter().map(|spare| {
        sleep(Duration::from_secs(1));
        spare.seconds_to_the_first_command(spare.give_a_machine())
    });
    let linked = Samples::from(Vec::from_iter(linked));
    let direct =
        direct.iter().zip(started).map(|(spare, started)| spare.seconds_to_the_first_command(started));
    for (door, taken) in [("direct", &Vec::from_iter(direct).into()), ("linked", &linked)] {
        let [least, median, most] = [0.0, 0.5, 1.0].map(|share| Samples::quantile(taken, share));
        show(&format!("{door}, s: least, median, most"), format!("{least:.2}, {median:.2}, {most:.2}"));
    }
    judge("the slowest linked box, s", linked.quantile(1.0), ..=0.5);
}
