//! Writing a HostgateCluster, a HostgateMachine or its Machine. Every write is a compare-and-swap.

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
        infrastructure::{Address, HostgateMachine, InfrastructureStatus, Initialization},
        names::{HOSTGATE, annotation::PAUSED},
        owner_machine::{self, Machine},
        subject::ObjectKey,
    },
    k8s::{cache::Cache, clock, indexed::Indexed, written_by},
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

/// Gives a HostgateMachine this condition, or takes that kind away.
pub async fn set_condition(
    client: &Client,
    cache: &Cache<HostgateMachine>,
    key: &ObjectKey,
    kind: &str,
    condition: Option<Condition>,
) -> Result<()> {
    let Some(machine) = cache.get(key) else { return Ok(()) };
    if condition.is_none() && machine.condition(kind).is_none() {
        return Ok(());
    }
    let old = machine.status.clone().unwrap_or_default();
    let mut rest = old.clone();
    rest.conditions.retain(|stored| stored.kind != kind || condition.is_some());
    let new = updated(&rest, false, condition, None, clock::now());
    if new == old { Ok(()) } else { write(client, cache, &machine, &new).await }
}

pub async fn patch_owner(
    client: &Client,
    cache: &Cache<Machine>,
    owner: &Machine,
    change: Value,
) -> Result<()> {
    let key = ObjectKey::of(owner);
    let api: Api<Machine> = Api::namespaced_with(client.clone(), &key.namespace, &owner_machine::resource());
    let written = api.patch(&key.name, &written_by(HOSTGATE), &swap(owner, change)).await;
    cache.refresh(written.context("cannot write the Machine")?);
    Ok(())
}
