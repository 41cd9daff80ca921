//! `hostgate serve`: the webhooks on every replica, and the controllers on the one that holds the Lease.

mod answers;
mod http;
mod lease;
mod probes;
pub mod tls;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures::future::OptionFuture;
use kube::Client;
use tokio::net::TcpListener;

use self::{
    http::Lifecycle,
    lease::Candidate,
    tls::{Resolver, files::Files, own::Keeper},
};
use crate::{
    k8s::clock,
    server::{admission, approver::Approver, gate::Gate, observe::metrics::METRICS, provider::Provider},
    store::caches::{Caches, ClusterScope},
};

const MAX_CONNECTIONS: usize = 1024;
const MAX_PROBE_CONNECTIONS: usize = 64;

pub enum Certificate {
    Own { lifetime: Duration },
    Files(Files),
}

pub struct Server {
    pub client: Client,
    /// Where the TLS Secret and the Lease are.
    pub namespace: String,
    pub listen: SocketAddr,
    pub metrics_listen: SocketAddr,
    pub certificate: Certificate,
    pub gate: Gate,
    pub approver: Option<Approver>,
    pub is_provider: bool,
    pub leader_elect: bool,
    pub shutdown_delay: Duration,
}

fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    let listener = http::listen(address)
        .with_context(|| format!("cannot listen on {address}; choose another {flag}"))?;
    tracing::info!(flag, address = %listener.local_addr()?, "listening");
    Ok(listener)
}

impl Server {
    /// Serves until `stop`, then drains.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<()> {
        raise_the_limit_on_open_files();
        let (resolver, lifecycle) = (Arc::new(Resolver::default()), Lifecycle::default());
        if let Certificate::Files(files) = &self.certificate {
            // Without an answer, this machine's clock has to say whether the certificate has ended.
            let _ = tokio::time::timeout(Duration::from_secs(3), clock::sync(&self.client)).await;
            files.load(&resolver).await?;
        }
        let webhooks = tokio::spawn(http::serve(
            bind(self.listen, "--listen")?,
            Some(resolver.clone().server_config()?),
            admission::router(),
            MAX_CONNECTIONS,
            lifecycle.clone(),
        ));
        // A task of its own, so that busy controllers fail no probe.
        tokio::spawn(http::serve(
            bind(self.metrics_listen, "--metrics-listen")?,
            None,
            probes::router(resolver.clone(), lifecycle.draining.clone()),
            MAX_PROBE_CONNECTIONS,
            Lifecycle::default(),
        ));
        let candidate = Candidate::new(&self.client, &self.namespace)?;
        let until_drained = async {
            tokio::select! {
                () = stop => {}
                () = self.lead(&candidate) => {}
            }
            tracing::info!("draining");
            lifecycle.draining.cancel();
            // The API server goes on calling until it has learnt that this replica is no longer ready.
            tokio::join!(candidate.resign(), tokio::time::sleep(self.shutdown_delay));
            lifecycle.stopping.cancel();
            webhooks.await
        };
        tokio::select! {
            drained = until_drained => Ok(drained?),
            () = self.keep_the_certificate(&resolver) => Ok(()),
            () = clock::keep_in_sync(&self.client) => Ok(()),
        }
    }

    async fn keep_the_certificate(&self, resolver: &Resolver) {
        match &self.certificate {
            Certificate::Own { lifetime } => {
                Keeper::new(&self.client, &self.namespace, *lifetime, resolver).run().await
            }
            Certificate::Files(files) => files.keep_loading(resolver).await,
        }
    }

    async fn lead(&self, candidate: &Candidate) {
        let controllers = async || {
            let _term = Term::begin();
            let caches = Caches::default();
            let provider =
                self.is_provider.then(|| Provider::new(&self.client, &caches, self.gate.timeout()));
            let scope = if self.is_provider { ClusterScope::All } else { ClusterScope::Gated };
            tokio::join!(
                caches.follow(&self.client, scope),
                OptionFuture::from(provider.as_ref().map(Provider::run)),
                self.gate.run_on(&caches, provider.as_ref().map(Provider::machine_caches)),
                OptionFuture::from(self.approver.as_ref().map(Approver::run)),
            );
        };
        if !self.leader_elect {
            return controllers().await;
        }
        loop {
            candidate.acquire().await;
            tokio::select! {
                biased;
                () = candidate.hold() => tracing::warn!("lost the Lease"),
                () = controllers() => {}
            }
        }
    }
}

/// Shows in the metrics for as long as the controllers run.
struct Term;

impl Term {
    fn begin() -> Self {
        tracing::info!("running the controllers");
        METRICS.leader.set(1);
        Self
    }
}

impl Drop for Term {
    fn drop(&mut self) {
        METRICS.leader.set(0);
        METRICS.clear_census();
    }
}

/// The usual soft limit of 1024 would be reached before the limit on connections.
fn raise_the_limit_on_open_files() {
    use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Nofile);
    if let Err(error) = setrlimit(Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}
