//! Draining this box's Node with its kubelet's own rights, which `kubectl drain` cannot do.

use anyhow::{Context as _, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, ResourceExt,
    api::{EvictParams, ListParams, Patch},
};
use serde_json::{Value, json};

use super::context::Context;
use crate::{
    agent::{machine::site_api::own_node, node::system::System},
    api::names::{HOSTGATE, annotation::CORDONED},
    k8s::written_by,
};

/// Whether it is meant for ordinary Pods. Kubernetes' own taints only mirror the Node's conditions.
pub fn takes_pods(node: &Node) -> bool {
    let spec = node.spec.clone().unwrap_or_default();
    let repels = spec.taints.iter().flatten().any(|taint| {
        taint.effect != "PreferNoSchedule"
            && !["node.kubernetes.io/", "node.cluster.x-k8s.io/"].iter().any(|own| taint.key.starts_with(own))
    });
    !repels && (spec.unschedulable != Some(true) || node.annotations().contains_key(CORDONED))
}

/// A Pod without a controller would be gone for good, and one of a DaemonSet or of the Node belongs here.
fn can_move(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    let controller = pod.owner_references().iter().find(|owner| owner.controller == Some(true));
    controller.is_some_and(|owner| !["DaemonSet", "Node"].contains(&owner.kind.as_str()))
        && !matches!(phase, Some("Succeeded" | "Failed"))
}

fn made_at(pod: &Pod) -> Option<Timestamp> {
    pod.creation_timestamp().map(|time| time.0)
}

/// One round of evictions. It succeeds once no Pod that can move is left.
pub async fn drain(context: &Context<'_>) -> Result<()> {
    let (api, node) = own_node(context.system).await?;
    if node.spec.as_ref().is_none_or(|spec| spec.unschedulable != Some(true)) {
        let change = Patch::Merge(cordon(json!(""), json!(true)));
        api.nodes().patch(&node.name_any(), &written_by(HOSTGATE), &change).await.context("cannot cordon")?;
    }
    let own = ListParams::default().fields(&format!("spec.nodeName={}", node.name_any()));
    let pods = Api::<Pod>::all(api.client.clone()).list(&own).await.context("cannot list the Node's Pods")?;
    // A Pod that tolerates the cordon comes back each time, so later ones stay.
    let newest = context
        .upkeep()
        .upgrade
        .and_then(|it| it.newest_pod)
        .or_else(|| pods.iter().filter_map(made_at).max());
    context.note(|upkeep| upkeep.upgrade.iter_mut().for_each(|it| it.newest_pod = newest));
    let (mut refused, mut leaving) = (Vec::new(), Vec::new());
    for pod in pods.iter().filter(|pod| can_move(pod) && made_at(pod) <= newest) {
        let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
        let pods = Api::<Pod>::namespaced(api.client.clone(), &namespace);
        match pods.evict(&name, &EvictParams::default()).await {
            Ok(_) => leaving.push(format!("{namespace}/{name} has yet to stop")),
            Err(kube::Error::Api(status)) => refused.push(format!("{namespace}/{name}: {}", status.message)),
            Err(error) => return Err(error).context("cannot evict a Pod"),
        }
    }
    let left = [refused, leaving].concat();
    ensure!(left.is_empty(), "{}", left.join("; "));
    Ok(())
}

/// A cordon that someone else has set stays.
pub async fn uncordon(system: &System) -> Result<()> {
    let (api, node) = own_node(system).await?;
    if node.annotations().contains_key(CORDONED) {
        let change = Patch::Merge(cordon(Value::Null, Value::Null));
        api.nodes()
            .patch(&node.name_any(), &written_by(HOSTGATE), &change)
            .await
            .context("cannot uncordon")?;
    }
    Ok(())
}

fn cordon(mark: Value, unschedulable: Value) -> Value {
    json!({ "metadata": { "annotations": { CORDONED: mark } }, "spec": { "unschedulable": unschedulable } })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_running_pod_that_its_controller_can_start_elsewhere_is_evicted() {
        let moves = |kind: Option<&str>, phase: &str| {
            let owner = kind.map(
                |kind| json!({"apiVersion": "v1", "kind": kind, "name": "a", "uid": "1", "controller": true}),
            );
            let pod =
                json!({"metadata": {"ownerReferences": Vec::from_iter(owner)}, "status": {"phase": phase}});
            can_move(&serde_json::from_value(pod).unwrap())
        };
        assert!(moves(Some("ReplicaSet"), "Running"));
        assert!(!moves(Some("Job"), "Succeeded"));
        assert!([None, Some("DaemonSet"), Some("Node")].into_iter().all(|kind| !moves(kind, "Running")));
    }

    #[test]
    fn a_node_takes_pods_unless_someone_has_tainted_or_cordoned_it() {
        let tainted = |key: &str| json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}});
        for (node, expected) in [
            (json!({}), true),
            (tainted("node.kubernetes.io/not-ready"), true),
            (tainted("node-role.kubernetes.io/control-plane"), false),
            (json!({"spec": {"unschedulable": true}}), false),
            (cordon(json!(""), json!(true)), true),
        ] {
            assert_eq!(takes_pods(&serde_json::from_value(node.clone()).unwrap()), expected, "{node}");
        }
    }
}
