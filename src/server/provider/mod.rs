//! The Cluster API infrastructure provider: it gives each Machine a Host, and that Host the bootstrap data.
//!
//! A claim takes four writes. Each is a compare-and-swap, so any replica may go on from any of them:
//!
//! 1. The Host is reserved, under a random id. A reservation that comes to nothing is undone.
//! 2. The HostgateMachine records the Host, the id and the disk. That can happen only once.
//! 3. The Host records the disk, and from then on needs cleaning.
//! 4. The data is sealed into the Host's status, anew for each key, until the agent has begun to run it.

mod cluster;
mod context;
mod host;
mod machine;
mod plan_secret;
#[cfg(test)]
mod properties;
mod readiness;
mod secrets;
pub mod site;
mod status;
mod under_way;
mod upgrade;
mod wake;

use std::sync::Arc;

pub use context::Provider;

use self::{context::CONTROLLER, wake::Task};
use crate::k8s::queue::Queue;

const WORKERS: usize = 8;

/// The caller keeps the caches filled, with all Clusters.
pub async fn run(provider: Provider) {
    let (provider, queue) = (&provider, Arc::new(Queue::default()));
    let (waker, _subscriptions) = &wake::subscribe(provider, &queue);
    // An object that is missing from half of a list would read as deleted.
    tokio::join!(
        provider.caches.hosts.synced(),
        provider.caches.clusters.synced(),
        provider.infrastructure_clusters.synced(),
        provider.machines.synced(),
        provider.owners.synced(),
    );
    let reconcile = |task| async move {
        match task {
            Task::Cluster(key) => cluster::reconcile(provider, &key).await,
            Task::Machine(key) => machine::reconcile(provider, &key).await,
            Task::Upgrade(key) => upgrade::reconcile(provider, &key).await.map(|()| None),
            Task::Service(key) => match &provider.tunnel_names {
                Some(names) => {
                    names.remove_if_unused(&key, &provider.infrastructure_clusters).await.map(|()| None)
                }
                None => Ok(None),
            },
            Task::Offer(key) => {
                waker.offer(&key);
                Ok(None)
            }
            Task::Host(key) => {
                host::reconcile(provider, &key).await?;
                plan_secret::reconcile(provider, &key).await
            }
        }
    };
    let follow_names = async {
        if let Some(names) = &provider.tunnel_names {
            names.follow(&provider.client).await;
        }
    };
    let follow_readiness = provider.readiness.follow(&provider.client, || waker.for_readiness());
    tokio::join!(queue.run(CONTROLLER, WORKERS, reconcile), follow_names, follow_readiness);
}
