//! Which work each change calls for.

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use parking_lot::Mutex;

use super::context::Provider;
use crate::{
    api::{
        Cluster,
        host::{Host, MACHINE_GONE, READY},
        infrastructure::{HostgateCluster, HostgateMachine, LIMITED_BY_SHARE, UPGRADING},
        names::SYSTEM_NAMESPACE,
        owner_machine,
        subject::ObjectKey,
        tunnel,
    },
    k8s::{
        cache::{Cache, Subscription},
        indexed::Indexed,
        queue::{Key, Queue},
        terms::{Needs, Term},
    },
    server::pool::{claims::candidates, on_news},
    store::waiters::{HostRequirement, Waiters},
};

/// Long enough for the first Machine in line to claim a Host.
const OFFER_AFTER: Duration = Duration::from_secs(1);
/// An upgrade looks at all of a Cluster's Machines, so it gathers their changes.
const UPGRADE_AFTER: Duration = Duration::from_millis(100);

/// Each of these is reconciled by itself.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Task {
    Cluster(ObjectKey),
    Machine(ObjectKey),
    Host(ObjectKey),
    /// That of a Cluster.
    Upgrade(ObjectKey),
    /// That of a tunnel name.
    Service(ObjectKey),
    /// Tell the Machines that wait of this Host, if none has taken it meanwhile.
    Offer(ObjectKey),
}

impl Key for Task {
    fn namespace(&self) -> &str {
        let (Self::Cluster(key)
        | Self::Machine(key)
        | Self::Host(key)
        | Self::Upgrade(key)
        | Self::Service(key)
        | Self::Offer(key)) = self;
        &key.namespace
    }
}

pub fn subscribe(provider: &Provider, queue: &Arc<Queue<Task>>) -> (Waker, Vec<Subscription>) {
    let waker = Waker {
        queue: queue.clone(),
        waiters: Arc::default(),
        infrastructure_clusters: provider.infrastructure_clusters.clone(),
        machines: provider.machines.clone(),
        hosts: provider.caches.hosts.clone(),
    };
    let wake = waker.clone();
    let hosts = on_news(&provider.caches.hosts, provider.host_timeout, move |host| wake.for_host(host));
    let wake = waker.clone();
    let clusters = provider.caches.clusters.subscribe(move |old, new| {
        let [was, is] = [old, new].map(|cluster| cluster.map(|it| it.is_infrastructure_provisioned));
        let changed = Cluster::changed(old, new).or(new.filter(|_| was != is));
        changed.inspect(|cluster| wake.for_cluster(&ObjectKey::of(*cluster)));
        if let Some((_, new)) = old.zip(new).filter(|(old, new)| old.reach != new.reach) {
            wake.for_endpoint(&ObjectKey::of(new));
        }
    });
    let wake = waker.clone();
    let endpoints = provider.infrastructure_clusters.subscribe(move |old, new| {
        new.or(old).inspect(|changed| wake.for_cluster(&changed.parent()));
        if let Some(service) = old.and_then(HostgateCluster::tunnel_name).and_then(tunnel::service_of) {
            wake.queue.add(Task::Service(ObjectKey::new(SYSTEM_NAMESPACE, service)));
        }
    });
    let wake = waker.clone();
    let machines = provider.machines.subscribe(move |old, new| {
        let Some(machine) = new.or(old) else { return };
        let key = ObjectKey::of(machine);
        let selector =
            new.filter(|new| new.spec.claim.is_none()).and_then(|new| new.spec.host_selector.as_ref());
        let requirement =
            selector.map(|it| HostRequirement { needs: Needs::of_machine(&key.namespace, it), count: 1 });
        wake.waiters.lock().set(key.clone(), requirement);
        wake.for_machine(&key, &machine.parent());
        wake.for_upgrade(&machine.parent(), machine.condition(UPGRADING).is_some());
        if old.and_then(|it| it.spec.claim.as_ref()) != new.and_then(|it| it.spec.claim.as_ref()) {
            wake.for_endpoint(&machine.parent());
        }
        if new.is_none() {
            wake.for_released(machine.host_key());
        }
        let [was, is] = [old, new].map(|it| it.is_some_and(|it| it.condition(LIMITED_BY_SHARE).is_some()));
        if was != is {
            wake.for_cluster(&machine.parent());
        }
        // It may have kept a Host from the others by naming it. A claim of its own choice is news of that Host.
        let has_chosen = new.is_some_and(|new| new.spec.claim.is_some());
        if old.is_some_and(|old| {
            let is_renamed = old.host_name() != new.and_then(|it| it.host_name());
            old.spec.claim.is_none() && is_renamed && (old.host_name().is_some() || !has_chosen)
        }) {
            wake.for_cluster(&machine.parent());
        }
    });
    let wake = waker.clone();
    let owners = provider.owners.subscribe(move |old, new| {
        if let Some(owner) = new.or(old).filter(|owner| !owner.parent_name().is_empty()) {
            let cluster = ObjectKey::new(owner.namespace().unwrap_or_default(), &owner.spec.cluster_name);
            wake.for_machine(&owner.parent(), &cluster);
            wake.for_upgrade(&cluster, old.into_iter().chain(new).any(owner_machine::is_being_updated));
            // A Machine that is held for an upgrade goes by what its siblings lack, and by their number.
            if owner_machine::is_control_plane(owner)
                && old.map(owner_machine::drift) != new.map(owner_machine::drift)
            {
                wake.for_held(&cluster);
            }
            if old.map(owner_machine::is_control_plane) != new.map(owner_machine::is_control_plane) {
                wake.for_endpoint(&cluster);
            }
            if new.is_none() {
                wake.for_released(owner_machine::host_key(owner));
            }
        }
    });
    let wake = waker.clone();
    let services = provider.tunnel_names.as_ref().map(|names| {
        names.services.subscribe(move |old, new| {
            let Some(service) = new.or(old).map(ObjectKey::of) else { return };
            for user in wake.infrastructure_clusters.under(&Term::has_tunnel(&service.name)) {
                wake.queue.add(Task::Cluster(ObjectKey::of(&*user)));
            }
            wake.queue.add(Task::Service(service));
        })
    });
    (waker, [hosts, clusters, endpoints, machines, owners].into_iter().chain(services).collect())
}

