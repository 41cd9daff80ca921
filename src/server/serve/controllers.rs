//! The one place that starts the watches, on every replica, and the controllers, on the leader.

use std::{future::pending, rc::Rc, sync::Arc, time::Duration};

use kube::Client;

use super::tasks::{Liveness, Tasks};
use crate::{
    api::{Cluster, names::SYSTEM_NAMESPACE},
    server::{
        approver::Approver,
        gate::Gate,
        gateway::{self, Replica},
        observe::{audit, health, metrics::METRICS},
        pool::ready,
        provider::{self, Provider},
    },
    store::caches::{Caches, ClusterScope, MachineCaches},
};

pub struct Controllers {
    pub client: Client,
    pub host_timeout: Duration,
    pub gate: Gate,
    /// `None` without `SecureAccess`.
    pub approver: Option<Rc<Approver>>,
    /// `None` without `Gateway`.
    pub gateway: Option<Arc<Replica>>,
    pub caches: Caches,
    /// `None` without `Provider`.
    pub machine_caches: Option<MachineCaches>,
    pub upgrades_in_place: bool,
}

/// The controllers run until this is dropped.
pub struct Leadership {
    _tasks: Tasks,
}

impl Drop for Leadership {
    fn drop(&mut self) {
        METRICS.leader.set(0);
        METRICS.clear_fleet_gauges();
    }
}

impl Controllers {
    /// A standby fills its caches too, so that it can take over without reading the fleet first.
    pub fn fill_caches(self: &Rc<Self>, tasks: &mut Tasks) {
        let scope = if self.machine_caches.is_some() { ClusterScope::All } else { ClusterScope::Gated };
        self.spawn(tasks, "caches", async move |all| all.caches.follow(&all.client, scope).await);
        if self.gateway.is_some() {
            self.spawn(tasks, "heartbeats", async |all| {
                all.caches.heartbeats.follow(&all.client, SYSTEM_NAMESPACE, &all.caches.hosts).await;
            });
        }
        if let Some(machines) = self.machine_caches.clone() {
            self.spawn(tasks, "machine-caches", async move |all| machines.follow(&all.client).await);
        }
    }

    pub fn start(self: &Rc<Self>, liveness: &Arc<Liveness>) -> Leadership {
        tracing::info!("running the controllers");
        METRICS.leader.set(1);
        let mut tasks = Tasks::new(liveness);
        if let Some(approver) = self.approver.clone() {
            tasks.spawn("approver", async move { approver.run().await });
        }
        self.spawn(&mut tasks, "gateway", async |all| {
            match &all.gateway {
                Some(replica) => replica.lead().await,
                None => gateway::withdraw(&all.client).await,
            }
            pending().await
        });
        self.spawn(&mut tasks, "audit", async |all| {
            audit::controller::run(&all.client, &all.caches.hosts).await
        });
        self.spawn(&mut tasks, "hosts", async |all| {
            ready::run(&all.client, &all.caches, all.host_timeout).await
        });
        self.spawn(&mut tasks, "claims", async |all| all.gate.claim_hosts(&all.caches).await);
        self.spawn(&mut tasks, "gate", async |all| {
            all.gate.release_clusters(&all.caches, all.machine_caches.is_some()).await;
        });
        if let Some(machines) = self.machine_caches.clone() {
            let provider =
                Provider::new(self.client.clone(), self.caches.clone(), machines, self.host_timeout)
                    .gateway(self.gateway.is_some())
                    .in_place_upgrades(self.upgrades_in_place);
            tasks.spawn("provider", provider::run(provider));
        }
        self.spawn(&mut tasks, "health", async |all| {
            let gate = &all.gate;
            let draws_on_the_pool = &|cluster: &Cluster| gate.draws_on_the_pool(cluster);
            let machines = all.machine_caches.as_ref();
            health::Controller::new(&all.client, &all.caches, machines, draws_on_the_pool)
                .run(all.host_timeout)
                .await;
        });
        self.spawn(&mut tasks, "metrics", async |all| {
            health::gauges::run(&all.caches, all.machine_caches.as_ref()).await;
        });
        Leadership { _tasks: tasks }
    }

    fn spawn(
        self: &Rc<Self>,
        tasks: &mut Tasks,
        name: &'static str,
        work: impl AsyncFnOnce(&Self) + 'static,
    ) {
        let all = self.clone();
        tasks.spawn(name, async move { work(&all).await });
    }
}
