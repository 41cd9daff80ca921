//! The two caches that the controllers share.

use std::sync::Arc;

use kube::{Api, Client, api::ListParams};

use super::{cache::Cache, clusters, watch::Watch};
use crate::api::{Cluster, host::Host, names::label};

#[derive(Clone, Default)]
pub struct Caches {
    pub hosts: Arc<Cache<Host>>,
    pub clusters: Arc<Cache<Cluster>>,
}

/// Which Clusters to keep.
#[derive(Clone, Copy)]
pub enum ClusterScope {
    Gated,
    /// The provider also serves Clusters that the gate leaves alone.
    All,
}

impl Caches {
    /// Keeps both filled, until it is dropped.
    pub async fn follow(&self, client: &Client, scope: ClusterScope) {
        let selectors = match scope {
            ClusterScope::Gated => ListParams::default().labels(label::GATE),
            ClusterScope::All => ListParams::default(),
        };
        let mut watch = Watch::default();
        tokio::join!(
            self.hosts.follow(&mut watch, Api::all(client.clone()), ListParams::default()),
            clusters::follow(&self.clusters, client, selectors),
        );
    }
}
