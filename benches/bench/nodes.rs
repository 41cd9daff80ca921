//! hostgate's share of a four-Node build, and what the Nodes cost afterwards. It needs root.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    thread::sleep,
    time::{Duration, SystemTime},
};

use jiff::Timestamp;
use lab::{Fleet, Lab, TestBox};
use serde_json::{Value, json};
use testbed::{Api, Part, Plane, Watch, text};

use crate::measure::{judge, show};

/// The arm runs as a process of its own, in the lab's namespaces.
pub const COMMAND: &str = "--nodes-in-the-lab";
/// The agent's default.
const INTERVAL: Duration = Duration::from_secs(30);
pub const MACHINES: &str =
    "/apis/infrastructure.cluster.x-k8s.io/v1alpha1/namespaces/default/hostgatemachines";
const SERVER: &str = "system:serviceaccount:hostgate-system:hostgate";

pub fn run() {
    assert!(lab::isolated().arg(COMMAND).status().unwrap().success());
}

/// When each object of a collection was first seen to `matter`.
pub struct FirstSeen {
    times: Arc<Mutex<HashMap<String, SystemTime>>>,
    _watch: Watch,
}

impl FirstSeen {
    pub fn of(api: &Api, path: &str, matter: fn(&Value) -> bool) -> Self {
        let times = Arc::<Mutex<HashMap<_, _>>>::default();
        let shared = times.clone();
        let note = move |object: Value| {
            if matter(&object) {
                shared
                    .lock()
                    .unwrap()
                    .entry(text(&object["metadata"]["name"]))
                    .or_insert_with(SystemTime::now);
            }
        };
        Self { times, _watch: api.watch(path, note) }
    }

    pub fn at(&self, name: &Value) -> SystemTime {
        self.times.lock().unwrap()[&text(name)]
    }
}

pub fn seconds(from: SystemTime, to: SystemTime) -> f64 {
    to.duration_since(from).unwrap().as_secs_f64()
}

/// Has the API server log each request of the hosts and of hostgate, but for those about its Lease.
fn audit(plane: &Plane) {
    let policy = json!({
        "apiVersion": "audit.k8s.io/v1", "kind": "Policy",
        "omitStages": ["ResponseStarted", "ResponseComplete"],
        "rules": [
            { "level": "None", "resources": [{ "group": "coordination.k8s.io" }] },
            { "level": "Metadata", "userGroups": ["hostgate:hosts"] },
            { "level": "Metadata", "users": [SERVER] },
        ],
    });
    let file = plane.sandbox.write("audit.json", policy.to_string());
    plane.restart(Part::ApiServer, &format!("--audit-policy-file={file} --audit-log-path=audit.log"));
}

fn build(fleet: &Fleet<'_>, boxes: &[TestBox<'_>]) {
    let site = fleet.site();
    let mut list = fleet.generate("edge", 3, 1, &[]);
    for object in list["items"].as_array_mut().unwrap() {
        for config in ["/spec/kubeadmConfigSpec", "/spec/template/spec"] {
            if let Some(Value::Array(commands)) = object.pointer_mut(&format!("{config}/preKubeadmCommands"))
            {
                commands.insert(0, json!("touch /run/first-command"));
            }
        }
    }
    let secrets = FirstSeen::of(site.admin, "/api/v1/namespaces/default/secrets", |_| true);
    let provisioned = FirstSeen::of(site.admin, MACHINES, |machine| {
        machine["status"]["initialization"]["provisioned"] == true
    });
    let started = SystemTime::now();
    site.kubectl("apply -f -").stdin(list).run().ok();
    fleet.await_nodes("edge", boxes.len());
    let whole = seconds(started, SystemTime::now());

    let mut own = 0.0;
    for machine in fleet.machines() {
        let host = boxes.iter().find(|host| machine["status"]["nodeRef"]["name"] == host.name).unwrap();
        let made = |file: &str| host.path(file).metadata().unwrap().modified().unwrap();
        let spec = &machine["spec"];
        let before = seconds(secrets.at(&spec["bootstrap"]["dataSecretName"]), made("/run/first-command"));
        let success = made("/run/cluster-api/bootstrap-success.complete");
        let after = seconds(success, provisioned.at(&spec["infrastructureRef"]["name"]));
        show(&host.name, format!("{before:.2} s to the first command, {after:.2} s to `provisioned`"));
        own += before + after;
    }
    show("from `kubectl apply` to four Ready Nodes", format!("{whole:.0} s"));
    judge("hostgate's share, %", 100.0 * own / whole, ..=10.0);
}

fn settled(plane: &Plane, boxes: &[TestBox<'_>]) {
    sleep(INTERVAL);
    let earlier = plane.sandbox.read("audit.log").lines().count();
    sleep(5 * INTERVAL);
    let log = plane.sandbox.read("audit.log");
    let requests: Vec<Value> = log.lines().skip(earlier).map(|line| line.parse().unwrap()).collect();
    let of = |user: String| requests.iter().filter(move |request| request["user"]["username"] == user);

    let rate = |host: &TestBox<'_>| {
        let times: Vec<Timestamp> = of(format!("hostgate:host:default:{}", host.name))
            .map(|request| text(&request["requestReceivedTimestamp"]).parse().unwrap())
            .collect();
        let span = times[times.len() - 1].duration_since(times[0]).as_secs_f64();
        (times.len() - 1) as f64 * INTERVAL.as_secs_f64() / span
    };
    // The agent varies its interval a little.
    let mean = boxes.iter().map(rate).sum::<f64>() / boxes.len() as f64;
    judge("settled: requests a host for each interval", mean, ..=1.1);
    let is_write = |request: &&Value| !["get", "list", "watch"].iter().any(|verb| request["verb"] == *verb);
    judge(
        "settled: hostgate's writes in five intervals",
        of(SERVER.into()).filter(is_write).count() as f64,
        ..=0.0,
    );
}

pub fn measure() {
    let lab = Lab::start(crate::binary());
    let fleet = Fleet::start(&lab);
    let (site, plane) = (fleet.site(), &fleet.management.hostgate.plane);
    audit(plane);
    let boxes = ["box-1", "box-2", "box-3", "box-4"].map(|name| fleet.boot(name));
    let token = site.token("--cluster=edge --uses=4");
    for host in &boxes {
        fleet.join(host, &token, "");
        site.await_host(&host.name, "Reporting");
    }
    build(&fleet, &boxes);
    settled(plane, &boxes);
}
