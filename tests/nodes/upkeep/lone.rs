//! A shop's only box.

use std::fs;

use lab::{Debian, Fleet, Lab, Mirror, PATIENCE, Workload};
use serde_json::{Value, json};
use testbed::{condition, text, within};

use super::{
    await_health, await_kube_proxy, await_version, fleet, identities, lone_box, manifest, set_version, spoil,
    step,
};
use crate::{
    clusters::{apply, machine_on},
    lab,
    shops::{CONTROL_PLANE, await_machines},
};

const TILL: &str = "/api/v1/namespaces/default/pods/till";
const PRICES: &str = "/api/v1/namespaces/default/configmaps/prices";

/// A ConfigMap, and a Pod that adds a line to a local volume each time that it starts.
fn open_the_till(lab: &Lab, cluster: &Workload<'_>) {
    cluster.kubectl("create configmap prices --from-literal=tea=3").run().ok();
    let pod = json!({"metadata": {"name": "till"}, "spec": {
        "volumes": [{"name": "data", "hostPath": {"path": "/srv/till", "type": "DirectoryOrCreate"}}],
        "containers": [{
            "name": "till", "image": lab.tools_image(), "volumeMounts": [{"name": "data", "mountPath": "/data"}],
            "command": ["sh", "-c", "echo opened >>/data/sales; exec sleep 100000"],
        }],
    }});
    within(PATIENCE, "the Pod is taken", || {
        (cluster.admin.create("/api/v1/namespaces/default/pods", &pod).code == 201).then_some(())
    });
    within(PATIENCE, "the till is open", || {
        (condition(&cluster.admin.get(TILL), "Ready")["status"] == "True").then_some(())
    });
}

fn machine_of_the_box(fleet: &Fleet<'_>) -> String {
    machine_on(fleet, "box-1").unwrap()
}

#[test]
fn a_lone_box_is_upgraded_in_place_once_all_is_there_and_its_spare_is_left_alone() {
    let lab = lab();
    let (fleet, shop, new) = (fleet(&lab), lab.shop(), &lab.kubernetes.version);
    let (site, host, spare) =
        (fleet.site(), lone_box(&fleet, &shop, ""), shop.boot("spare", Debian::Bookworm));
    fleet.join_by_script(&spare, "store-17");
    let eager = json!([{"type": "Ready", "status": "Unknown", "timeoutSeconds": 1}, {"type": "Ready", "status": "False", "timeoutSeconds": 1}]);
    let check = "/apis/cluster.x-k8s.io/v1beta2/namespaces/default/machinehealthchecks/store-17";
    site.admin.patch(check, json!({"spec": {"checks": {"unhealthyNodeConditions": eager}}})).ok();
    let cluster = fleet.workload("store-17");
    open_the_till(&lab, &cluster);
    await_health(&fleet, "Healthy", "");
    assert!(site.cli("doctor").stdout.contains("Cluster API calls hostgate for upgrades in place"));
    let (before, spare_before) = (identities(&fleet, &cluster), site.host("spare")["spec"].clone());
    let untouched = || {
        host.sh("cd /etc/kubernetes/manifests; cat * /var/lib/kubelet/config.yaml; kubelet --version").ok()
    };
    let as_it_was = untouched();

    let checksum = fleet.mirror.folder.join(Mirror::release_path(&lab.kubernetes, "kubelet") + ".sha256");
    let right = fs::read(&checksum).unwrap();
    fs::remove_file(&checksum).unwrap();
    host.sh("mkdir -p /etc/kubernetes/tmp /var/lib/hostgate/upkeep; mount -t tmpfs -o size=1m full /var/lib/hostgate/upkeep").ok();
    set_version(&fleet, new);
    await_health(&fleet, "UpgradeStuck", "/var/lib/hostgate/upkeep is too full");
    host.sh("umount /var/lib/hostgate/upkeep").ok();
    await_health(&fleet, "UpgradeStuck", "404 Not Found");
    fs::write(&checksum, "0".repeat(64)).unwrap();
    await_health(&fleet, "UpgradeStuck", "does not have the checksum");
    let listed = site.cli("status").ok();
    eprintln!("{listed}\n{}", site.cli("status store-17").ok());
    assert!(listed.contains("UpgradeStuck") && listed.contains(&lab.older_kubernetes.version), "{listed}");
    assert_eq!(untouched(), as_it_was);
    fs::write(&checksum, right).unwrap();

    await_health(&fleet, "Upgrading", "(Kubeadm)");
    eprintln!("{}\n{}", site.cli("status").ok(), site.cli("status store-17").ok());
    shop.set_uplink(false);
    within(PATIENCE, "the box is done by itself", || (step(&host) == "Done").then_some(()));
    shop.set_uplink(true);
    await_version(&fleet, &cluster, new, 1);
    await_kube_proxy(&cluster, new);
    assert_eq!(identities(&fleet, &cluster), before);
    assert_eq!(cluster.admin.get(PRICES)["data"]["tea"], "3");
    assert_eq!(host.read("/srv/till/sales"), "opened\n");
    assert_eq!(cluster.admin.get(TILL)["status"]["containerStatuses"][0]["restartCount"], 0);
    assert_eq!(site.host("spare")["spec"], spare_before);
    assert!(!spare.path("/etc/kubernetes").exists());
    assert_eq!(host.sh("ls -A /etc/kubernetes/tmp; ls -A /usr/local/bin | grep '^[.]' || :").ok(), "");
    assert!(host.sh("kubeadm version -o short; kubectl version --client").ok().matches(new).count() == 2);
    assert!(host.read("/var/lib/kubelet/config.yaml").contains("registerNode: false"));

    crate::clusters::delete(&site, "store-17");
    assert!(!host.path("/var/lib/hostgate/upkeep").exists());
}

