//! The example provisioner, on boxes that the management cluster cannot reach.

use std::{io::ErrorKind, net::TcpStream};

use lab::{Boot, IGNORED_CHECKS, Management, Manager, PATIENCE, Release, TestBox};
use serde_json::{Value, json};
use testbed::{Site, Token, condition, merged, text, within};

use crate::{clusters::INFRASTRUCTURE, lab};

const PROVISIONER: &str = include_str!("../../examples/provision-kubeadm.sh");

fn add_cluster(site: &Site<'_>, name: &str, hosts: &str, version: &str) {
    let kind = json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha1", "kind": "HostgateCluster"});
    site.admin
        .create(
            &format!("{INFRASTRUCTURE}/hostgateclusters"),
            &merged(kind, json!({"metadata": {"name": name}})),
        )
        .ok();
    let spec = json!({"spec": {
        "controlPlaneEndpoint": null,
        "clusterNetwork": {"pods": {"cidrBlocks": ["10.244.0.0/16"]}},
        "infrastructureRef": {"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "HostgateCluster", "name": name},
    }});
    site.try_cluster(name, merged(spec, Site::annotated(&[("min-hosts", hosts), ("version", version)]))).ok();
}

/// Returns once these boxes, and no others, are the Ready Nodes of one cluster with this version.
fn await_nodes(site: &Site<'_>, boxes: &[TestBox<'_>], version: &str) {
    for host in boxes {
        within(PATIENCE, &format!("{} has applied {version}", host.name), || {
            let stored = site.host(&host.name);
            let (plan, report) = (&stored["spec"]["plan"], &stored["status"]["report"]);
            assert!(
                report["planError"].is_null(),
                "{}\n{}",
                report["planError"],
                host.read("/var/log/provision-kubeadm.log")
            );
            (plan["version"] == version && report["appliedPlan"] == plan["hash"]).then_some(())
        });
    }
    let kubectl =
        |command: &str| boxes[0].sh(&format!("kubectl --kubeconfig=/etc/kubernetes/admin.conf {command}"));
    let describe = |node: &Value| {
        let name = &node["metadata"]["name"];
        json!([name, node["status"]["nodeInfo"]["kubeletVersion"], condition(node, "Ready")["status"]])
    };
    let wanted: Vec<Value> = boxes.iter().map(|host| json!([host.name, version, "True"])).collect();
    within(PATIENCE, "its Nodes are Ready", || {
        let nodes: Value = kubectl("get nodes -o json").stdout.parse().ok()?;
        nodes["items"].as_array()?.iter().map(describe).eq(wanted.clone()).then_some(())
    });
    for host in boxes {
        assert!(
            host.read("/etc/kubernetes/manifests/kube-apiserver.yaml")
                .contains(&format!("apiserver:{version}"))
        );
    }
}

/// The names of etcd's members, as this box has them.
fn etcd_members(host: &TestBox<'_>) -> Vec<String> {
    let list = "cd /etc/kubernetes/pki/etcd; curl --silent --cacert ca.crt --cert peer.crt --key peer.key \
                --data {} https://127.0.0.1:2379/v3/cluster/member/list";
    let members = host.sh(list).json()["members"].take();
    let mut names: Vec<String> = members.as_array().unwrap().iter().map(|it| text(&it["name"])).collect();
    names.sort();
    names
}