/// Whether the Host has, or asks for, anything that the provider writes.
fn has_dealings(host: &Host) -> bool {
    let status = &host.status;
    host.spec.machine.is_some()
        || status.bootstrap.is_some()
        || !status.control_planes.is_empty()
        || status.upgrade.is_some()
        || status.plan_secret.is_some()
        || status.plan_secret_error.is_some()
        || status.conditions.iter().any(|condition| condition.kind == MACHINE_GONE)
        || host.agent().is_some_and(|agent| agent.needs_secret)
}

/// Queues what a change bears on.
#[derive(Clone)]
pub struct Waker {
    queue: Arc<Queue<Task>>,
    /// The Machines that may take an unbound Host.
    waiters: Arc<Mutex<Waiters>>,
    infrastructure_clusters: Arc<Cache<HostgateCluster>>,
    machines: Arc<Cache<HostgateMachine>>,
    hosts: Arc<Cache<Host>>,
}

impl Waker {
    fn for_host(&self, host: &Host) {
        let key = ObjectKey::of(host);
        self.for_endpoint(&host.parent());
        self.for_upgrade(&host.parent(), host.status.upgrade.is_some());
        let naming = self.machines.under(&Term::names_host(&key)).into_iter();
        naming.for_each(|machine| self.queue.add(Task::Machine(ObjectKey::of(&*machine))));
        let holder = host.spec.machine.as_ref().map(|record| ObjectKey::new(&key.namespace, &record.name));
        holder.into_iter().for_each(|machine| self.queue.add(Task::Machine(machine)));
        let waiting = self.waiting_for(host);
        let is_for_all = waiting.len() <= candidates::FEW_WAITING && candidates::is_idle(host);
        if is_for_all || waiting.is_empty() || !self.hosts.has(&key) {
            waiting.into_iter().for_each(|machine| self.queue.add(Task::Machine(machine)));
        } else {
            // At most one can have it. The others hear of it later, if there is anything left to hear.
            if candidates::is_idle(host) {
                waiting.into_iter().map(Task::Machine).find(|task| self.queue.add_if_idle(task));
            }
            self.queue.add_after(Task::Offer(key.clone()), OFFER_AFTER);
        }
        // At a start every Host is news, and a large fleet would fill the queue for nothing.
        if has_dealings(host) {
            self.queue.add(Task::Host(key));
        }
    }

