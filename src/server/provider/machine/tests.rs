//! Each case starts from a valid Machine with one free Host, and changes what it names.

use serde_json::{Value, json};

use super::{decide::decide, facts::Facts, step::MachineStep};
use crate::{
    api::{
        fixtures::{cluster, consenting, merged, now},
        infrastructure::{FINALIZER, HostgateCluster},
        names::annotation::DELETE_FOR_MOVE,
    },
    server::pool::state::ReadyRule,
};

/// `changes` are merge patches of `machine`, `owner`, `cluster`, `site` and `host`. A null one removes the object.
fn step(changes: &[&Value]) -> String {
    let owner = json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "name": "m", "uid": "u"});
    let base = json!({
        "machine": {
            "metadata": {
                "name": "m", "namespace": "default", "uid": "own", "creationTimestamp": now(),
                "finalizers": [FINALIZER], "ownerReferences": [owner],
                "labels": {"cluster.x-k8s.io/cluster-name": "edge"},
            },
            "spec": {"origin": {"id": "origin-1", "uid": "own"}},
        },
        "owner": {"metadata": {"name": "m", "uid": "u"}, "spec": {"bootstrap": {"dataSecretName": "data"}}},
        "cluster": {"status": {"initialization": {"infrastructureProvisioned": true}}},
        "host": {},
    });
    let all = changes.iter().fold(base, |all, change| merged(all, (*change).clone()));
    let host = all.get("host").map(|change| consenting("box", change.clone()));
    let facts = Facts {
        machine: serde_json::from_value(all["machine"].clone()).map(std::sync::Arc::new).unwrap(),
        owner: all
            .get("owner")
            .map(|owner| serde_json::from_value(owner.clone()).map(std::sync::Arc::new).unwrap()),
        cluster: all.get("cluster").map(|change| cluster(change.clone()).into()),
        infrastructure_cluster: all
            .get("site")
            .map(|spec| HostgateCluster::new("edge", serde_json::from_value(spec.clone()).unwrap()).into()),
        siblings: Vec::new(),
        strays: Vec::new(),
        refused: Default::default(),
        claimed_by_others: serde_json::from_value(all["others"].clone()).unwrap_or_default(),
        host: host.clone().filter(|_| all["machine"]["spec"]["hostName"] == "box"),
        nearby: Vec::from_iter(host),
        rule: ReadyRule::for_tests(),
    };
    match decide(&facts) {
        MachineStep::Rest(reason, _) => format!("{reason:?}"),
        MachineStep::Deliver { stage, .. } => format!("{stage:?}"),
        MachineStep::SaveHost(_, new) if new.spec.cleanup.is_some() => "Order".into(),
        MachineStep::SaveHost(_, new) if new.spec.machine.is_none() && new.cluster_name().is_none() => {
            "Unbind".into()
        }
        MachineStep::SaveHost(_, new) => format!("Hold {}", new.spec.machine.unwrap().disk.unwrap()),
        MachineStep::Reclaim(_, claim) => format!("Reclaim {}", claim.id),
        step => format!("{step:?}"),
    }
}

fn said(agent: Value) -> Value {
    json!({"host": {"status": {"report": {"agent": agent}}}})
}

fn ran(phase: &str) -> Value {
    said(json!({"run": {"id": "1", "phase": phase}}))
}

fn host_spec(spec: Value) -> Value {
    json!({"host": {"spec": spec}})
}

fn recorded() -> Value {
    json!({"machine": {"spec": {"hostName": "box", "claim": {"id": "1", "disk": "disk-1", "machineUID": "u"}}}})
}

fn claimed() -> Value {
    merged(recorded(), host_spec(json!({"machine": {"name": "m", "id": "1", "disk": "disk-1"}})))
}

