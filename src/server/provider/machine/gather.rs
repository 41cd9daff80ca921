//! The facts on a HostgateMachine, from the caches.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result};
use kube::{Api, ResourceExt};

use super::facts::Facts;
use crate::{
    api::{
        host::Host,
        infrastructure::{self, HostgateMachine},
        owner_machine::{self, Machine},
        subject::ObjectKey,
    },
    k8s::{
        indexed::Indexed,
        terms::{Needs, Term},
    },
    server::{pool::claims::candidates, provider::context::Provider},
};

/// Whose choice of Hosts the facts are to cover.
#[derive(Clone, Copy, PartialEq)]
pub enum Candidates {
    ForItself,
    ForASuccessor,
}

pub async fn facts(
    provider: &Provider,
    machine: Arc<HostgateMachine>,
    candidates: Candidates,
) -> Result<Facts> {
    let is_for_a_successor = candidates == Candidates::ForASuccessor;
    let (hosts, cluster_key) = (&provider.caches.hosts, machine.parent());
    let near = |name: &str| ObjectKey::new(&cluster_key.namespace, name);
    let owner = match infrastructure::owner(&*machine, "Machine") {
        // The owner decides whether a box is wiped, so it is read live.
        Some(owner) if machine.is_deleting() => {
            let api: Api<Machine> = Api::namespaced_with(
                provider.client.clone(),
                &cluster_key.namespace,
                &owner_machine::resource(),
            );
            api.get_opt(&owner.name).await.context("cannot read the Machine")?.map(Arc::new)
        }
        Some(owner) => provider.owners.get(&near(&owner.name)),
        None => None,
    };
    let cluster = provider.caches.clusters.get(&cluster_key);
    let infrastructure_name = cluster.as_ref().and_then(|cluster| cluster.infrastructure_name.as_deref());
    let infrastructure_cluster =
        infrastructure_name.and_then(|name| provider.infrastructure_clusters.get(&near(name)));
    let host = machine.host_key().and_then(|key| hosts.get(&key));
    let (mut nearby, mut siblings) = (Vec::new(), Vec::new());
    if cluster.is_some() && (is_for_a_successor || !machine.is_provisioned()) {
        nearby = hosts.children_of(&cluster_key);
        if let Some(selector) = &machine.spec.host_selector {
            let endpoint = infrastructure_cluster.as_ref().and_then(|own| own.endpoint_host_name());
            nearby.extend(
                hosts.read(|all| candidates::in_the_pool(all, &cluster_key.namespace, selector, endpoint)),
            );
        }
        if let Some(selector) =
            machine.spec.host_selector.as_ref().filter(|_| machine.is_restored_unclaimed())
        {
            // One that has not reported may be the very one that runs it.
            nearby.retain(|host| host.cluster_name().is_some());
            let needs = Needs::of_machine(&cluster_key.namespace, selector);
            hosts.read(|all| nearby.extend(all.meeting(&needs)));
        }
        siblings = provider.machines.children_of(&cluster_key);
        siblings.retain(|other| other.metadata.name != machine.metadata.name);
    }
    let may_be_had =
        |host: &&Arc<Host>| host.spec.machine.as_ref().is_none_or(|record| record.disk.is_none());
    let considered = nearby
        .iter()
        .chain(&host)
        .filter(|host| (is_for_a_successor || machine.spec.claim.is_none()) && may_be_had(host));
    let claimed_by_others: BTreeMap<String, String> =
        considered.filter_map(|host| Some((host.name_any(), claimant(provider, host, &machine)?))).collect();
    Ok(Facts {
        owner: owner.filter(|owner| Some(owner.parent_name()) == machine.metadata.name.as_deref()),
        rule: provider.rule(),
        strays: machine
            .spec
            .claim
            .as_ref()
            .map_or_else(|| hosts.under(&Term::runs_a_stray(&cluster_key.namespace)), |_| Vec::new()),
        refused: provider.refusals.in_namespace(&cluster_key.namespace),
        infrastructure_cluster,
        host,
        claimed_by_others,
        cluster,
        siblings,
        nearby,
        machine,
    })
}

/// Another Machine that has this Host. A Machine outlives its HostgateMachine until its Node is gone.
fn claimant(provider: &Provider, host: &Host, own: &HostgateMachine) -> Option<String> {
    let term = Term::names_host(&ObjectKey::of(host));
    let by_id = provider.owners.under(&term).into_iter().find(|owner| owner.parent_name() != own.name_any());
    let by_claim = || provider.machines.under(&term).into_iter().find(|machine| machine.spec.claim.is_some());
    by_id.map(|owner| owner.name_any()).or_else(|| Some(by_claim()?.name_any()))
}