    /// The Machines without a Host that must consider this one.
    fn waiting_for(&self, host: &Host) -> Vec<ObjectKey> {
        if host.cluster_name().is_some() {
            let unclaimed =
                self.machines.children_of(&host.parent()).into_iter().filter(|it| it.spec.claim.is_none());
            return unclaimed.map(|machine| ObjectKey::of(&*machine)).collect();
        }
        // An unbound Host can go to any Cluster.
        let matters = |requirement: &HostRequirement| {
            self.hosts.read(|all| candidates::is_considered(host, all, &requirement.needs))
        };
        self.waiters.lock().concerned_by(host, matters)
    }

    /// Wakes those that could still have the Host, or whose message names it.
    pub fn offer(&self, key: &ObjectKey) {
        let Some(host) = self.hosts.get(key) else { return };
        // It may have left the pool since it was named.
        let selecting = self.waiters.lock().concerned_by(&host, |_| host.cluster_name().is_some());
        let names_it = |machine: &ObjectKey| {
            let machine = self.machines.get(machine);
            machine
                .is_some_and(|it| it.condition(READY).is_some_and(|ready| ready.message.contains(&key.name)))
        };
        let waiting = self.waiting_for(&host);
        let is_for_all = host.spec.machine.is_none() || waiting.len() <= candidates::FEW_WAITING;
        let waiting = waiting.into_iter().filter(|it| is_for_all || names_it(it));
        waiting
            .chain(selecting.into_iter().filter(names_it))
            .for_each(|it| self.queue.add(Task::Machine(it)));
    }

    /// A Machine that is gone may have kept this Host from others.
    fn for_released(&self, host: Option<ObjectKey>) {
        host.and_then(|key| self.hosts.get(&key)).inspect(|host| self.for_host(host));
    }

    fn for_endpoint(&self, cluster: &ObjectKey) {
        let owned = self.infrastructure_clusters.children_of(cluster).into_iter();
        owned.for_each(|owned| self.queue.add(Task::Cluster(ObjectKey::of(&*owned))));
    }

    /// An upgrade that is under way ends as it began, whatever the Cluster says now.
    fn for_upgrade(&self, cluster: &ObjectKey, is_under_way: bool) {
        if is_under_way
            || self.infrastructure_clusters.children_of(cluster).iter().any(|it| it.upgrades_in_place())
        {
            self.queue.add_after(Task::Upgrade(cluster.clone()), UPGRADE_AFTER);
        }
    }

    fn for_held(&self, cluster: &ObjectKey) {
        let all = self.machines.children_of(cluster).into_iter();
        all.filter(|it| it.is_held_for_an_upgrade())
            .for_each(|it| self.queue.add(Task::Machine(ObjectKey::of(&*it))));
    }

    pub fn for_readiness(&self) {
        let all = self.infrastructure_clusters.read(|all| Vec::from_iter(all.all()));
        for own in all {
            self.queue.add(Task::Cluster(ObjectKey::of(&*own)));
            self.for_upgrade(&own.parent(), true);
        }
    }

    fn for_cluster(&self, cluster: &ObjectKey) {
        self.for_endpoint(cluster);
        self.for_upgrade(cluster, true);
        let machines = self.machines.children_of(cluster).into_iter();
        machines.for_each(|machine| self.queue.add(Task::Machine(ObjectKey::of(&*machine))));
    }

    fn for_machine(&self, machine: &ObjectKey, cluster: &ObjectKey) {
        self.queue.add(Task::Machine(machine.clone()));
        let bound = self.hosts.children_of(cluster).into_iter();
        let held =
            bound.filter(|host| host.spec.machine.as_ref().is_some_and(|claim| claim.name == machine.name));
        held.for_each(|host| self.queue.add(Task::Host(ObjectKey::of(&*host))));
    }
}