#[test]
fn nothing_is_sealed_before_both_records_agree_or_to_a_second_disk() {
    let reserved = host_spec(json!({"machine": {"name": "m", "id": "1"}}));
    let provisioned = json!({"machine": {"spec": {"claim": {"provisioned": true}}}});
    let begun = json!({"machine": {"spec": {"claim": {"begun": true}}}});
    let older =
        host_spec(json!({"machine": {"name": "old", "id": "0", "disk": "disk-1"}, "cleanup": {"id": "0"}}));
    for (changes, expected) in [
        (&[&json!({"machine": {"metadata": {"finalizers": null}}})][..], "TakeOver"),
        (&[&json!({"owner": null})], "WaitingForCluster"),
        (&[&json!({"cluster": {"status": null}})], "WaitingForCluster"),
        (
            &[&json!({"cluster": {"spec": {"infrastructureRef": {"kind": "HostgateCluster"}}}})],
            "WaitingForCluster",
        ),
        (&[&json!({"owner": {"spec": {"bootstrap": null}}})], "WaitingForBootstrapData"),
        (&[&json!({"host": null})], "WaitingForHost"),
        (&[], "Reserve"),
        (&[&json!({"others": {"box": "earlier"}})], "WaitingForHost"),
        (&[&claimed(), &json!({"machine": {"spec": {"claim": null}}})], "WaitingForHost"),
        (&[&reserved], "Record"),
        (&[&reserved, &recorded()], "Hold disk-1"),
        (&[&claimed()], "Seal"),
        (&[&claimed(), &host_spec(json!({"unschedulable": true}))], "Seal"),
        (&[&claimed(), &said(json!({"disk": "disk-2"}))], "BootstrapFailed"),
        (&[&claimed(), &said(json!({"runsBootstrap": false}))], "Bootstrapping"),
        (&[&claimed(), &host_spec(json!({"revoked": true}))], "BootstrapFailed"),
        (
            &[&claimed(), &json!({"host": {"status": {"report": {"credentialID": "retired"}}}})],
            "Bootstrapping",
        ),
        (&[&claimed(), &json!({"host": null})], "Bootstrapping"),
        (&[&claimed(), &ran("Running")], "MarkBegun"),
        (&[&claimed(), &begun, &ran("Running")], "Bootstrapping"),
        (&[&claimed(), &begun, &ran("Failed")], "BootstrapFailed"),
        (&[&claimed(), &begun], "BootstrapFailed"),
        (&[&claimed(), &ran("Succeeded")], "MarkProvisioned"),
        (&[&claimed(), &provisioned, &json!({"host": null})], "Provisioned"),
        (&[&recorded()], "Hold disk-1"),
        (&[&recorded(), &said(json!({"disk": "disk-2"}))], "BootstrapFailed"),
        (&[&recorded(), &host_spec(json!({"clusterName": "other"}))], "Bootstrapping"),
        (&[&recorded(), &provisioned], "Provisioned"),
        (&[&recorded(), &ran("Succeeded"), &older, &host_spec(json!({"clusterName": "other"}))], "Unbind"),
        (&[&recorded(), &provisioned, &ran("Succeeded"), &older], "Hold disk-1"),
    ] {
        assert_eq!(step(changes), expected, "{changes:?}");
    }
}

#[test]
fn a_restored_machine_goes_back_to_the_box_that_ran_it_and_to_no_other_while_in_doubt() {
    let restored = |uid: &str| {
        let machine = json!({"spec": {"origin": {"uid": uid}}});
        json!({"machine": machine, "host": {"metadata": {"creationTimestamp": now()}}})
    };
    let (restored, from_0_1) = (restored("before"), restored(""));
    let runs = |id: &str| said(json!({"run": {"id": id, "phase": "Succeeded"}}));
    let unheard = json!({"host": {"status": {"report": {"receivedAt": "2030-01-01T11:59:59Z"}}}});
    let anyway = json!({"machine": {"metadata": {"annotations": {"hostgate.dev/claim-anyway": ""}}}});
    for (changes, expected) in [
        (&[&restored][..], "Reserve"),
        (&[&unheard], "Reserve"),
        (&[&restored, &unheard], "WaitingForHost"),
        (&[&restored, &unheard, &anyway], "ForgetRestore"),
        (&[&restored, &runs("origin-1a")], "Reclaim origin-1a"),
        (&[&runs("origin-1a"), &anyway], "Reclaim origin-1a"),
        (&[&restored, &runs("origin-2a")], "WaitingForHost"),
        (&[&from_0_1], "Reserve"),
        (
            &[&host_spec(json!({"machine": {"name": "m", "id": "origin-1a", "disk": "d"}}))],
            "Reclaim origin-1a",
        ),
        (&[&runs("origin-1a"), &host_spec(json!({"cleanup": {"id": "origin-1a"}}))], "WaitingForHost"),
    ] {
        assert_eq!(step(changes), expected, "{changes:?}");
    }
}

