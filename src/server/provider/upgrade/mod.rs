//! Upgrades a Cluster's boxes in place, one at a time, by an order in each Host's status.
//!
//! Where Cluster API would delete a Machine, it asks `server::extension`, and then gives the Machine the new version.
//! But a KubeadmControlPlane first makes a Machine too many, unless `maxSurge` is 0, which a lone one cannot have. It
//! then does nothing until that Machine has a Node. So that one is kept from claiming a Host, while the others are
//! upgraded and given the new version. Last, it is marked as the one to scale down.

mod decide;
mod facts;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result};
use kube::ResourceExt;
use serde_json::{Value, json};

use self::{
    decide::{Verdict, Write},
    facts::{Facts, Member},
};
use super::{context::Provider, status};
use crate::{
    api::{
        Cluster,
        infrastructure::UPGRADING,
        names::{
            HOSTGATE,
            annotation::{DELETE_MACHINE, RETRY_UPGRADE},
        },
        subject::ObjectKey,
        upkeep::UpgradeOrder,
    },
    crypto::random::random_text,
    store::{control_planes, hosts},
};

pub async fn reconcile(provider: &Provider, key: &ObjectKey) -> Result<()> {
    let Some(cluster) = provider.caches.clusters.get(key).filter(|it| !it.is_paused()) else { return Ok(()) };
    // Its next finding wakes this.
    let Some(readiness) = provider.readiness.condition() else { return Ok(()) };
    let obstacle = (!readiness.is_true()).then_some(readiness.message);
    let facts = Facts { obstacle, ..gather(provider, &cluster).await? };
    for (member, Verdict { write, condition }) in facts.members.iter().zip(decide::decide(&facts)) {
        if status::is_paused(&*member.machine, None) {
            continue;
        }
        if let Some(write) = write {
            carry_out(provider, member, write).await?;
        }
        let key = ObjectKey::of(&*member.machine);
        status::set_condition(&provider.client, &provider.machines, &key, UPGRADING, condition).await?;
    }
    Ok(())
}

/// Whether a control-plane Machine of this Cluster that has no Host must go on without one.
pub async fn holds_newcomers(provider: &Provider, cluster: &Cluster) -> Result<bool> {
    Ok(gather(provider, cluster).await?.holds_newcomers())
}

async fn gather(provider: &Provider, cluster: &Cluster) -> Result<Facts> {
    let members = provider.machines.children_of(&ObjectKey::of(cluster)).into_iter().filter_map(|machine| {
        let owner = provider.owners.children_of(&ObjectKey::of(&*machine)).pop()?;
        let host = machine.host_key().and_then(|key| provider.caches.hosts.get(&key));
        let host = host.filter(|host| host.spec.machine.as_ref().is_some_and(|it| machine.has_claim(&it.id)));
        Some(Member { machine, owner, host })
    });
    let mut members = Vec::from_iter(members);
    members.sort_by_key(|member| member.machine.name_any());
    let is_in_place = provider
        .infrastructure_clusters
        .children_of(&ObjectKey::of(cluster))
        .iter()
        .any(|it| it.upgrades_in_place());
    let has_one =
        |is_claimed| members.iter().any(|it| it.is_control_plane() && it.has_a_claim() == is_claimed);
    let is_kubeadms =
        cluster.control_plane.as_ref().and_then(|it| it.kind.as_deref()) == Some("KubeadmControlPlane");
    let mut replicas = None;
    if is_in_place && is_kubeadms && has_one(true) && has_one(false) {
        let found =
            control_planes::of(&provider.client, cluster).await?.context("its control plane is gone")?;
        replicas = found.data["spec"]["replicas"].as_u64().and_then(|count| count.try_into().ok());
    }
    Ok(Facts { members, is_in_place, obstacle: None, replicas })
}

async fn carry_out(provider: &Provider, member: &Member, write: Write) -> Result<()> {
    tracing::info!(machine = %ObjectKey::of(&*member.machine), ?write, "upgrading in place");
    let order = match write {
        Write::Order { id, version, drain } => {
            let machine = member.machine.spec.claim.as_ref().context("it has no claim")?.id.clone();
            let id = id.map_or_else(|| random_text(12), Ok)?;
            json!(UpgradeOrder { id, machine, version, drain, cancelled: false })
        }
        Write::Cancel => json!({ "cancelled": true }),
        Write::Withdraw => Value::Null,
        Write::SetVersion(version) => {
            let change = json!({ "spec": { "version": version } });
            return status::patch_owner(&provider.client, &provider.owners, &member.owner, change).await;
        }
        Write::MarkForDeletion(is_marked) => {
            let change =
                json!({ "metadata": { "annotations": { DELETE_MACHINE: is_marked.then_some(HOSTGATE) } } });
            return status::patch_owner(&provider.client, &provider.owners, &member.owner, change).await;
        }
        Write::ForgetRetry => {
            let change = json!({ "metadata": { "annotations": { RETRY_UPGRADE: null } } });
            return status::patch(&provider.client, &provider.machines, &member.machine, change)
                .await
                .map(drop);
        }
    };
    let host = member.host.as_ref().context("it has no Host")?;
    let written = hosts::patch_status_of(&provider.client, host, json!({ "upgrade": order })).await?;
    provider.caches.hosts.refresh(written);
    Ok(())
}