#[test]
fn a_lone_box_gets_there_through_a_power_cut_at_each_step_and_killed_programs() {
    let lab = lab();
    let (fleet, shop, new) = (fleet(&lab), lab.shop(), &lab.kubernetes.version);
    let (mut host, cluster) = (lone_box(&fleet, &shop, ""), fleet.workload("store-17"));
    open_the_till(&lab, &cluster);
    let (before, old_etcd) = (identities(&fleet, &cluster), manifest(&host, "etcd"));
    set_version(&fleet, new);

    for name in ["Preparing", "Snapshot"] {
        host.power_off_when(name, || step(&host) == name);
        host.power_on();
    }
    let _server = fleet.kill_the_server();
    host.power_off_when("the new etcd", || manifest(&host, "etcd") != old_etcd);
    host.power_on();
    host.power_off_when("the new API server", || manifest(&host, "kube-apiserver").contains(new));
    host.power_on();
    // What a real power cut leaves of a file that was not synced.
    host.sh(
        ": >/etc/kubernetes/manifests/kube-controller-manager.yaml; systemctl kill -s KILL hostgate-agent",
    )
    .ok();
    within(PATIENCE, "kubeadm has gone on", || {
        manifest(&host, "kube-controller-manager").contains(new).then_some(())
    });
    host.sh("systemctl kill -s KILL hostgate-agent").ok();
    for name in ["Kubelet", "Finishing"] {
        host.power_off_when(name, || step(&host) == name);
        host.power_on();
    }
    await_version(&fleet, &cluster, new, 1);
    assert_eq!(identities(&fleet, &cluster), before);
    assert_eq!(cluster.admin.get(PRICES)["data"]["tea"], "3");
    assert!(manifest(&host, "kube-scheduler").contains(new));
}

#[test]
fn an_api_server_that_is_never_healthy_is_rolled_back_and_gets_another_try() {
    let lab = lab();
    let (fleet, shop, new) = (fleet(&lab), lab.shop(), &lab.kubernetes.version);
    let (host, cluster) = (lone_box(&fleet, &shop, "--upgrade-timeout=150s"), fleet.workload("store-17"));
    open_the_till(&lab, &cluster);
    let (before, image) = (identities(&fleet, &cluster), spoil(&lab, &host, "kube-apiserver", ""));
    set_version(&fleet, new);
    await_health(&fleet, "UpgradeRolledBack", "kube-apiserver");
    eprintln!("{}", fleet.site().cli("status store-17").ok());
    let output = fleet.site().cli("host logs box-1 --upgrade").ok();
    assert!(output.contains("[upgrade/staticpods]"), "{output}");
    assert_eq!(fleet.workload("store-17").admin.get("/version")["gitVersion"], lab.older_kubernetes.version);
    assert_eq!(cluster.admin.get(PRICES)["data"]["tea"], "3");
    assert_eq!(host.read("/srv/till/sales"), "opened\n");

    host.sh(&format!("ctr --namespace k8s.io images rm {image}")).ok();
    let retry =
        format!("annotate hostgatemachine {} hostgate.dev/retry-upgrade=", machine_of_the_box(&fleet));
    fleet.site().kubectl(&retry).run().ok();
    await_version(&fleet, &cluster, new, 1);
    assert_eq!(identities(&fleet, &cluster), before);
}

