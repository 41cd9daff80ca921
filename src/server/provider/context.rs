//! What all of the provider's workers share.

use std::{sync::Arc, time::Duration};

use kube::Client;

use super::under_way::{Deliveries, Reservations};
use crate::{
    api::{
        infrastructure::{HostgateCluster, HostgateMachine},
        owner_machine::Machine,
    },
    k8s::cache::Cache,
    server::pool::{claims::refusals::Refusals, state::ReadyRule},
    store::caches::{Caches, MachineCaches},
};

pub const CONTROLLER: &str = "provider";

pub struct Provider {
    pub client: Client,
    pub host_timeout: Duration,
    pub caches: Caches,
    pub infrastructure_clusters: Arc<Cache<HostgateCluster>>,
    pub machines: Arc<Cache<HostgateMachine>>,
    /// Cluster API's Machines.
    pub owners: Arc<Cache<Machine>>,
    pub refusals: Refusals,
    pub reservations: Reservations,
    pub deliveries: Deliveries,
}

impl Provider {
    pub fn new(
        client: Client,
        caches: Caches,
        infrastructure: MachineCaches,
        host_timeout: Duration,
    ) -> Self {
        Self {
            client,
            host_timeout,
            caches,
            infrastructure_clusters: infrastructure.clusters,
            machines: infrastructure.machines,
            owners: infrastructure.owners,
            refusals: Refusals::default(),
            reservations: Reservations::default(),
            deliveries: Deliveries::default(),
        }
    }

    pub fn rule(&self) -> ReadyRule {
        ReadyRule::now(&self.caches, self.host_timeout)
    }
}
