//! Clusters from the shipped template, built by Cluster API's managers and the real kubeadm.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use lab::{Fleet, Mirror, PATIENCE, TestBox, Workload};
use serde_json::{Value, json};
use testbed::{Recording, Site, condition, text, within};

use crate::lab;

/// Cleaning and the first report wait for the next round.
pub const FAST: &str = "--interval=5s";
pub const INFRASTRUCTURE: &str = "/apis/infrastructure.cluster.x-k8s.io/v1alpha1/namespaces/default";
pub const MACHINES: &str = "/apis/cluster.x-k8s.io/v1beta2/namespaces/default/machines";

pub fn machine_on(fleet: &Fleet<'_>, host: &str) -> Option<String> {
    let is_there = |machine: &Value| machine["status"]["nodeRef"]["name"] == host;
    fleet.machines().into_iter().find(is_there).map(|machine| text(&machine["metadata"]["name"]))
}

pub fn apply(site: &Site<'_>, objects: Value) {
    site.kubectl("apply -f -").stdin(objects).run().ok();
}

/// Asserts that these boxes, and no others, are Ready Nodes. Returns how many are of the control plane.
#[track_caller]
pub fn assert_are_nodes(cluster: &Workload<'_>, boxes: &[TestBox<'_>]) -> usize {
    let nodes = cluster.admin.list("/api/v1/nodes");
    let describe = |node: &Value| {
        json!([node["metadata"]["name"], node["spec"]["providerID"], condition(node, "Ready")["status"]])
    };
    let expect = |host: &TestBox<'_>| json!([host.name, format!("hostgate://default/{}", host.name), "True"]);
    assert_eq!(nodes.iter().map(describe).collect::<Vec<_>>(), boxes.iter().map(expect).collect::<Vec<_>>());
    nodes
        .iter()
        .filter(|node| node["metadata"]["labels"]["node-role.kubernetes.io/control-plane"] == "")
        .count()
}

pub fn delete(site: &Site<'_>, cluster: &str) {
    site.admin.delete(&site.cluster_path(cluster)).ok();
    within(PATIENCE, "the Cluster is gone", || {
        (site.admin.read(&site.cluster_path(cluster)).code == 404).then_some(())
    });
}

/// What must stay secret of the bootstrap data: lines of its private keys, its tokens, and the stored form.
fn secrets(site: &Site<'_>, machines: &[Value]) -> Vec<String> {
    let mut found = Vec::new();
    for machine in machines {
        let name = text(&machine["spec"]["bootstrap"]["dataSecretName"]);
        let stored =
            text(&site.admin.get(&format!("/api/v1/namespaces/default/secrets/{name}"))["data"]["value"]);
        let data = String::from_utf8(BASE64_STANDARD.decode(&stored).unwrap()).unwrap();
        let lines: Vec<&str> = data.lines().map(str::trim).collect();
        let starts_key = |line: &str| line.starts_with("-----BEGIN") && line.contains("PRIVATE KEY");
        let keys = lines.windows(3).filter(|lines| starts_key(lines[0])).map(|lines| lines[2]);
        let tokens = lines.iter().filter_map(|line| Some(line.strip_prefix("token: ")?.split_once('.')?.1));
        let before = found.len();
        found.extend(keys.chain(tokens).map(String::from));
        assert!(found.len() > before, "the data of {name} has neither key nor token");
        found.push(stored[..200].into());
    }
    found
}

#[track_caller]
fn assert_kept_secret(fleet: &Fleet<'_>, boxes: &[TestBox<'_>], recording: &Recording, secrets: &[String]) {
    let history = recording.history();
    for kind in ["Host", "HostgateMachine", "Event"] {
        assert!(history.iter().any(|object| object["kind"] == kind), "no {kind} was recorded");
    }
    let server = &fleet.server;
    let mut places = vec![
        ("an object's history".to_owned(), json!(history).to_string()),
        ("hostgate's log".into(), server.process.log() + &server.process.stdout()),
        ("the metrics".into(), server.probe("/metrics").1),
    ];
    places.extend(
        boxes.iter().map(|host| (format!("{}'s journal", host.name), host.journal("hostgate-agent"))),
    );
    for (place, contents) in places {
        assert!(contents.len() > 100, "{place} is all but empty: {contents}");
        assert!(!secrets.iter().any(|secret| contents.contains(secret)), "{place} has bootstrap data in it");
    }
}