#[test]
fn a_kubelet_that_keeps_crashing_is_rolled_back_and_the_upgrade_is_given_up_under_a_cluster_class() {
    let lab = lab();
    let (fleet, shop, old, new) =
        (fleet(&lab), lab.shop(), &lab.older_kubernetes.version, &lab.kubernetes.version);
    let (site, host) = (fleet.site(), shop.boot("box-1", Debian::Trixie));
    apply(&site, fleet.generate_shop("store-17", "edge-topology"));
    fleet.join_by_script(&host, "store-17 --upgrade-timeout=120s");
    await_machines(&fleet, 1);
    let cluster = fleet.workload("store-17");
    open_the_till(&lab, &cluster);
    let before = identities(&fleet, &cluster);
    let path = Mirror::release_path(&lab.kubernetes, "kubelet");
    fs::copy(fleet.mirror.folder.join(&path), host.path("/srv/kubelet")).unwrap();
    fs::remove_file(fleet.mirror.folder.join(&path)).unwrap();
    let script = lab.sandbox.write("kubelet", "#!/bin/sh\nexec timeout -s KILL 4 /srv/kubelet \"$@\"\n");
    fleet.mirror.publish(&path, &lab.sandbox.path(&script));
    let want = |version| {
        site.admin
            .patch(&site.cluster_path("store-17"), json!({"spec": {"topology": {"version": version}}}))
            .ok()
    };
    want(new);
    within(PATIENCE, "the kubelet is due", || (step(&host) == "Kubelet").then_some(()));
    await_health(&fleet, "UpgradeRolledBack", "the new kubelet is not healthy");

    site.kubectl("annotate cluster store-17 unsafe.topology.cluster.x-k8s.io/disable-update-version-check=")
        .run()
        .ok();
    want(old);
    let spec = json!({"spec": {"version": old}});
    for (kind, patch) in
        [("kubeadmcontrolplane", spec.clone()), ("machinedeployment", json!({"spec": {"template": spec}}))]
    {
        let name = site.kubectl(&format!("get {kind} -o name")).run().ok();
        site.kubectl(&format!("patch {name} --type merge --patch={patch}")).run().ok();
    }
    await_version(&fleet, &cluster, old, 1);
    within(PATIENCE, "the topology is at rest", || {
        (condition(&site.cluster("store-17"), "TopologyReconciled")["status"] == "True").then_some(())
    });
    assert_eq!(identities(&fleet, &cluster), before);
    assert_eq!(host.read("/srv/till/sales"), "opened\n");
}

#[test]
fn spoilt_etcd_data_is_restored_the_upgrade_is_given_up_and_a_larger_change_replaces_the_machine() {
    let lab = lab();
    let (fleet, shop, old, new) =
        (fleet(&lab), lab.shop(), &lab.older_kubernetes.version, &lab.kubernetes.version);
    let (mut host, cluster) = (lone_box(&fleet, &shop, "--upgrade-timeout=90s"), fleet.workload("store-17"));
    open_the_till(&lab, &cluster);
    let before = identities(&fleet, &cluster);
    spoil(
        &lab,
        &host,
        "etcd",
        "echo spoilt >/var/lib/etcd/member/snap/db; echo >/var/lib/etcd/member/spoilt",
    );
    set_version(&fleet, new);
    // So that kubeadm cannot put back its own copy.
    host.power_off_when("the damage", || host.path("/var/lib/etcd/member/spoilt").exists());
    host.power_on();
    host.power_off_when("the restore", || {
        step(&host) == "RestoringEtcd" && manifest(&host, "etcd").is_empty()
    });
    host.power_on();
    await_health(&fleet, "UpgradeRolledBack", "the API server is not healthy");
    assert_eq!(fleet.workload("store-17").admin.get(PRICES)["data"]["tea"], "3");

    set_version(&fleet, old);
    await_version(&fleet, &cluster, old, 1);
    assert_eq!(identities(&fleet, &cluster), before);

    let (site, spare) = (fleet.site(), shop.boot("spare", Debian::Trixie));
    fleet.join_by_script(&spare, "store-17");
    let recording = site.admin.record(&[&site.hosts()]);
    let more = json!({"version": new, "kubeadmConfigSpec": {"postKubeadmCommands": ["touch /srv/new"]}});
    site.admin.patch(CONTROL_PLANE, json!({"spec": more})).ok();
    within(PATIENCE, "the old Machine is gone", || machine_on(&fleet, "box-1").is_none().then_some(()));
    await_machines(&fleet, 1);
    assert_eq!(text(&fleet.machines()[0]["status"]["nodeInfo"]["kubeletVersion"]), *new);
    assert!(spare.path("/srv/new").exists());
    assert!(recording.history().iter().all(|host| host["status"]["upgrade"] == Value::Null));
}
