//! The gateway's settings, and the start of its parts.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use kube::{Api, Client, api::ListParams};
use strum::IntoEnumIterator;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::{
    download::Downloads, keeper, lease, listener::Listener, refusal::Refusal, signer, state::State,
    timing::Timing, tunnel,
};
use crate::{
    BoxError,
    api::{gateway::Origin, host::Host, names::GATEWAY},
    crypto::random::random_text,
    k8s::{cache::Cache, clock, whoami},
    server::observe::metrics::METRICS,
    store::{
        caches::{Caches, MachineCaches},
        heartbeats::MAX_HOSTS_IN_A_LEASE,
    },
};

/// What fits the shipped Pod's memory.
pub const DEFAULT_MAX_LINKS: usize = 12_000;

/// The gateway's settings, and the way to run it.
///
/// ```no_run
/// # async fn example(client: kube::Client) -> Result<(), hostgate::BoxError> {
/// let socket = tokio::net::TcpListener::bind("[::]:8443").await?;
/// hostgate::gateway::Gateway::new(client, "https://hosts.example.com".parse()?).run(socket).await
/// # }
/// ```
#[must_use]
pub struct Gateway {
    client: Client,
    url: Origin,
    host_timeout: Duration,
    max_links: usize,
    direct_access: bool,
    agent_dir: Option<PathBuf>,
}

impl Gateway {
    /// A gateway that boxes dial at `url`, with the defaults of `hostgate serve`. The client needs the RBAC of `Gateway`,
    /// and the same account as the approver and the webhooks' server.
    pub fn new(client: Client, url: Origin) -> Self {
        Self {
            client,
            url,
            host_timeout: Duration::from_mins(2),
            max_links: DEFAULT_MAX_LINKS,
            direct_access: true,
            agent_dir: None,
        }
    }

    /// The same as the gate's.
    pub fn host_timeout(self, host_timeout: Duration) -> Self {
        Self { host_timeout, ..self }
    }

    /// How many links it holds, up to 20,000. Further agents report by request.
    pub fn max_links(self, max_links: usize) -> Self {
        Self { max_links: max_links.min(MAX_HOSTS_IN_A_LEASE), ..self }
    }

    /// The same as the approver's. The gateway only tells the commands of it.
    pub fn direct_access(self, direct_access: bool) -> Self {
        Self { direct_access, ..self }
    }

    /// The folder with `hostgate-linux-amd64` and `hostgate-linux-arm64`, for `hostgate token create -o script`.
    pub fn agent_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { agent_dir: Some(folder.into()), ..self }
    }

    /// Runs until it is dropped, and retries every error but a failure to start. Several may run at once.
    pub async fn run(self, socket: TcpListener) -> Result<(), BoxError> {
        let (client, hosts) = (self.client.clone(), Arc::new(Cache::default()));
        let replica = self.replica(hosts.clone(), false)?;
        let upkeep = async {
            tokio::join!(
                clock::keep_in_sync(client.clone()),
                hosts.follow(Api::all(client), ListParams::default()),
                replica.lead(),
            );
            Ok(())
        };
        tokio::try_join!(replica.serve(socket, None), upkeep)?;
        Ok(())
    }

    /// `is_the_agent` unless another program has this as a library.
    pub(crate) fn replica(self, hosts: Arc<Cache<Host>>, is_the_agent: bool) -> Result<Replica> {
        let (timing, downloads) =
            (Timing::new(self.host_timeout), Downloads::new(self.agent_dir, is_the_agent));
        let state = Arc::new(State::new(self.client, hosts, timing, self.max_links, downloads));
        let lease = format!("{GATEWAY}-{}", random_text(10)?);
        Ok(Replica {
            listener: Listener::new(state.clone())?,
            state,
            url: self.url,
            direct_access: self.direct_access,
            lease,
        })
    }
}

/// What a replica needs to pass connections to sites.
pub struct Tunnel {
    pub socket: std::net::TcpListener,
    /// Where the other replicas reach that socket.
    pub own_address: Option<SocketAddr>,
    pub caches: Caches,
    pub machines: MachineCaches,
}

pub struct Replica {
    state: Arc<State>,
    listener: Arc<Listener>,
    url: Origin,
    direct_access: bool,
    /// The name of its Lease.
    lease: String,
}

impl Replica {
    /// Cancelled once it serves, or has found that it cannot yet.
    pub fn started(&self) -> CancellationToken {
        self.state.started.clone()
    }

    /// What every replica does.
    pub async fn serve(&self, socket: TcpListener, tunnel: Option<Tunnel>) -> Result<()> {
        let state = &*self.state;
        // A counter that starts at zero shows its first refusal as an increase.
        Refusal::iter().for_each(|refusal| _ = METRICS.gateway_refusals(refusal.into()));
        let _subscription = state.links.follow(&state.hosts);
        // The webhooks know the gateway's reports by it.
        whoami::own_account(&state.client).await;
        let own_address = tunnel.as_ref().and_then(|tunnel| tunnel.own_address);
        let tunnel = async {
            if let Some(Tunnel { socket, caches, machines, .. }) = tunnel {
                let router = tunnel::Router { links: state.links.clone(), caches, machines, own_address };
                tunnel::Listener::new(router).run(TcpListener::from_std(socket)?).await;
            }
            Ok(())
        };
        let upkeep = async {
            tokio::join!(
                keeper::run(state, &self.url, self.direct_access),
                lease::keep_renewing(state, &self.lease, own_address),
                state.tokens.follow(&state.client),
                state.csrs.follow(&state.client),
            );
            Ok(())
        };
        tokio::try_join!(self.listener.clone().run(socket), tunnel, upkeep)
            .map(drop)
            .context("the gateway has stopped")
    }

    /// What one replica is enough for.
    pub async fn lead(&self) {
        let State { client, tokens, timing, .. } = &*self.state;
        tokio::join!(
            signer::run(client),
            tokens.delete_expired(client),
            lease::delete_outdated(client, *timing)
        );
    }
}
