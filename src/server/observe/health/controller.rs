//! Keeps the `HostsHealthy` condition of each released Cluster true, with an Event for each change.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use kube::{Client, Resource, ResourceExt};

use super::{
    decide::{Infrastructure, Reason, assess},
    machine::MachineState,
};
use crate::{
    api::{Cluster, cluster::Phase, host::Host, infrastructure::HostgateMachine, subject::ObjectKey},
    k8s::{
        cache::{Cache, Subscription, Unlisted},
        events::{self, EventType},
        indexed::Indexed,
        queue::Queue,
    },
    server::pool::on_news,
    store::{
        caches::{Caches, MachineCaches},
        cluster_conditions::{Change, ClusterConditions},
    },
};

const FIELD_MANAGER: &str = "hostgate-health";
const WORKERS: usize = 4;
/// The end of a list wakes only the Clusters that have something on it.
const RECHECK: Duration = Duration::from_secs(2);
const PAUSE_PER_MEMBER: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub struct Controller<'a> {
    client: &'a Client,
    caches: &'a Caches,
    /// `None` without the provider.
    machines: Option<&'a MachineCaches>,
    /// Nothing is known of hosts of another kind once their Cluster is released.
    draws_on_the_pool: &'a (dyn Fn(&Cluster) -> bool + Sync),
    conditions: ClusterConditions<'a>,
}

impl<'a> Controller<'a> {
    pub fn new(
        client: &'a Client,
        caches: &'a Caches,
        machines: Option<&'a MachineCaches>,
        draws_on_the_pool: &'a (dyn Fn(&Cluster) -> bool + Sync),
    ) -> Self {
        let conditions = ClusterConditions::new(client, &caches.clusters, FIELD_MANAGER);
        Self { client, caches, machines, draws_on_the_pool, conditions }
    }

    pub async fn run(&self, host_timeout: Duration) {
        let queue = Arc::new(Queue::default());
        let _subscriptions = self.subscribe(&queue, host_timeout);
        // Half of a list would read as missing hosts.
        self.caches.hosts.synced().await;
        if let Some(MachineCaches { machines, owners, .. }) = self.machines {
            let _ = tokio::join!(machines.listed(), owners.listed());
        }
        queue.run("health", WORKERS, |key| self.reconcile(key)).await;
    }

    fn subscribe(&self, queue: &Arc<Queue<ObjectKey>>, host_timeout: Duration) -> Vec<Subscription> {
        let paced = PacedQueue {
            queue: queue.clone(),
            hosts: self.caches.hosts.clone(),
            machines: self.machines.map(|caches| caches.machines.clone()),
        };
        let work = paced.clone();
        let hosts = on_news(&self.caches.hosts, host_timeout, move |host| work.add(host.parent()));
        let work = queue.clone();
        let clusters = self.caches.clusters.subscribe(move |old, new| {
            let has_news_in_its_status = |new: &&Cluster| {
                // Another writer can drop the condition.
                new.hosts_healthy.is_none()
                    || old.is_some_and(|old| {
                        old.awaits_machines != new.awaits_machines || old.reach != new.reach
                    })
            };
            let changed = Cluster::changed(old, new).or(new.filter(has_news_in_its_status));
            changed.inspect(|cluster| work.add(ObjectKey::of(*cluster)));
        });
        let Some(infrastructure) = self.machines else { return vec![hosts, clusters] };
        let work = paced.clone();
        let owners = infrastructure.owners.subscribe(move |old, new| {
            if let Some(owner) = new.or(old) {
                work.add(ObjectKey::new(owner.namespace().unwrap_or_default(), &owner.spec.cluster_name));
            }
        });
        let endpoints = queue_parents(&infrastructure.clusters, paced.clone());
        vec![hosts, clusters, owners, endpoints, queue_parents(&infrastructure.machines, paced)]
    }

    async fn reconcile(&self, key: ObjectKey) -> Result<Option<Duration>> {
        let is_judged = |cluster: &Arc<Cluster>| {
            cluster.phase() == Phase::Released && !cluster.is_deleting() && (self.draws_on_the_pool)(cluster)
        };
        let Some(cluster) = self.caches.clusters.get(&key).filter(is_judged) else {
            self.conditions.forget(&key);
            return Ok(None);
        };
        let hosts = self.caches.hosts.children_of(&key);
        if !self.knows_the_machines_on(&hosts) {
            return Ok(Some(RECHECK));
        }
        let infrastructure = self.infrastructure_of(&key);
        let health = assess(&cluster, &hosts, &infrastructure);
        // That message changes with each box that arrives.
        let only_awaits_boxes = health.only_lacks_hosts_for(&infrastructure.machines);
        let stored = cluster.hosts_healthy.as_ref();
        if let Some(Change { old, new }) =
            self.conditions.write(&cluster, stored, health.condition(&cluster)).await?
            && old.is_none_or(|old| {
                old.reason != new.reason || (old.message != new.message && !only_awaits_boxes)
            })
        {
            let is_routine =
                matches!(health.reason(), Reason::Healthy | Reason::PlanPending | Reason::Upgrading);
            let severity = if is_routine { EventType::Normal } else { EventType::Warning };
            let about = cluster.object_ref(&cluster.resource());
            events::publish(self.client, about, severity, &new.reason, &new.message).await;
        }
        Ok(None)
    }

    fn knows_the_machines_on(&self, hosts: &[Arc<Host>]) -> bool {
        match self.machines.map_or(Ok(()), MachineCaches::listing) {
            Ok(()) => true,
            // Plans need no CRD of Machines. But an API server that is starting may not serve one yet.
            Err(Unlisted::Absent(_)) => hosts.iter().all(|host| host.spec.machine.is_none()),
            Err(Unlisted::Failed(_)) => false,
        }
    }

    fn infrastructure_of(&self, cluster: &ObjectKey) -> Infrastructure {
        let Some(MachineCaches { clusters, machines, owners }) = self.machines else {
            return Infrastructure::default();
        };
        let machines = machines.children_of(cluster);
        Infrastructure {
            machines: owners
                .read(|owners| machines.iter().map(|machine| MachineState::of(machine, owners)).collect()),
            endpoint_obstacle: clusters.children_of(cluster).iter().find_map(|own| own.endpoint_obstacle()),
            site_obstacle: clusters.children_of(cluster).iter().find_map(|own| own.site_obstacle()),
            upgrade_obstacle: clusters.children_of(cluster).iter().find_map(|own| own.upgrade_obstacle()),
        }
    }
}

/// A verdict costs in proportion to the Cluster's size, so a larger one gathers more changes for each.
#[derive(Clone)]
struct PacedQueue {
    queue: Arc<Queue<ObjectKey>>,
    hosts: Arc<Cache<Host>>,
    machines: Option<Arc<Cache<HostgateMachine>>>,
}

impl PacedQueue {
    fn add(&self, cluster: ObjectKey) {
        let hosts = self.hosts.read(|all| all.count_children_of(&cluster));
        let machines =
            self.machines.as_ref().map_or(0, |cache| cache.read(|all| all.count_children_of(&cluster)));
        let members = u32::try_from(hosts + machines).unwrap_or(u32::MAX);
        self.queue.add_after(cluster, PAUSE_PER_MEMBER.saturating_mul(members).min(LONGEST_PAUSE));
    }
}

fn queue_parents<K: Indexed>(cache: &Cache<K>, queue: PacedQueue) -> Subscription {
    cache.subscribe(move |old, new| old.into_iter().chain(new).for_each(|child| queue.add(child.parent())))
}
