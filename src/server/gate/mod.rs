//! The gate: it releases a waiting Cluster once its hosts are there.
//!
//! The controller here knows only Clusters. What a host is, and what must happen to it before a release, is up
//! to a [`HostSource`]: one of `sources` for Hosts or ByoHosts, or the embedding program's own.

mod condition;
mod controller;
mod decide;
pub(crate) mod release;
mod source;
pub(crate) mod sources;

use std::{sync::Arc, time::Duration};

use crate::api::names::SYSTEM_NAMESPACE;
pub(crate) use decide::Reason;
use futures::future::OptionFuture;
use kube::Client;
pub use source::{HostSource, Readiness, Waker};

use self::{
    controller::Controller,
    sources::{byoh::ByoHosts, pool::Pool},
};
use crate::{
    api::{Cluster, settings::Source},
    k8s::cache::Cache,
    server::pool::{claims, ready},
    store::caches::{Caches, ClusterScope},
};

/// The gate's settings, and the way to run it.
///
/// ```no_run
/// # async fn example(client: kube::Client) {
/// hostgate::gate::Gate::new(client).host_timeout(std::time::Duration::from_secs(60)).run().await;
/// # }
/// ```
#[must_use]
pub struct Gate {
    client: Client,
    host_timeout: Duration,
    byoh: bool,
    gateway: bool,
    sources: Vec<Arc<dyn HostSource>>,
}

impl Gate {
    /// A gate that counts Hosts, with the defaults of `hostgate serve`.
    pub fn new(client: Client) -> Self {
        Self {
            client,
            host_timeout: Duration::from_mins(2),
            byoh: false,
            gateway: false,
            sources: Vec::new(),
        }
    }

    /// How long a Host counts after a report.
    pub fn host_timeout(self, host_timeout: Duration) -> Self {
        Self { host_timeout, ..self }
    }

    /// Whether BYOH Clusters count ByoHosts.
    pub fn byoh(self, byoh: bool) -> Self {
        Self { byoh, ..self }
    }

    /// Whether Hosts may be linked to a gateway. The client then needs the RBAC of `Gateway`.
    pub fn gateway(self, gateway: bool) -> Self {
        Self { gateway, ..self }
    }

    /// Adds a source. The first that serves a Cluster decides for it, and the built-in ones come last.
    pub fn source(mut self, source: impl HostSource) -> Self {
        self.sources.push(Arc::new(source));
        self
    }

    /// Runs until it is dropped, and retries every error. Several may run at once.
    pub async fn run(&self) {
        // A source of the caller's may read any annotation.
        let clusters = if self.sources.is_empty() { Cache::default() } else { Cache::with_all_annotations() };
        let caches = Caches { clusters: clusters.into(), ..Caches::default() };
        tokio::join!(
            caches.follow(&self.client, ClusterScope::Gated),
            OptionFuture::from(self.gateway.then(|| caches.heartbeats.follow(
                &self.client,
                SYSTEM_NAMESPACE,
                &caches.hosts
            ))),
            ready::run(&self.client, &caches, self.host_timeout),
            self.claim_hosts(&caches),
            self.release_clusters(&caches, false),
        );
    }

    /// Whether a Cluster waits for Hosts, and not for hosts of another kind.
    pub(crate) fn draws_on_the_pool(&self, cluster: &Cluster) -> bool {
        !self.sources.iter().any(|source| source.serves(cluster))
            && sources::choose(cluster, self.byoh) == Source::Host
    }

    pub(crate) async fn claim_hosts(&self, caches: &Caches) {
        let Self { client, host_timeout, .. } = self;
        let draws_on_the_pool = &|cluster: &Cluster| self.draws_on_the_pool(cluster);
        claims::controller::Controller { client, caches, host_timeout: *host_timeout, draws_on_the_pool }
            .run()
            .await;
    }

    pub(crate) async fn release_clusters(&self, caches: &Caches, has_provider: bool) {
        let mut sources = self.sources.clone();
        sources.push(Arc::new(ByoHosts::new(&self.client, self.byoh)));
        sources.push(Arc::new(Pool::new(&self.client, caches, self.host_timeout, has_provider)));
        Controller::new(&self.client, &caches.clusters, &sources).run().await;
    }
}
