//! Where the gate learns of hosts.

use std::sync::Arc;

use crate::{
    BoxError, BoxFuture,
    api::{Cluster, cluster::Phase, subject::ObjectKey},
    k8s::{cache::Cache, queue::Queue},
};

/// A kind of host that Clusters can wait for.
///
/// ```
/// use hostgate::{BoxError, BoxFuture, api::Cluster, gate::{HostSource, Readiness, Waker}};
///
/// /// Virtual machines are made on demand, so there are always enough.
/// struct OnDemand;
///
/// impl HostSource for OnDemand {
///     fn serves(&self, cluster: &Cluster) -> bool {
///         cluster.infrastructure_kind() == Some("VirtualCluster")
///     }
///
///     fn watch(&self, _: Waker) -> BoxFuture<'_, ()> {
///         Box::pin(async {})
///     }
///
///     fn prepare<'a>(&'a self, cluster: &'a Cluster) -> BoxFuture<'a, Result<Readiness, BoxError>> {
///         Box::pin(async { Ok(Readiness::of(cluster.min_hosts())) })
///     }
/// }
/// ```
pub trait HostSource: Send + Sync + 'static {
    /// Whether this source decides for the Cluster.
    fn serves(&self, cluster: &Cluster) -> bool;

    /// Runs beside the gate, and wakes the Clusters whose hosts have changed.
    fn watch(&self, waker: Waker) -> BoxFuture<'_, ()>;

    /// Counts a waiting Cluster's ready hosts and, if they are enough, does what must precede the release.
    ///
    /// It is called again after every change and every crash. An error shows as `ReleaseFailed`, and is retried.
    /// This and [`tend`](Self::tend) are dropped after a minute, and called again.
    fn prepare<'a>(&'a self, cluster: &'a Cluster) -> BoxFuture<'a, Result<Readiness, BoxError>>;

    /// Looks after the hosts of a released Cluster, whenever it changes or is woken.
    fn tend<'a>(&'a self, _cluster: &'a Cluster) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async { Ok(()) })
    }
}

/// How far a Cluster's hosts are. It is released when there are enough and nothing blocks it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Readiness {
    pub(super) ready: usize,
    is_blocked: bool,
    pub(super) is_unknown: bool,
    pub(super) missing: Vec<String>,
}

impl Readiness {
    /// This many hosts are ready.
    pub fn of(ready: usize) -> Self {
        Self { ready, is_blocked: false, is_unknown: false, missing: Vec::new() }
    }

    /// The hosts cannot be counted yet.
    pub(super) fn unknown(why: String) -> Self {
        Self { is_unknown: true, ..Self::of(0).blocked_by(why) }
    }

    /// Adds what is missing to the condition's message. Each new message is a write, so leave times out.
    pub fn missing(mut self, what: impl Into<String>) -> Self {
        self.missing.push(what.into());
        self
    }

    pub(crate) fn releases(&self, cluster: &Cluster) -> bool {
        self.ready >= cluster.min_hosts() && !self.is_blocked
    }

    /// Like [`missing`](Self::missing), and holds the Cluster however many hosts are ready.
    pub fn blocked_by(self, what: impl Into<String>) -> Self {
        Self { is_blocked: true, ..self.missing(what) }
    }
}

/// Tells the gate to look at Clusters again.
#[derive(Clone)]
pub struct Waker {
    clusters: Arc<Cache<Cluster>>,
    /// One for each source. Only the source that serves a Cluster acts on it.
    queues: Arc<[Queue<ObjectKey>]>,
}

impl Waker {
    pub(super) fn new(clusters: Arc<Cache<Cluster>>, queues: Arc<[Queue<ObjectKey>]>) -> Self {
        Self { clusters, queues }
    }

    /// Wakes one Cluster.
    pub fn cluster(&self, namespace: &str, name: &str) {
        self.queues.iter().for_each(|queue| queue.add(ObjectKey::new(namespace, name)));
    }

    /// Wakes every waiting Cluster of a namespace.
    pub fn waiting_in(&self, namespace: &str) {
        let clusters = self.clusters.in_namespace(namespace);
        let waiting = clusters.iter().filter(|cluster| cluster.phase() == Phase::Waiting);
        waiting.for_each(|cluster| self.cluster(namespace, cluster.name()));
    }
}
