//! Writing a HostgateCluster or a HostgateMachine. Every write is a compare-and-swap.

use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource, ResourceExt, api::Patch};
use serde_json::{Value, json};

use crate::{
    api::{
        Cluster,
        condition::Condition,
        infrastructure::{Address, InfrastructureStatus, Initialization},
        names::{HOSTGATE, annotation::PAUSED},
    },
    k8s::{cache::Cache, indexed::Indexed, written_by},
};

pub trait Kind: Indexed + Resource<DynamicType = (), Scope = NamespaceResourceScope> {}
impl<K: Indexed + Resource<DynamicType = (), Scope = NamespaceResourceScope>> Kind for K {}

/// Cluster API pauses a whole Cluster, or one object by its annotation.
pub fn is_paused(object: &impl Resource, cluster: Option<&Cluster>) -> bool {
    object.annotations().contains_key(PAUSED) || cluster.is_some_and(Cluster::is_paused)
}

pub fn paused_condition(is_paused: bool) -> Condition {
    Condition::new("Paused", is_paused, if is_paused { "Paused" } else { "NotPaused" }, String::new())
}

/// `old` with these findings. A condition that is not among them stays, and so does `provisioned` once it is true.
pub fn updated(
    old: &InfrastructureStatus,
    is_provisioned: bool,
    conditions: impl IntoIterator<Item = Condition>,
    addresses: Option<Vec<Address>>,
    now: Timestamp,
) -> InfrastructureStatus {
    let mut new = old.clone();
    for condition in conditions {
        let stored = old.condition(&condition.kind);
        if let Some(changed) = condition.replacing(stored, now) {
            new.conditions.retain(|other| other.kind != changed.kind);
            new.conditions.push(changed);
        }
    }
    new.conditions.sort_by(|a, b| b.kind.cmp(&a.kind));
    new.initialization =
        is_provisioned.then_some(Initialization { provisioned: true }).or(new.initialization);
    new.addresses = addresses.unwrap_or(new.addresses);
    new
}

fn swap(object: &impl Resource, mut change: Value) -> Patch<Value> {
    json_patch::merge(&mut change, &json!({ "metadata": { "resourceVersion": object.resource_version() } }));
    Patch::Merge(change)
}

pub async fn patch<K: Kind>(client: &Client, cache: &Cache<K>, object: &K, change: Value) -> Result<Arc<K>> {
    let api: Api<K> = Api::namespaced(client.clone(), &object.namespace().unwrap_or_default());
    let written = api.patch(&object.name_any(), &written_by(HOSTGATE), &swap(object, change)).await;
    Ok(cache.refresh(written.with_context(|| format!("cannot write the {}", K::kind(&())))?))
}

pub async fn write<K: Kind>(
    client: &Client,
    cache: &Cache<K>,
    object: &K,
    status: &InfrastructureStatus,
) -> Result<()> {
    let api: Api<K> = Api::namespaced(client.clone(), &object.namespace().unwrap_or_default());
    let patch = swap(object, json!({ "status": status }));
    let written = api.patch_status(&object.name_any(), &written_by(HOSTGATE), &patch).await;
    cache.refresh(written.with_context(|| format!("cannot write the status of the {}", K::kind(&())))?);
    Ok(())
}
