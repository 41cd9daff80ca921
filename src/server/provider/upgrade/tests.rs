use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    decide::{Write, decide},
    facts::{Facts, Member},
};
use crate::api::{
    fixtures::{consenting, merged},
    names::annotation::{DELETE_MACHINE, RETRY_UPGRADE, UPDATE_IN_PROGRESS},
};

const OLD: &str = "v1.33.4";
const NEW: &str = "v1.34.3";

fn lacking(message: &str) -> Value {
    let (status, reason) = if message.is_empty() { ("True", "UpToDate") } else { ("False", "NotUpToDate") };
    json!({"owner": {"status": {"conditions": [{"type": "UpToDate", "status": status, "reason": reason, "message": message}]}}})
}

fn wanting(version: &str) -> Value {
    lacking(&format!("* Version {OLD}, {version} required"))
}

/// A sound control-plane Machine whose control plane wants the next version, with changes.
fn member(name: &str, changes: &[Value]) -> Member {
    let base = json!({
        "machine": {"metadata": {"name": name}, "spec": {"hostName": name, "claim": {"id": name, "disk": "d", "provisioned": true}}},
        "owner": {
            "metadata": {"name": name, "labels": {"cluster.x-k8s.io/control-plane": ""}}, "spec": {"version": OLD},
            "status": {"nodeRef": {"name": name}, "nodeInfo": {"kubeletVersion": OLD}},
        },
        "host": {
            "spec": {"machine": {"name": name, "id": name, "disk": "d"}},
            "status": {"conditions": [{"type": "Ready", "status": "True"}], "report": {"agent": {"node": {"takesPods": true}}}},
        },
    });
    let all = changes.iter().cloned().fold(merged(base, wanting(NEW)), merged);
    Member {
        machine: Arc::new(serde_json::from_value(all["machine"].clone()).unwrap()),
        owner: Arc::new(serde_json::from_value(all["owner"].clone()).unwrap()),
        host: all["host"].is_object().then(|| consenting(name, all["host"].clone())),
    }
}

fn surge(changes: &[Value]) -> Member {
    let bare = json!({"machine": {"spec": {"claim": null}}, "owner": {"status": null}, "host": null});
    member("surge", &[&[bare], changes].concat())
}

fn cluster(replicas: usize, members: Vec<Member>) -> Facts {
    Facts { members, is_in_place: true, obstacle: None, replicas: Some(replicas) }
}

fn ordered(step: &str) -> Value {
    let order = json!({"id": "1", "machine": "a", "version": NEW, "drain": false, "cancelled": false});
    merged(reporting(step), json!({"host": {"status": {"upgrade": order}}}))
}

fn reporting(step: &str) -> Value {
    let progress =
        json!({"id": "1", "version": NEW, "step": step, "cause": (step == "RolledBack").then_some("why")});
    json!({"host": {"status": {"report": {"agent": {"node": {"upgrade": progress}}}}}})
}

fn upgraded() -> Value {
    merged(
        lacking(""),
        json!({"owner": {"spec": {"version": NEW}, "status": {"nodeInfo": {"kubeletVersion": NEW}}}}),
    )
}

fn order(id: Option<&str>, drain: bool) -> Option<Write> {
    Some(Write::Order { id: id.map(Into::into), version: NEW.into(), drain })
}

fn writes(facts: &Facts) -> Vec<Option<Write>> {
    decide(facts).into_iter().map(|verdict| verdict.write).collect()
}

