//! All about one Cluster: why it is still waiting, or where its upgrade stands.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures::{StreamExt, future::ready, stream};
use jiff::Timestamp;
use kube::{Client, ResourceExt, api::ListParams};
use serde::Serialize;

use super::{
    clusters::{Inventory, Summary},
    hosts::HostView,
    machines::MachineView,
    notes,
    tokens::{self, Listing, TokenView},
};
use crate::{
    api::{
        Cluster,
        cluster::Phase,
        csr::Stage,
        host::{Host, LastDenial},
        names::annotation::HOST_SELECTOR,
        settings::Source,
        subject::ObjectKey,
    },
    k8s::error::{explain, lacks_a_right},
    server::{
        approver::joins::{self, Join},
        pool::state::State,
    },
    store::{self, clusters},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Detail {
    #[serde(flatten)]
    pub summary: Summary,
    initial_host: Option<String>,
    /// Those that are bound to it, and those that have tried to join it.
    pub hosts: Vec<HostView>,
    pub machines: Vec<MachineView>,
    pub notes: Vec<String>,
}

pub async fn gather(client: &Client, name: &str) -> Result<Detail> {
    let cluster = &clusters::get(client, name).await?;
    let inventory = Inventory::read(client, Some(cluster.namespace()), std::slice::from_ref(cluster)).await?;
    let free = count_free(client, cluster, &inventory).await?;
    let mut notes = Vec::from_iter(notes::on_progress(cluster, &inventory, free));
    // A tenant may not read tokens or CSRs, and the rest is still worth showing.
    let mut unseen = |what: &str, error: &anyhow::Error| {
        let why = if lacks_a_right(error) { "you may not list them".into() } else { explain(error) };
        notes.push(format!("Not shown: {what} ({why})."));
    };
    let joins = joins::unadmitted(client)
        .await
        .map_err(|error| unseen("requests to join", &error))
        .unwrap_or_default();
    let listing =
        tokens::list(client, Some(cluster.namespace())).await.map_err(|error| unseen("tokens", &error)).ok();
    if let Err(error) = &inventory.machines {
        unseen("Machines", error);
    }
    if let Some(Listing { tokens, unseen }) = &listing {
        notes.extend(unseen.iter().map(|what| format!("Not shown: {what} (you may not list them).")));
        notes.extend(notes::on_tokens(cluster, &inventory, tokens));
    }
    let invited = invited(client, cluster, &inventory, &joins, &listing.unwrap_or_default().tokens).await;
    Ok(Detail {
        summary: inventory.summary(cluster),
        initial_host: cluster.settings.initial_host.clone(),
        hosts: hosts(cluster, &inventory, &joins, &invited),
        machines: inventory.infrastructure_of(cluster).machines.iter().map(MachineView::of).collect(),
        notes,
    })
}

/// The ready, unbound Hosts that match the selector of a Cluster that waits for Hosts.
async fn count_free(client: &Client, cluster: &Cluster, inventory: &Inventory) -> Result<Option<usize>> {
    let is_claiming = cluster.phase() == Phase::Waiting && inventory.source(cluster) == Source::Host;
    let Some(selector) = cluster.settings.selector.as_ref().filter(|_| is_claiming) else { return Ok(None) };
    let params = ListParams::default().labels(cluster.annotation(HOST_SELECTOR).unwrap_or_default());
    let mut free = 0;
    let count = |host: Host| {
        free += usize::from(State::as_recorded(&host) == State::Ready && selector.matches(host.labels()));
    };
    store::hosts::for_each(client, Some(cluster.namespace()), params, Some(""), count).await?;
    Ok(Some(free))
}

/// The names without a Host that have asked to join with a token for this Cluster.
async fn invited<'a>(
    client: &Client,
    cluster: &Cluster,
    inventory: &Inventory,
    joins: &'a [Join],
    tokens: &[TokenView],
) -> BTreeSet<&'a ObjectKey> {
    let has_its_token =
        |join: &&Join| tokens.iter().any(|it| it.name == join.token && is_meant_for(it, cluster));
    let asking: BTreeSet<&ObjectKey> = joins.iter().filter(has_its_token).map(|join| &join.host).collect();
    let others = asking
        .into_iter()
        .filter(|key| key.namespace == cluster.namespace() && inventory.hosts.get(key).is_none());
    // One whose Host cannot be read is better shown than hidden.
    let if_absent = async |key| (!matches!(store::hosts::get(client, key).await, Ok(Some(_)))).then_some(key);
    stream::iter(others).map(if_absent).buffer_unordered(16).filter_map(ready).collect().await
}

fn hosts(
    cluster: &Cluster,
    inventory: &Inventory,
    joins: &[Join],
    invited: &BTreeSet<&ObjectKey>,
) -> Vec<HostView> {
    let bound = inventory.hosts.children_of(&ObjectKey::of(cluster));
    let mut hosts: BTreeMap<&str, HostView> =
        bound.iter().map(|host| (host.name(), HostView::of(host))).collect();
    let expected = |name: &str| HostView {
        namespace: cluster.namespace().into(),
        name: name.into(),
        ..HostView::default()
    };
    if let Some(name) = &cluster.settings.initial_host {
        hosts.entry(name).or_insert_with(|| expected(name));
    }
    for join in joins.iter().filter(|join| join.host.namespace == cluster.namespace()) {
        let name = join.host.name.as_str();
        if hosts.contains_key(name) || invited.contains(&join.host) {
            note_request(hosts.entry(name).or_insert_with(|| expected(name)), join);
        }
    }
    hosts.into_values().collect()
}

/// Whether the token names the Cluster, or gives its Hosts labels that the waiting Cluster selects.
fn is_meant_for(TokenView { scope, .. }: &TokenView, cluster: &Cluster) -> bool {
    match (&scope.cluster, &cluster.settings.selector) {
        (Some(name), _) => name == cluster.name(),
        (None, Some(selector)) => {
            cluster.phase() == Phase::Waiting && selector.matches(&scope.labels) && !scope.labels.is_empty()
        }
        (None, None) => false,
    }
}

fn note_request(host: &mut HostView, join: &Join) {
    let time = join.csr.creation_timestamp().map_or(Timestamp::UNIX_EPOCH, |time| time.0);
    match Stage::of(&join.csr) {
        Stage::Refused { reason, message }
            if host.last_denial.as_ref().is_none_or(|last| last.time <= time) =>
        {
            host.last_denial = Some(LastDenial {
                time,
                reason: reason.into(),
                message: message.into(),
                request: join.csr.name_any(),
            });
        }
        Stage::Pending => host.pending_requests.push(join.csr.name_any()),
        _ => {}
    }
}
