//! The gate: it releases a waiting Cluster once its hosts are there.
//!
//! The controller here knows only Clusters. What a host is, and what must happen to it before a release, is up
//! to a [`HostSource`]: `pool` for Hosts, `byoh` for ByoHosts, or the embedding program's own.

mod cache;
mod controller;
mod decide;
pub(crate) mod pool;
mod source;
pub(crate) mod sources;

use std::{sync::Arc, time::Duration};

#[cfg(test)]
pub(crate) use decide::Reason;
use kube::Client;
pub use source::{HostSource, Readiness, Waker};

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
    sources: Vec<Arc<dyn HostSource>>,
}

impl Gate {
    /// A gate that counts Hosts, with the defaults of `hostgate serve`.
    pub fn new(client: Client) -> Self {
        Self { client, host_timeout: Duration::from_mins(2), byoh: false, sources: Vec::new() }
    }

    /// How long a Host counts after a report.
    pub fn host_timeout(self, host_timeout: Duration) -> Self {
        Self { host_timeout, ..self }
    }

    /// Whether BYOH Clusters count ByoHosts.
    pub fn byoh(self, byoh: bool) -> Self {
        Self { byoh, ..self }
    }

    /// Adds a source. The first that serves a Cluster decides for it, and the built-in ones come last.
    pub fn source(mut self, source: impl HostSource) -> Self {
        self.sources.push(Arc::new(source));
        self
    }

    /// Runs until it is dropped, and retries every error. Several may run at once.
    pub async fn run(&self) {
        controller::run(self).await;
    }
}
