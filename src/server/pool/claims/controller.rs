//! Claims Hosts for waiting Clusters, and frees those whose Cluster is gone or that have cleaned up.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use jiff::SignedDuration;
use kube::{Client, ResourceExt};
use parking_lot::Mutex;

use super::{
    allocate::{Move, allocate, moved},
    backlog::Backlog,
    refusals::{PASSED_OVER_FOR, Refusals},
};
use crate::{
    api::{
        Cluster,
        audit::{action::Action, authors},
        cluster::Phase,
        host::Host,
        subject::ObjectKey,
    },
    k8s::{
        cache::Subscription,
        clock,
        indexed::Indexed,
        queue::{Key, Queue, note_failure},
    },
    server::pool::{
        life::{self, Transition},
        on_news,
        state::ReadyRule,
    },
    store::{caches::Caches, hosts},
};

const CONTROLLER: &str = "claims";
const WORKERS: usize = 8;
const LONGEST_RESTORE: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Task {
    ShareOut {
        namespace: String,
    },
    GiveBack {
        cluster: ObjectKey,
        has_existed: bool,
    },
    Free {
        host: ObjectKey,
    },
    /// A Host that was passed over may be tried again.
    Reconsider {
        host: ObjectKey,
    },
}

impl Key for Task {
    fn namespace(&self) -> &str {
        match self {
            Self::ShareOut { namespace } => namespace,
            Self::GiveBack { cluster: key, .. }
            | Self::Free { host: key }
            | Self::Reconsider { host: key } => &key.namespace,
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
        let (queue, backlog) = (Arc::new(Queue::default()), Arc::default());
        let _subscriptions = self.subscribe(&queue, &backlog);
        // The oldest Cluster goes first, so all must be known.
        tokio::join!(self.caches.hosts.synced(), self.caches.clusters.synced());
        let refusals = Refusals::default();
        queue.run(CONTROLLER, WORKERS, |task| self.work(task, &queue, &backlog, &refusals)).await;
    }

    fn subscribe(&self, queue: &Arc<Queue<Task>>, backlog: &Arc<Mutex<Backlog>>) -> [Subscription; 2] {
        let (tasks, due, caches) = (queue.clone(), backlog.clone(), self.caches.clone());
        let hosts = on_news(&self.caches.hosts, self.host_timeout, move |host| {
            let cluster = host.parent();
            if due.lock().note_host(host, &caches) {
                tasks.add(Task::ShareOut { namespace: cluster.namespace.clone() });
            }
            if host.has_cleaned() {
                tasks.add(Task::Free { host: ObjectKey::of(host) });
            }
            if life::can_be_given_back(host) {
                tasks.add(Task::GiveBack { cluster, has_existed: false });
            }
        });
        let (tasks, due) = (queue.clone(), backlog.clone());
        let clusters = self.caches.clusters.subscribe(move |old, new| {
            if let Some(cluster) = Cluster::changed(old, new) {
                due.lock().note_cluster(ObjectKey::of(cluster), new);
                tasks.add(Task::ShareOut { namespace: cluster.namespace().into() });
                tasks.add(Task::GiveBack { cluster: ObjectKey::of(cluster), has_existed: true });
            }
        });
        [hosts, clusters]
    }

    async fn work(
        &self,
        task: Task,
        queue: &Queue<Task>,
        backlog: &Mutex<Backlog>,
        refusals: &Refusals,
    ) -> Result<Option<Duration>> {
        let mut moves = match &task {
            Task::ShareOut { namespace } => self.share_out(namespace, backlog, refusals),
            Task::GiveBack { cluster, has_existed } => self.give_back(cluster, *has_existed),
            Task::Free { host } => self.free(host),
            Task::Reconsider { host } => {
                if self
                    .caches
                    .hosts
                    .get(host)
                    .is_some_and(|host| backlog.lock().note_host(&host, self.caches))
                {
                    queue.add(Task::ShareOut { namespace: host.namespace.clone() });
                }
                return Ok(None);
            }
        };
        // The likeliest to fail goes first, so that the others are not claimed in vain.
        moves.sort_by_key(|(host, _)| !refusals.has_refused(&ObjectKey::of(&**host)));
        let mut outcome = Ok(());
        for (old, new) in &moves {
            let Err(error) = hosts::save_through(&self.caches.hosts, self.client, old, new).await else {
                continue;
            };
            let host = ObjectKey::of(new);
            if !matches!(task, Task::ShareOut { .. }) {
                outcome = Err(error);
            } else if refusals.note(host.clone(), &error) {
                note_failure(CONTROLLER, &host, &error);
                queue.add_after(Task::Reconsider { host }, PASSED_OVER_FOR);
                break;
            } else {
                return Err(error);
            }
        }
        outcome?;
        let may_have_more = matches!(task, Task::ShareOut { .. }) && !moves.is_empty();
        let awaits_a_restore =
            matches!(&task, Task::GiveBack { cluster, .. } if self.lacks_its_cluster(cluster));
        Ok(may_have_more.then_some(Duration::ZERO).or(awaits_a_restore.then_some(Duration::from_mins(10))))
    }

    /// The moves of one Cluster. Those of the next depend on how they end.
    fn share_out(&self, namespace: &str, backlog: &Mutex<Backlog>, refusals: &Refusals) -> Vec<Move> {
        let refused = refusals.in_namespace(namespace);
        let rule = ReadyRule::now(self.caches, self.host_timeout);
        let look = |cluster: &Cluster| {
            if (self.draws_on_the_pool)(cluster) {
                self.caches.hosts.read(|hosts| allocate(cluster, hosts, &rule, &refused))
            } else {
                Vec::new()
            }
        };
        backlog.lock().next(namespace, self.caches, look)
    }

    /// A Host with a Machine is the provider's to free, once that Machine is gone.
    fn free(&self, host: &ObjectKey) -> Vec<Move> {
        let clean =
            self.caches.hosts.get(host).filter(|host| host.has_cleaned() && host.spec.machine.is_none());
        Vec::from_iter(clean.and_then(|host| moved(&host, Transition::Release)))
    }

    fn give_back(&self, cluster: &ObjectKey, has_existed: bool) -> Vec<Move> {
        let is_gated = |cluster: Arc<Cluster>| cluster.phase() != Phase::Unmanaged && !cluster.is_deleting();
        if self.caches.clusters.get(cluster).map_or_else(|| self.caches.clusters.has(cluster), is_gated) {
            return Vec::new();
        }
        let goes_back =
            |host: &Host| life::can_be_given_back(host) && (has_existed || !is_newly_restored(host));
        let claimed = self.caches.hosts.children_of(cluster).into_iter().filter(|host| goes_back(host));
        claimed.filter_map(|host| moved(&host, Transition::GiveBack)).collect()
    }

    fn lacks_its_cluster(&self, cluster: &ObjectKey) -> bool {
        !self.caches.clusters.has(cluster)
            && self.caches.hosts.children_of(cluster).iter().any(|host| life::can_be_given_back(host))
    }
}

/// Hosts are restored before their Clusters. A claim is an edit, so a Host that was never edited came with its own.
fn is_newly_restored(host: &Host) -> bool {
    let is_restored =
        host.metadata.generation == Some(1) || authors::of(host).contains_key(Action::Restored.name());
    let age = host.creation_timestamp().map(|created| clock::now().duration_since(created.0));
    is_restored && age.is_some_and(|age| age < LONGEST_RESTORE)
}
