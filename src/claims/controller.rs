//! Claims Hosts for waiting Clusters, and frees those whose Cluster is gone or that have cleaned up.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use kube::Client;

use super::{
    allocate::{Claimant, allocate},
    binding::{freed, is_only_claimed, unbound},
};
use crate::{
    api::{Cluster, cluster::Phase, host::Host, subject::ObjectKey},
    hosts::{on_news, state::ReadyRule},
    k8s::{
        caches::Caches,
        hosts,
        index::Indexed,
        queue::{Key, Queue},
    },
};

const WORKERS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Task {
    ShareOut { namespace: String },
    GiveBack { cluster: ObjectKey },
    Free { host: ObjectKey },
}

impl Key for Task {
    fn namespace(&self) -> &str {
        match self {
            Self::ShareOut { namespace } => namespace,
            Self::GiveBack { cluster: key } | Self::Free { host: key } => &key.namespace,
        }
    }
}

pub struct Controller<'a> {
    pub client: &'a Client,
    pub caches: &'a Caches,
    pub host_timeout: Duration,
    /// Whether a Cluster waits for Hosts, and not for hosts of another kind.
    pub draws_on_the_pool: &'a (dyn Fn(&Cluster) -> bool + Sync),
}

impl Controller<'_> {
    pub async fn run(&self) {
        let queue = Arc::new(Queue::default());
        self.subscribe(&queue);
        // The oldest Cluster goes first, so all must be known.
        tokio::join!(self.caches.hosts.synced(), self.caches.clusters.synced());
        queue.run("pool", WORKERS, |task| self.work(task)).await;
    }

    fn subscribe(&self, queue: &Arc<Queue<Task>>) {
        let (tasks, clusters) = (queue.clone(), self.caches.clusters.clone());
        on_news(&self.caches.hosts, self.host_timeout, move |host| {
            let cluster = host.parent();
            // A running Cluster's Hosts have no bearing on the claims of others.
            if cluster.name.is_empty()
                || clusters.get(&cluster).is_some_and(|it| it.phase() == Phase::Waiting)
            {
                tasks.add(Task::ShareOut { namespace: cluster.namespace.clone() });
            }
            if host.has_cleaned() {
                tasks.add(Task::Free { host: ObjectKey::of(host) });
            }
            if is_only_claimed(host) {
                tasks.add(Task::GiveBack { cluster });
            }
        });
        let tasks = queue.clone();
        self.caches.clusters.subscribe(move |old, new| {
            if let Some(cluster) = Cluster::changed(old, new) {
                tasks.add(Task::ShareOut { namespace: cluster.namespace().into() });
                tasks.add(Task::GiveBack { cluster: ObjectKey::of(cluster) });
            }
        });
    }

    async fn work(&self, task: Task) -> Result<Option<Duration>> {
        let moves = match task {
            Task::ShareOut { namespace } => self.share_out(&namespace),
            Task::GiveBack { cluster } => self.give_back(&cluster),
            Task::Free { host } => self.free(&host),
        };
        for (old, new) in moves {
            hosts::save_through(&self.caches.hosts, self.client, &old, &new).await?;
        }
        Ok(None)
    }

    fn share_out(&self, namespace: &str) -> Vec<(Arc<Host>, Host)> {
        let mut waiting = self.caches.clusters.in_namespace(namespace);
        waiting.retain(|cluster| {
            cluster.phase() == Phase::Waiting && !cluster.is_deleting() && (self.draws_on_the_pool)(cluster)
        });
        let rule = ReadyRule::now(&self.caches.hosts, self.host_timeout);
        self.caches.hosts.read(|index| {
            let claimants: Vec<Claimant> = waiting
                .into_iter()
                .map(|cluster| Claimant { bound: index.children_of(&ObjectKey::of(&*cluster)), cluster })
                .filter(|Claimant { cluster, bound }| {
                    cluster.settings.selector.is_some() || bound.iter().any(|host| is_only_claimed(host))
                })
                .collect();
            if claimants.is_empty() {
                Vec::new()
            } else {
                allocate(claimants, index.without_parent(namespace), &rule)
            }
        })
    }

    /// A Host with a Machine is the provider's to free, once that Machine is gone.
    fn free(&self, host: &ObjectKey) -> Vec<(Arc<Host>, Host)> {
        let clean =
            self.caches.hosts.get(host).filter(|host| host.has_cleaned() && host.spec.machine.is_none());
        clean.into_iter().map(|host| (host.clone(), freed(Host::clone(&host)))).collect()
    }

    fn give_back(&self, cluster: &ObjectKey) -> Vec<(Arc<Host>, Host)> {
        let is_gated = |cluster: Arc<Cluster>| cluster.phase() != Phase::Unmanaged && !cluster.is_deleting();
        if self.caches.clusters.get(cluster).is_some_and(is_gated) {
            return Vec::new();
        }
        let claimed = self.caches.hosts.children_of(cluster).into_iter().filter(|host| is_only_claimed(host));
        claimed.map(|host| (host.clone(), unbound(Host::clone(&host)))).collect()
    }
}
