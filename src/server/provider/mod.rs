//! The Cluster API infrastructure provider: it gives each Machine a Host, and that Host the bootstrap data.
//!
//! A claim takes four writes. Each is a compare-and-swap, so any replica may go on from any of them:
//!
//! 1. The Host is reserved, under a random id. A reservation that comes to nothing is undone.
//! 2. The HostgateMachine records the Host, the id and the disk. That can happen only once.
//! 3. The Host records the disk, and from then on needs cleaning.
//! 4. The data is sealed into the Host's status, anew for each key, until the agent has begun to run it.

mod cluster;
mod host;
mod machine;
mod plan_secret;
mod status;
mod under_way;
mod wake;

use std::{sync::Arc, time::Duration};

use kube::Client;

use self::under_way::{Deliveries, Reservations};
use crate::{
    api::{
        infrastructure::{HostgateCluster, HostgateMachine},
        owner_machine::{self, Machine},
        subject::ObjectKey,
    },
    k8s::{
        cache::Cache,
        queue::{Key, Queue},
    },
    server::pool::{claims::refusals::Refusals, state::ReadyRule},
    store::caches::{Caches, MachineCaches},
};

const CONTROLLER: &str = "provider";
const WORKERS: usize = 8;

pub struct Provider {
    client: Client,
    host_timeout: Duration,
    caches: Caches,
    infrastructure_clusters: Arc<Cache<HostgateCluster>>,
    machines: Arc<Cache<HostgateMachine>>,
    /// Cluster API's Machines.
    owners: Arc<Cache<Machine>>,
    refusals: Refusals,
    reservations: Reservations,
    deliveries: Deliveries,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Task {
    Cluster(ObjectKey),
    Machine(ObjectKey),
    Host(ObjectKey),
    /// Tell the Machines that wait of this Host, if none has taken it meanwhile.
    Offer(ObjectKey),
}

impl Key for Task {
    fn namespace(&self) -> &str {
        let (Self::Cluster(key) | Self::Machine(key) | Self::Host(key) | Self::Offer(key)) = self;
        &key.namespace
    }
}

impl Provider {
    /// The caller keeps `caches` filled, with all Clusters.
    pub fn new(client: &Client, caches: &Caches, host_timeout: Duration) -> Self {
        Self {
            client: client.clone(),
            host_timeout,
            caches: caches.clone(),
            infrastructure_clusters: Arc::default(),
            machines: Arc::default(),
            owners: Arc::default(),
            refusals: Refusals::default(),
            reservations: Reservations::default(),
            deliveries: Deliveries::default(),
        }
    }

    pub async fn run(&self) {
        let queue = Arc::new(Queue::default());
        let waker = &wake::subscribe(self, &queue);
        let work = async {
            // An object that is missing from half of a list would read as deleted.
            tokio::join!(
                self.caches.hosts.synced(),
                self.caches.clusters.synced(),
                self.infrastructure_clusters.synced(),
                self.machines.synced(),
                self.owners.synced(),
            );
            let reconcile = |task| async move {
                match task {
                    Task::Cluster(key) => cluster::reconcile(self, &key).await,
                    Task::Machine(key) => machine::reconcile(self, &key).await,
                    Task::Offer(key) => {
                        waker.offer(&key);
                        Ok(None)
                    }
                    Task::Host(key) => {
                        host::reconcile(self, &key).await?;
                        plan_secret::reconcile(self, &key).await
                    }
                }
            };
            queue.run(CONTROLLER, WORKERS, reconcile).await;
        };
        let owners = owner_machine::resource();
        tokio::join!(
            self.infrastructure_clusters.follow_once_served(&self.client, &()),
            self.machines.follow_once_served(&self.client, &()),
            self.owners.follow_once_served(&self.client, &owners),
            work,
        );
    }

    pub fn machine_caches(&self) -> MachineCaches {
        MachineCaches {
            clusters: self.infrastructure_clusters.clone(),
            machines: self.machines.clone(),
            owners: self.owners.clone(),
        }
    }

    fn rule(&self) -> ReadyRule {
        ReadyRule::now(&self.caches.hosts, self.host_timeout)
    }
}
