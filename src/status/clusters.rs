//! One line on each Cluster.

use anyhow::{Context, Result};
use kube::{Client, api::ListParams};
use serde::Serialize;

use crate::{
    api::{Cluster, cluster::Phase, host::Host, settings::Source, subject::ObjectKey},
    gate::sources::{
        self,
        byoh::{self, ByoHost},
    },
    hosts::state::State,
    k8s::{clusters, error::explain, hosts, index::Index, watch},
};

#[derive(Serialize)]
pub struct Summary {
    pub namespace: String,
    pub name: String,
    pub phase: Phase,
    pub paused: bool,
    pub ready: usize,
    pub needed: usize,
    /// Of the `HostsReady` condition.
    pub reason: Option<String>,
    pub message: Option<String>,
}

/// The hosts of every source, in one namespace or in all.
pub struct Inventory {
    pub hosts: Index<Host>,
    /// `None` if BYOH is not installed, or no Cluster wants it.
    byo_hosts: Option<Index<ByoHost>>,
}

impl Inventory {
    pub async fn read(client: &Client, namespace: Option<&str>, wanted_by: &[Cluster]) -> Result<Self> {
        let hosts = hosts::list(client, namespace).await?.into_iter().collect();
        let resource = byoh::resource();
        let is_wanted = wanted_by.iter().any(|cluster| sources::choose(cluster, true) == Source::Byoh);
        if !is_wanted || !clusters::is_served(client, &resource).await? {
            return Ok(Self { hosts, byo_hosts: None });
        }
        let listed = watch::list(&watch::within(client, namespace, &resource), ListParams::default()).await;
        // The other Clusters are still worth showing.
        let listed =
            listed.context("cannot list ByoHosts").inspect_err(|error| tracing::warn!("{}", explain(error)));
        Ok(Self { hosts, byo_hosts: Some(listed.into_iter().flatten().collect()) })
    }

    pub fn source(&self, cluster: &Cluster) -> Source {
        sources::choose(cluster, self.byo_hosts.is_some())
    }

    pub fn summary(&self, cluster: &Cluster) -> Summary {
        let ready = match self.source(cluster) {
            Source::Byoh => self
                .byo_hosts
                .as_ref()
                .map_or(0, |all| byoh::count(cluster, &all.in_namespace(cluster.namespace()))),
            Source::Host => {
                let bound = self.hosts.children_of(&ObjectKey::of(cluster));
                bound.iter().filter(|host| State::as_recorded(host) == State::Ready).count()
            }
        };
        Summary {
            namespace: cluster.namespace().into(),
            name: cluster.name().into(),
            phase: cluster.phase(),
            paused: cluster.paused,
            ready,
            needed: cluster.min_hosts(),
            reason: cluster.hosts_ready.as_ref().map(|condition| condition.reason.clone()),
            message: cluster.hosts_ready.as_ref().map(|condition| condition.message.clone()),
        }
    }
}

pub async fn list(client: &Client, namespace: Option<&str>) -> Result<Vec<Summary>> {
    let clusters = clusters::list(client, namespace, ListParams::default()).await?;
    let inventory = Inventory::read(client, namespace, &clusters).await?;
    Ok(clusters.iter().map(|cluster| inventory.summary(cluster)).collect())
}