#[test]
fn four_boxes_become_nodes_are_cleaned_and_build_another_cluster() {
    let lab = lab();
    let fleet = Fleet::start(&lab);
    let site = fleet.site();
    let machines = format!("{INFRASTRUCTURE}/hostgatemachines");
    let recording = site.admin.record(&[&site.hosts(), &machines, "/api/v1/events"]);
    // The boxes are a pool, so that they are free for another Cluster afterwards.
    let from_the_pool = |name: &str, control_planes: usize, workers: usize| {
        let mut list = fleet.generate(name, control_planes, workers, &[]);
        for object in list["items"].as_array_mut().unwrap() {
            if object["kind"] == "Cluster" {
                object["metadata"]["annotations"]["hostgate.dev/host-selector"] = json!("rack=a");
                object["metadata"]["annotations"]["hostgate.dev/min-hosts"] = json!("4");
            }
        }
        list
    };

    apply(&site, from_the_pool("first", 3, 1));
    site.await_cluster("first", "WaitingForNodes", "");
    let token = site.token("--uses=4 --label=rack=a");
    let boxes = ["box-1", "box-2", "box-3", "box-4"].map(|name| fleet.boot(name));
    assert_eq!(fleet.machines(), [] as [Value; 0]);
    boxes.iter().for_each(|host| fleet.join(host, &token, FAST));

    let first = fleet.await_nodes("first", 4);
    assert_eq!(assert_are_nodes(&first, &boxes), 3);
    let endpoint = fleet.balancer.address;
    assert_eq!(
        site.cluster("first")["spec"]["controlPlaneEndpoint"],
        json!({ "host": endpoint.ip(), "port": endpoint.port() })
    );
    let secrets = secrets(&site, &fleet.machines());

    delete(&site, "first");
    for host in &boxes {
        let left =
            "find /etc/kubernetes /var/lib/etcd /run/kubeadm /run/cluster-api -type f; pgrep -l 'kube|etcd'";
        assert_eq!(host.sh(&format!("set +e; {left}")).stdout, "", "on {}", host.name);
    }
    assert_kept_secret(&fleet, &boxes, &recording, &secrets);

    // Users have copies of the template that came with a script of its own.
    fleet
        .management
        .hostgate
        .plane
        .sandbox
        .write("old.yaml", include_str!("../fixtures/afb9475/cluster-template.yaml"));
    apply(&site, from_the_pool("second --from=old.yaml", 1, 3));
    assert_eq!(assert_are_nodes(&fleet.await_nodes("second", 4), &boxes), 1);
}

#[test]
fn one_box_is_a_cluster_without_an_endpoint_even_after_a_failed_bootstrap_and_a_power_cut() {
    let lab = lab();
    let fleet = Fleet::start(&lab);
    let site = fleet.site();
    let mut boxes = [fleet.boot("box-1")];
    // As distributions ship containerd 1.
    boxes[0].sh("sed -i /SystemdCgroup/d /etc/containerd/config.toml; systemctl restart containerd").ok();
    let checksum = fleet.mirror.folder.join(Mirror::release_path(&lab.kubernetes, "kubeadm") + ".sha256");
    let right = fs::read(&checksum).unwrap();
    fs::write(&checksum, "0".repeat(64)).unwrap();

    // The workers wait for boxes that never come.
    apply(&site, fleet.generate("edge", 1, 2, &[]));
    fleet.join(&boxes[0], &site.token("--cluster=edge"), FAST);
    let failed = within(PATIENCE, "the bootstrap fails", || {
        let machines = site.admin.list(&format!("{INFRASTRUCTURE}/hostgatemachines"));
        machines.into_iter().find(|machine| condition(machine, "Ready")["reason"] == "BootstrapFailed")
    });
    boxes[0].sh("test ! -e /usr/local/bin/kubeadm").ok();

    // The template's own check replaces the Machine, after the first pause.
    fs::write(&checksum, right).unwrap();
    within(PATIENCE, "the Machine is given up", || {
        let is_kept = |machine: &Value| {
            machine["metadata"]["name"] == failed["metadata"]["name"]
                && machine["metadata"]["deletionTimestamp"].is_null()
        };
        (!fleet.machines().iter().any(is_kept)).then_some(())
    });

    let cluster = fleet.await_nodes("edge", 1);
    assert_eq!(assert_are_nodes(&cluster, &boxes), 1);
    assert_eq!(
        site.cluster("edge")["spec"]["controlPlaneEndpoint"],
        json!({ "host": boxes[0].address, "port": 6443 })
    );

    let heartbeat = || {
        let lease =
            cluster.admin.read("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/box-1");
        (lease.code == 200).then(|| text(&lease.body["spec"]["renewTime"]))
    };
    boxes[0].power_cycle();
    let after_the_cut = within(PATIENCE, "its API server is back", heartbeat);
    within(PATIENCE, "its kubelet is back", || heartbeat().filter(|time| *time != after_the_cut));
    boxes[0].sh("systemctl is-active hostgate-agent").ok();
}