#[test]
fn only_the_deletion_of_a_drained_machine_orders_a_wipe() {
    let deleting = |reason: &str| {
        let conditions = json!([{"type": "Deleting", "status": "True", "reason": reason}]);
        json!({"owner": {"metadata": {"deletionTimestamp": now()}, "status": {"conditions": conditions}}})
    };
    let stray = json!({"machine": {"metadata": {"deletionTimestamp": now()}, "spec": {"claim": {"provisioned": true}}}});
    let (drained, ordered) =
        (deleting("WaitingForInfrastructureDeletion"), host_spec(json!({"cleanup": {"id": "1"}})));
    let for_move = |object: &str| json!({object: {"metadata": {"annotations": {DELETE_FOR_MOVE: ""}}}});
    let silent = json!({"host": {"status": {"report": {"receivedAt": "2020-01-01T00:00:00Z"}}}});
    for (changes, expected) in [
        (&[][..], "Provisioned"),
        (&[&deleting("DrainingNode")], "Provisioned"),
        (&[&json!({"owner": null})], "RemoveFinalizer"),
        (&[&drained, &for_move("machine")], "RemoveFinalizer"),
        (&[&drained, &for_move("owner")], "RemoveFinalizer"),
        (
            &[&drained, &json!({"machine": {"spec": {"claim": {"machineUID": "before a restore"}}}})],
            "RemoveFinalizer",
        ),
        (&[&drained, &json!({"host": null})], "RemoveFinalizer"),
        (&[&drained, &host_spec(json!({"machine": {"name": "next", "id": "2"}}))], "RemoveFinalizer"),
        (&[&drained], "Order"),
        (&[&drained, &silent], "Order"),
        (&[&drained, &host_spec(json!({"machine": null})), &ran("Succeeded")], "Order"),
        (&[&drained, &ordered], "CleaningUp"),
        (&[&drained, &ordered, &said(json!({"cleaned": "0"}))], "CleaningUp"),
        (&[&drained, &ordered, &said(json!({"cleaned": "1"}))], "RemoveFinalizer"),
        (&[&drained, &ordered, &silent], "RemoveFinalizer"),
        (&[&drained, &ordered, &host_spec(json!({"revoked": true}))], "RemoveFinalizer"),
    ] {
        assert_eq!(step(&[&[&claimed(), &stray], changes].concat()), expected, "{changes:?}");
    }
}

#[test]
fn a_claim_that_a_restore_has_left_without_an_address_gets_its_boxs_or_a_new_one_before_any_data() {
    let site = json!({"site": {"nodeCIDR": "10.254.0.0/16"}});
    let held = host_spec(json!({"machine": {"name": "m", "id": "1", "disk": "disk-1"}}));
    let has = |address: &str| merged(ran("Running"), said(json!({"lastingAddress": address})));
    for (report, expected) in [
        (json!({}), "RecordAddress(None)"),
        (has("10.254.0.7/16"), "RecordAddress(Some(10.254.0.7/16))"),
        (has("192.0.2.7/16"), "MarkBegun"),
    ] {
        assert_eq!(step(&[&site, &recorded(), &held, &report]), expected);
    }
}
