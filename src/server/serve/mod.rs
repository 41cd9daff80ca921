//! `hostgate serve`: the webhooks on every replica, and the controllers on the one that holds the Lease.

mod answers;
pub mod controllers;
mod http;
mod lease;
mod probes;
mod tasks;
pub mod tls;

use std::{
    future::pending,
    net::{IpAddr, SocketAddr},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use axum::Router;
use tokio::{net::TcpListener, sync::watch, task::LocalSet};
use tokio_util::sync::CancellationToken;

use self::{
    controllers::Controllers,
    http::Lifecycle,
    lease::Candidate,
    tasks::{Liveness, Tasks},
    tls::{Resolver, files::Files, own::Keeper},
};
use crate::{
    k8s::{clock, whoami},
    server::{admission, extension, gateway::Tunnel, thread::Thread},
};

const MAX_CONNECTIONS: usize = 1024;
const MAX_PROBE_CONNECTIONS: usize = 64;

pub enum Certificate {
    Own { lifetime: Duration },
    Files(Files),
}

pub struct Server {
    /// Where the TLS Secret and the Lease are.
    pub namespace: String,
    pub listen: SocketAddr,
    pub metrics_listen: SocketAddr,
    pub gateway_listen: SocketAddr,
    pub tunnel_listen: SocketAddr,
    /// Where the other replicas reach this one, if `tunnel_listen` does not say.
    pub pod_ip: Option<IpAddr>,
    pub certificate: Certificate,
    pub controllers: Controllers,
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
        LocalSet::new().run_until(self.serve(stop)).await
    }

    fn routes(&self) -> Router {
        let Controllers { caches, machine_caches, .. } = &self.controllers;
        // Also without the gate: Cluster API does not start while an ExtensionConfig that was left behind goes unanswered.
        let hooks = machine_caches.clone().map(|machines| extension::router(caches.clone(), machines));
        admission::router().merge(hooks.unwrap_or_default())
    }

    /// `None` without the provider.
    fn tunnel(&self) -> Result<Option<Tunnel>> {
        let Some(machines) = self.controllers.machine_caches.clone() else { return Ok(None) };
        let socket = bind(self.tunnel_listen, "--tunnel-listen")?.into_std()?;
        let bound = socket.local_addr()?;
        let ip = Some(bound.ip()).filter(|ip| !ip.is_unspecified()).or(self.pod_ip);
        if ip.is_none() {
            tracing::warn!("other replicas cannot pass on a tunnel's connections to this one; set --pod-ip");
        }
        let own_address = ip.map(|ip| SocketAddr::new(ip, bound.port()));
        Ok(Some(Tunnel { socket, own_address, caches: self.controllers.caches.clone(), machines }))
    }

    async fn serve(self, stop: impl Future<Output = ()>) -> Result<()> {
        raise_the_limit_on_open_files();
        let client = self.controllers.client.clone();
        let (resolver, lifecycle) = (Arc::new(Resolver::default()), Lifecycle::default());
        if let Certificate::Files(files) = &self.certificate {
            // Without an answer, this machine's clock has to say whether the certificate has ended.
            let _ = tokio::time::timeout(Duration::from_secs(3), clock::sync(&client)).await;
            files.load(&resolver).await?;
        }
        let webhooks = tokio::spawn(http::serve(
            bind(self.listen, "--listen")?,
            Some(resolver.clone().server_config()?),
            self.routes(),
            MAX_CONNECTIONS,
            lifecycle.clone(),
        ));
        let liveness = Arc::new(Liveness::default());
        tokio::spawn(liveness.clone().watch_heartbeats());
        tokio::spawn(http::serve(
            bind(self.metrics_listen, "--metrics-listen")?,
            None,
            probes::router(
                resolver.clone(),
                self.controllers.gateway.as_ref().map(|gateway| gateway.started()),
                lifecycle.draining.clone(),
                liveness.clone(),
            ),
            MAX_PROBE_CONNECTIONS,
            Lifecycle::default(),
        ));
        let candidate = self.leader_elect.then(|| Candidate::new(&client, &self.namespace)).transpose()?;
        let (leadership, mut is_leading) = watch::channel(false);
        let election =
            tokio::spawn(elect(candidate, leadership, liveness.clone(), lifecycle.draining.clone()));

        let mut tasks = Tasks::new(&liveness);
        if let Some(gateway) = self.controllers.gateway.clone() {
            let (socket, stopping) =
                (bind(self.gateway_listen, "--gateway-listen")?, lifecycle.stopping.clone());
            // Links wait for the caches' locks, which a controller can hold for a fifth of a second.
            let (thread, tunnel) = (Thread::start("links", 0)?, self.tunnel()?);
            let serving = thread
                .spawn(async move { stopping.run_until_cancelled(gateway.serve(socket, tunnel)).await });
            tasks.spawn("links", async move {
                let _thread = thread;
                match serving.await {
                    Ok(None) => pending().await,
                    outcome => tracing::error!(?outcome, "the gateway has failed"),
                }
            });
        } else {
            // During a rollout, another replica may have the gateway, and its reports must pass the webhooks here.
            let client = client.clone();
            tokio::spawn(async move { whoami::own_account(&client).await });
        }
        let controllers = Rc::new(self.controllers);
        controllers.fill_caches(&mut tasks);
        tasks.spawn("clock", clock::keep_in_sync(client.clone()));
        tasks.spawn("tls", async move {
            match self.certificate {
                Certificate::Own { lifetime } => {
                    Keeper::new(&client, &self.namespace, lifetime, &resolver).run().await
                }
                Certificate::Files(files) => files.keep_loading(&resolver).await,
            }
        });
        let lead = async {
            while is_leading.wait_for(|is_leading| *is_leading).await.is_ok() {
                let _leadership = controllers.start(&liveness);
                if is_leading.wait_for(|is_leading| !is_leading).await.is_err() {
                    // The election has panicked.
                    return;
                }
            }
            // A replica that has failed still serves the webhooks, until the kubelet restarts it.
            pending().await
        };
        tokio::select! {
            () = stop => {}
            () = lead => {}
        }
        tracing::info!("draining");
        lifecycle.draining.cancel();
        // The API server goes on calling until it has learnt that this replica is no longer ready.
        let (resigned, ()) = tokio::join!(election, tokio::time::sleep(self.shutdown_delay));
        lifecycle.stopping.cancel();
        Ok(webhooks.await.and(resigned)?)
    }
}

/// Says when this replica leads. Without a `candidate` it always does. It resigns once it drains or has failed.
async fn elect(
    candidate: Option<Candidate>,
    is_leading: watch::Sender<bool>,
    liveness: Arc<Liveness>,
    draining: CancellationToken,
) {
    let campaign = async {
        match &candidate {
            Some(candidate) => candidate.campaign(&is_leading).await,
            None => {
                is_leading.send_replace(true);
                pending().await
            }
        }
    };
    tokio::select! {
        () = campaign => {}
        () = liveness.failed.cancelled() => {}
        () = draining.cancelled() => {}
    }
    is_leading.send_replace(false);
    if let Some(candidate) = candidate {
        candidate.resign().await;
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
