//! What all of the provider's workers share.

use std::{sync::Arc, time::Duration};

use kube::Client;

use super::{
    readiness::Readiness,
    site::{addresses::Promises, names::Names},
    under_way::{Deliveries, Reservations},
};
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
    pub promised_addresses: Promises,
    /// `None` without the gateway.
    pub tunnel_names: Option<Names>,
    pub readiness: Readiness,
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
            promised_addresses: Promises::default(),
            tunnel_names: None,
            readiness: Readiness::new(false),
        }
    }

    /// Whether there is a gateway, and so there can be tunnels.
    pub fn gateway(self, is_on: bool) -> Self {
        Self { tunnel_names: is_on.then(|| Names::new(&self.client)), ..self }
    }

    pub fn in_place_upgrades(self, is_on: bool) -> Self {
        Self { readiness: Readiness::new(is_on), ..self }
    }

    pub fn rule(&self) -> ReadyRule {
        ReadyRule::now(&self.caches, self.host_timeout)
    }
}
