//! Sites with several boxes, and no spare.

use std::fs;

use lab::{Debian, Fleet, Mirror, PATIENCE, TestBox, tool};
use serde_json::{Value, json};
use testbed::{condition, merged, text, within};

use super::{
    await_health, await_kube_proxy, await_version, certificates::assert_they_renew_in_turns, fleet,
    identities, manifest, set_version, spoil, step,
};
use crate::{
    clusters::{INFRASTRUCTURE, MACHINES, apply, machine_on},
    lab,
    shops::{await_machines, failures_of},
};

/// Whether a majority of the members runs, and is not stopped for a snapshot.
fn has_a_quorum(boxes: &[&TestBox<'_>]) -> bool {
    let runs_etcd = |host: &&&TestBox<'_>| {
        let processes = fs::read_dir(host.path("/proc")).unwrap().flatten();
        let states = processes.filter_map(|process| fs::read_to_string(process.path().join("stat")).ok());
        states.into_iter().any(|stat| stat.contains("(etcd) ") && !stat.contains("(etcd) T"))
    };
    boxes.iter().filter(runs_etcd).count() >= 2
}

#[test]
fn three_control_planes_and_a_worker_from_the_cluster_class_keep_their_quorum_and_a_budget() {
    let lab = lab();
    let (fleet, shop, new) = (fleet(&lab), lab.shop(), &lab.kubernetes.version);
    let site = fleet.site();
    let members = ["box-1", "box-2", "box-3"].map(|name| shop.boot(name, Debian::Trixie));
    members.iter().for_each(|host| drop(fleet.join_by_script(host, "store-17")));
    apply(&site, fleet.generate_shop("store-17 --control-plane-machine-count=3", "edge-topology"));
    await_machines(&fleet, 3);
    let mut worker = shop.boot("box-4", Debian::Bookworm);
    fleet.join_by_script(&worker, "store-17");
    let workers = json!([{"class": "worker", "name": "workers", "replicas": 1}]);
    let topology = |change: Value| {
        site.admin.patch(&site.cluster_path("store-17"), json!({"spec": {"topology": change}})).ok()
    };
    topology(json!({"workers": {"machineDeployments": workers}}));
    await_machines(&fleet, 4);
    let cluster = fleet.workload("store-17");
    assert_eq!(cluster.pods_talk("box-4", "box-4"), "hello from box-4");
    let (labels, image) = (json!({"app": "pinned"}), lab.tools_image());
    let pinned = json!({"metadata": {"name": "pinned"}, "spec": {"selector": {"matchLabels": labels}, "template": {
        "metadata": {"labels": labels},
        "spec": {"nodeName": "box-4", "containers": [{"name": "it", "image": image, "command": ["sleep", "100000"]}]},
    }}});
    cluster.admin.create("/apis/apps/v1/namespaces/default/deployments", &pinned).ok();
    cluster.kubectl("create poddisruptionbudget web --selector=app=web-box-4 --min-available=1").run().ok();
    let guarded = || cluster.admin.list("/api/v1/namespaces/default/pods?labelSelector=app%3Dweb-box-4");
    let (before, pod) = (identities(&fleet, &cluster), guarded()[0]["metadata"]["uid"].clone());

    // kubeadm needs a folder there, but not for its checks.
    worker.sh("rm -rf /etc/kubernetes/tmp; touch /etc/kubernetes/tmp").ok();
    let workers_machine = machine_on(&fleet, "box-4").unwrap();

    let (mut most_failed_writes, members) = (0, members.each_ref());
    let write = || {
        let stamp =
            format!("annotate --overwrite --request-timeout=20s namespace default at={}", fastrand::u32(..));
        cluster.kubectl(&stamp).run().code == Some(0)
    };
    let times_without_a_quorum = failures_of(
        || has_a_quorum(&members),
        || {
            most_failed_writes = failures_of(write, || {
                topology(json!({"version": new}));
                for host in members {
                    within(PATIENCE * 2, "a control-plane box is done", || {
                        (step(host) == "Done").then_some(())
                    });
                }
                await_health(&fleet, "UpgradeRolledBack", "/etc/kubernetes/tmp");
                worker.sh("rm /etc/kubernetes/tmp").ok();
                let retry = format!("annotate hostgatemachine {workers_machine} hostgate.dev/retry-upgrade=");
                site.kubectl(&retry).run().ok();
                await_health(&fleet, "UpgradeStuck", "disruption budget");
            });
        },
    );
    assert_eq!(times_without_a_quorum, 0);
    // Those that reach the API server whose etcd is restarting.
    assert!(most_failed_writes <= 3, "{most_failed_writes} writes in a row failed");
    assert_eq!(guarded()[0]["metadata"]["uid"], pod);
    assert!(worker.sh("kubelet --version").ok().contains(&lab.older_kubernetes.version));

    worker.power_off_when("the drain", || step(&worker) == "Draining");
    let machine = format!("{INFRASTRUCTURE}/hostgatemachines/{workers_machine}");
    within(PATIENCE, "its health check is kept away", || {
        (condition(&site.admin.get(&machine), "Replaceable")["reason"] == "Upgrading").then_some(())
    });
    worker.power_on();
    cluster.kubectl("delete poddisruptionbudget web").run().ok();
    await_version(&fleet, &cluster, new, 4);
    await_kube_proxy(&cluster, new);
    assert_eq!(identities(&fleet, &cluster), before);
    assert!(guarded().iter().all(|it| it["metadata"]["uid"] != pod));
    assert_eq!(cluster.pods_talk("box-1", "box-4"), "hello from box-4");
}

