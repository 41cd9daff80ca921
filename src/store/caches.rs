//! The caches that the controllers share.

use std::sync::Arc;

use kube::{Api, Client, api::ListParams};

use super::{clusters, heartbeats::Heartbeats};
use crate::{
    api::{
        Cluster,
        host::Host,
        infrastructure::{HostgateCluster, HostgateMachine},
        names::label,
        owner_machine::{self, Machine},
    },
    k8s::cache::{Cache, Unlisted},
};

#[derive(Clone, Default)]
pub struct Caches {
    pub hosts: Arc<Cache<Host>>,
    pub clusters: Arc<Cache<Cluster>>,
    /// Empty without the gateway.
    pub heartbeats: Arc<Heartbeats>,
}

/// The caches that only a server with the `Provider` feature gate has.
#[derive(Clone, Default)]
pub struct MachineCaches {
    pub clusters: Arc<Cache<HostgateCluster>>,
    pub machines: Arc<Cache<HostgateMachine>>,
    /// Cluster API's Machines.
    pub owners: Arc<Cache<Machine>>,
}

impl MachineCaches {
    /// Keeps all filled, until it is dropped.
    pub async fn follow(&self, client: &Client) {
        let owners = owner_machine::resource();
        tokio::join!(
            self.clusters.follow_once_served(client, &()),
            self.machines.follow_once_served(client, &()),
            self.owners.follow_once_served(client, &owners),
        );
    }

    /// Whether all can be relied on. A failure goes before an absence.
    pub fn listing(&self) -> Result<(), Unlisted> {
        let listings = [self.clusters.listing(), self.machines.listing(), self.owners.listing()];
        let faults = listings.into_iter().filter_map(Result::err);
        faults.max_by_key(|fault| matches!(fault, Unlisted::Failed(_))).map_or(Ok(()), Err)
    }
}

/// Which Clusters to keep.
#[derive(Clone, Copy)]
pub enum ClusterScope {
    Gated,
    /// The provider also serves Clusters that the gate leaves alone.
    All,
}

impl Caches {
    /// Keeps the Hosts and Clusters filled, until it is dropped.
    pub async fn follow(&self, client: &Client, scope: ClusterScope) {
        let selectors = match scope {
            ClusterScope::Gated => ListParams::default().labels(label::GATE),
            ClusterScope::All => ListParams::default(),
        };
        tokio::join!(
            self.hosts.follow(Api::all(client.clone()), ListParams::default()),
            clusters::follow(&self.clusters, client, selectors),
        );
    }
}