#[test]
fn a_lone_box_is_ordered_then_given_the_version_and_only_then_is_the_surge_marked() {
    let retry = json!({"machine": {"metadata": {"annotations": {RETRY_UPGRADE: ""}}}});
    let unknown = json!({"owner": {"status": {"conditions": []}}});
    let lagging = json!({"owner": {"spec": {"version": NEW}}});
    for (changes, own, of_the_surge) in [
        (vec![], order(None, false), None),
        (vec![ordered("Kubeadm")], None, None),
        (vec![ordered("ALaterStep")], None, None),
        (vec![ordered("Done")], Some(Write::SetVersion(NEW.into())), None),
        (vec![ordered("Done"), lagging], None, None),
        (vec![ordered("Done"), upgraded()], Some(Write::Withdraw), Some(Write::MarkForDeletion(true))),
        (vec![ordered("RolledBack")], None, None),
        (vec![ordered("RolledBack"), unknown], None, None),
        (vec![ordered("RolledBack"), retry], order(None, false), None),
        (vec![reporting("RolledBack")], order(Some("1"), false), None),
        (vec![ordered("Preparing"), wanting("v1.34.4")], Some(Write::Cancel), None),
        (vec![ordered("Cancelled")], Some(Write::Withdraw), None),
    ] {
        let facts = cluster(1, vec![member("a", &changes), surge(&[])]);
        assert!(facts.holds_the_surge(), "{changes:?}");
        assert_eq!(writes(&facts), [own, of_the_surge], "{changes:?}");
    }
}

#[test]
fn a_machine_that_is_really_needed_is_not_held() {
    let more = lacking(&format!("* Version {OLD}, {NEW} required\n* KubeadmConfig is not up-to-date"));
    let marked = json!({"owner": {"metadata": {"annotations": {DELETE_MACHINE: "hostgate"}}}});
    let lone = |changes: &[Value]| vec![member("a", changes), surge(std::slice::from_ref(&marked))];
    for facts in [
        cluster(1, lone(&[more])),
        cluster(1, lone(&[lacking("* KubeadmControlPlane spec.rolloutAfter expired")])),
        cluster(3, lone(&[])),
        Facts { is_in_place: false, ..cluster(1, lone(&[])) },
    ] {
        assert!(!facts.holds_the_surge());
        assert_eq!(writes(&facts), [None, Some(Write::MarkForDeletion(false))]);
    }
}

#[test]
fn one_box_goes_at_a_time_and_the_control_plane_first() {
    let worker = json!({"owner": {
        "metadata": {"labels": null, "annotations": {UPDATE_IN_PROGRESS: ""}}, "spec": {"version": NEW},
    }});
    let site = |b: &[Value], c: &[Value]| {
        let members =
            vec![member("a", std::slice::from_ref(&worker)), member("b", b), member("c", c), surge(&[])];
        writes(&cluster(2, members)).into_iter().take(3).collect::<Vec<_>>()
    };
    assert_eq!(site(&[], &[]), [None, order(None, true), None]);
    assert_eq!(site(&[], &[ordered("Kubelet")]), [None, None, None]);
    assert_eq!(site(&[upgraded()], &[]), [None, None, order(None, true)]);
    assert_eq!(site(&[upgraded()], &[upgraded()]), [order(None, true), None, None]);
    assert_eq!(site(&[lacking("")], &[lacking("")]), [None, None, None]);
}

#[test]
fn what_cannot_be_upgraded_is_held_and_says_why() {
    let too_old = json!({"host": {"status": {"report": {"agent": {"node": null}}}}});
    for (change, obstacle, words) in [
        (wanting("v1.32.9"), None, "cannot go back"),
        (wanting("v1.35.0"), None, "go to v1.34 first"),
        (too_old, None, "too old"),
        (json!({"host": {"status": {"conditions": []}}}), None, "is not ready"),
        (json!({}), Some("the gate is off".into()), "the gate is off"),
    ] {
        let facts = Facts { obstacle, ..cluster(1, vec![member("a", &[change]), surge(&[])]) };
        let verdict = decide(&facts).remove(0);
        let condition = verdict.condition.unwrap();
        assert!(facts.holds_the_surge() && verdict.write.is_none());
        assert!(condition.reason == "UpgradeStuck" && condition.message.contains(words), "{condition:?}");
    }
}

#[test]
fn no_control_plane_machine_joins_while_a_box_is_at_work() {
    let is_held = |step: &str| {
        Facts { is_in_place: false, ..cluster(3, vec![member("a", &[ordered(step)]), surge(&[])]) }
            .holds_newcomers()
    };
    assert_eq!(["Kubeadm", "RollingBack", "RolledBack", "Done"].map(is_held), [true, true, false, false]);
}
