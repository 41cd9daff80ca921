//! All about one Cluster: why it is still waiting, or where its upgrade stands.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use kube::{Client, ResourceExt};
use serde::Serialize;

use super::{
    clusters::{Inventory, Summary},
    hosts::HostView,
    machines::MachineView,
    notes,
    tokens::{self, TokenView},
};
use crate::{
    api::{Cluster, cluster::Phase, csr::Stage, host::LastDenial, subject::ObjectKey},
    approver::joins::{self, Join},
    k8s::{
        clusters,
        error::{explain, lacks_a_right},
    },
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
    let mut notes = Vec::from_iter(notes::on_progress(cluster, &inventory));
    // A tenant may not read tokens or CSRs, and the rest is still worth showing.
    let mut unseen = |what: &str, error: &anyhow::Error| {
        let why = if lacks_a_right(error) { "you may not list them".into() } else { explain(error) };
        notes.push(format!("Not shown: {what} ({why})."));
    };
    let joins =
        joins::list(client).await.map_err(|error| unseen("requests to join", &error)).unwrap_or_default();
    let mut tokens = tokens::list(client).await.map_err(|error| unseen("tokens", &error)).ok();
    if let Err(error) = &inventory.machines {
        unseen("Machines", error);
    }
    if let Some(tokens) = &mut tokens {
        tokens.retain(|token| {
            token.scope.namespace.as_deref().is_none_or(|scope| scope == cluster.namespace())
        });
        notes.extend(notes::on_tokens(cluster, &inventory, tokens));
    }
    Ok(Detail {
        summary: inventory.summary(cluster),
        initial_host: cluster.settings.initial_host.clone(),
        hosts: hosts(cluster, &inventory, &joins, &tokens.unwrap_or_default()),
        machines: inventory.machines_of(cluster).iter().map(MachineView::of).collect(),
        notes,
    })
}

fn hosts(cluster: &Cluster, inventory: &Inventory, joins: &[Join], tokens: &[TokenView]) -> Vec<HostView> {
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
        let is_invited = inventory.hosts.get(&join.host).is_none()
            && tokens.iter().any(|token| token.id == join.token_id && is_meant_for(token, cluster));
        let is_open = matches!(Stage::of(&join.csr), Stage::Pending | Stage::Refused { .. });
        if is_open && (hosts.contains_key(name) || is_invited) {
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