#[test]
fn behind_nat_the_example_provisioner_builds_one_box_and_three_upgrades_them_in_place_and_removes_boxes() {
    let lab = lab();
    let management = Management::start(&lab, "SecureAccess=true,Provider=true", &[Manager::Core]);
    let (_server, site, mirror) =
        (management.hostgate.serve(""), management.hostgate.site_named("default"), lab.mirror());
    let [old, new] = [&lab.older_kubernetes.version, &lab.kubernetes.version];
    mirror.publish_release(&lab.older_kubernetes);
    lab.put_boxes_behind_nat();
    add_cluster(&site, "one", "1", old);
    add_cluster(&site, "three", "3", old);

    let settings = format!(
        "KUBERNETES_RELEASE_URL={}\nKUBEADM_IGNORE_CHECKS={}\nKUBEADM_SKIP_PHASES=addon\n",
        mirror.url,
        IGNORED_CHECKS.join(",")
    );
    let start = |name: &str, token: &Token, releases: &[&Release]| {
        let host = lab.boot(name, Boot::Systemd);
        releases.iter().for_each(|release| host.load_kubeadm_images(release));
        host.write("/etc/hostgate/agent.env", &settings);
        host.write("/opt/provision", PROVISIONER);
        host.write("/opt/leave", "#!/bin/sh\nexec /opt/provision leave\n");
        host.sh("chmod +x /opt/provision /opt/leave").ok();
        let flags = "--provisioner=/opt/provision --cleanup=/opt/leave --interval=5s";
        host.enable_agent(&management.bootstrap_kubeconfig(token), flags);
        host
    };
    let boxes = [("lone", "one"), ("box-1", "three"), ("box-2", "three"), ("box-3", "three")].map(
        |(name, cluster)| {
            start(
                name,
                &site.token(&format!("--cluster={cluster}")),
                &[&lab.kubernetes, &lab.older_kubernetes],
            )
        },
    );
    let (one, three) = boxes.split_at(1);
    await_nodes(&site, one, old);
    await_nodes(&site, three, old);
    assert_eq!(TcpStream::connect((one[0].address, 6443)).unwrap_err().kind(), ErrorKind::NetworkUnreachable);

    // The first release's agent sends only these fields, and takes `spec.plan` from the answer.
    let outdated = site.enrol("outdated", &site.token("--cluster=three"));
    let await_plan = |version: &str| {
        let plan = within(PATIENCE, "the old agent gets its plan", || {
            let plan = site.report_as(&outdated, "outdated", json!({})).ok()["spec"]["plan"].take();
            (plan["version"] == version).then_some(plan)
        });
        let fields: Vec<_> = plan.as_object().unwrap().keys().collect();
        assert_eq!(fields, ["clusterName", "clusterUID", "hash", "role", "version"]);
        site.report_as(&outdated, "outdated", json!({"appliedPlan": plan["hash"], "plan": null})).ok();
    };
    await_plan(old);

    let authority = |host: &TestBox<'_>| host.read("/etc/kubernetes/pki/ca.crt");
    let before = boxes.each_ref().map(authority);
    // As on a Node that the agent has adopted, after a run that had failed.
    one[0].sh("rm /var/lib/kubelet/hostgate-cluster; touch /etc/kubernetes/hostgate-begun").ok();
    ["one", "three"].iter().for_each(|cluster| site.annotate(cluster, &[("version", new)]));
    await_nodes(&site, one, new);
    await_nodes(&site, three, new);
    await_plan(new);
    assert!(boxes.each_ref().map(authority) == before && before[0] != before[1]);

    // A plan for another cluster never wipes this one.
    let mut input: Value = one[0].read("/var/lib/hostgate/plan.json").parse().unwrap();
    (input["clusterUID"], input["secret"]) = (json!("another"), json!("0".repeat(64)));
    one[0].task("/opt/provision", "").stdin(input).run().ends(1, "runs another cluster");
    assert_eq!(authority(&one[0]), before[0]);

    let clean = |host: &TestBox<'_>| {
        site.cli(&format!("host clean {}", host.name)).ok();
        within(PATIENCE, "it is back in the pool", || {
            let stored = site.host(&host.name);
            let error = &stored["status"]["report"]["agent"]["cleanupError"];
            assert!(error.is_null(), "{error}\n{}", host.read("/var/log/provision-kubeadm.log"));
            stored["spec"]["clusterName"].is_null().then_some(())
        });
        assert_eq!(authority(host), "");
    };
    clean(&one[0]);

    // A new disk takes the place of a dead box's member.
    let [lone, first, second, dead] = boxes;
    drop((lone, dead));
    let token = site.token_in(&site.cli("host reset box-3").ok());
    let three = [first, second, start("box-3", &token, &[&lab.kubernetes])];
    await_nodes(&site, &three, new);
    assert_eq!(etcd_members(&three[0]), ["box-1", "box-2", "box-3"]);

    three[1].power_off();
    three[0].sh("/opt/provision remove typo").ends(1, "found no etcd member typo");
    three[0].sh("/opt/provision remove box-2").ok();
    assert_eq!(etcd_members(&three[0]), ["box-1", "box-3"]);
    clean(&three[2]);
    assert_eq!(etcd_members(&three[0]), ["box-1"]);
    await_nodes(&site, &three[..1], new);
}