/// It keeps kubeadm's patches, and has `maxSurge: 0`.
fn adapted(object: Value) -> Value {
    let patch = json!({
        "path": "/srv/patches/kube-scheduler.json", "content": json!({"metadata": {"labels": {"patched": "yes"}}}).to_string(),
    });
    let patches = json!({"patches": {"directory": "/srv/patches"}});
    let change = match text(&object["kind"]).as_str() {
        "HostgateCluster" => json!({"spec": {"upgrade": "InPlace"}}),
        "KubeadmControlPlane" => {
            json!({"spec": {"kubeadmConfigSpec": {"files": [patch], "initConfiguration": patches, "joinConfiguration": patches}}})
        }
        _ => json!({}),
    };
    merged(object, change)
}

fn without_a_surge(fleet: &Fleet<'_>) -> Value {
    let mut objects = fleet.generate("store-17", 3, 0, &[("CONTROL_PLANE_MAX_SURGE", "0")]);
    objects["items"] = objects["items"].as_array().unwrap().iter().cloned().map(adapted).collect();
    objects
}

#[test]
fn without_a_surge_cluster_api_asks_the_hooks_and_kubeadms_patches_stay() {
    let lab = lab();
    let (fleet, new) = (fleet(&lab), &lab.kubernetes.version);
    let (site, mut boxes) = (fleet.site(), ["box-1", "box-2", "box-3"].map(|name| fleet.boot(name)));
    let token = site.token("--cluster store-17 --uses 3");
    boxes.iter().for_each(|host| fleet.join(host, &token, "--upgrade-timeout=120s"));
    apply(&site, without_a_surge(&fleet));
    await_machines(&fleet, 3);
    let cluster = fleet.workload("store-17");
    let (before, recording) = (identities(&fleet, &cluster), site.admin.record(&[MACHINES]));
    assert!(site.cli("doctor").stdout.contains("has maxSurge: 0"));

    let (old, checksum) =
        (&lab.older_kubernetes.version, Mirror::release_path(&lab.kubernetes, "kubeadm") + ".sha256");
    let (checksum, hidden) = (fleet.mirror.folder.join(checksum), fleet.mirror.folder.join("hidden"));
    fs::rename(&checksum, &hidden).unwrap();
    set_version(&fleet, new);
    await_health(&fleet, "UpgradeStuck", "404 Not Found");
    let chosen = fleet.machines().into_iter().find(|machine| machine["spec"]["version"] == *new).unwrap();
    let host = boxes.iter_mut().find(|host| chosen["status"]["nodeRef"]["name"] == host.name).unwrap();
    let old_etcd = manifest(host, "etcd");
    // It holds etcd's port, and serves nobody.
    fs::copy(tool("go/etcd"), host.path("/var/lib/etcd/etcd")).unwrap();
    spoil(&lab, host, "etcd", "exec /var/lib/etcd/etcd --data-dir /empty");
    fs::rename(hidden, checksum).unwrap();
    // So that kubeadm cannot put back its own manifest.
    host.power_off_when("the new etcd", || ![&old_etcd, ""].contains(&&*manifest(host, "etcd")));
    host.power_on();
    await_health(&fleet, "UpgradeRolledBack", "the API server is not healthy");
    assert_eq!(manifest(host, "etcd"), old_etcd);

    set_version(&fleet, old);
    let path = format!("{MACHINES}/{}", text(&chosen["metadata"]["name"]));
    site.admin.patch(&path, json!({"spec": {"version": old}})).ok();
    await_version(&fleet, &cluster, old, 3);

    host.load_kubeadm_images(&lab.kubernetes);
    set_version(&fleet, new);
    await_version(&fleet, &cluster, new, 3);
    assert_eq!(identities(&fleet, &cluster), before);
    assert!(recording.history().iter().all(|machine| before.contains(&machine["metadata"]["uid"])));
    assert!(boxes.iter().all(|host| manifest(host, "kube-scheduler").contains("patched")));
    assert_they_renew_in_turns(&cluster, &boxes);
}
