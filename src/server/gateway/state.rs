//! What all connections of one replica share.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::Client;
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::{
    account::Account,
    csrs::Csrs,
    download::Downloads,
    limits::RateLimiter,
    links::Links,
    refusal::{Outcome, Refusal},
    timing::Timing,
    tls::Tls,
    tokens::Tokens,
};
use crate::{
    api::{caller::Caller, host::Host, subject::ObjectKey},
    k8s::cache::Cache,
    server::admission::host::guard,
};

/// Calls to the API server that are under way for all callers together.
const CALLS_AT_ONCE: usize = 16;
/// A caller above its rate is slowed down by up to this long, and then refused.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// Whose certificate a connection has.
#[derive(Clone)]
pub struct Peer {
    pub host: ObjectKey,
    pub credential_id: String,
    pub not_after: Timestamp,
}

impl Peer {
    pub fn caller(&self) -> Caller {
        Caller::Host { host: self.host.clone(), credential_id: self.credential_id.clone() }
    }

    pub fn account(&self, host: Option<&Host>) -> Account {
        Account::of(&self.caller(), host.is_some_and(|host| holds(host, &self.credential_id)))
    }

    pub fn may_report_for(&self, host: &Host) -> bool {
        guard::accepts(host, Some(&self.credential_id)).is_ok()
    }
}

fn holds(host: &Host, credential_id: &str) -> bool {
    host.identity().is_some_and(|identity| identity.certificate(credential_id).is_some())
}

pub struct State {
    pub client: Client,
    pub timing: Timing,
    /// Only read here: the controllers count on it not changing in the middle of a decision.
    pub hosts: Arc<Cache<Host>>,
    pub tls: watch::Sender<Option<Arc<Tls>>>,
    pub tokens: Tokens,
    pub csrs: Csrs,
    pub links: Arc<Links>,
    pub downloads: Downloads,
    /// The first try at loading and publishing the CA is over.
    pub started: CancellationToken,
    rates: RateLimiter<Account>,
    calls: Semaphore,
}

impl State {
    pub fn new(
        client: Client,
        hosts: Arc<Cache<Host>>,
        timing: Timing,
        max_links: usize,
        downloads: Downloads,
    ) -> Self {
        Self {
            client,
            timing,
            hosts,
            tls: watch::Sender::default(),
            tokens: Tokens::default(),
            csrs: Csrs::default(),
            links: Arc::new(Links::new(max_links)),
            downloads,
            started: CancellationToken::new(),
            rates: RateLimiter::default(),
            calls: Semaphore::new(CALLS_AT_ONCE),
        }
    }

    /// As far as the cache knows, and even if the Host is revoked.
    pub fn is_held(&self, host: &ObjectKey, credential_id: &str) -> bool {
        self.hosts.get(host).is_some_and(|host| holds(&host, credential_id))
    }

    pub fn account(&self, caller: &Caller) -> Account {
        Account::of(
            caller,
            matches!(caller, Caller::Host { host, credential_id } if self.is_held(host, credential_id)),
        )
    }

    /// Counts one request, and waits for its turn.
    pub async fn charge(&self, account: &Account) -> Outcome<()> {
        let wait = self.rates.take(account.clone(), account.request_rate(), Instant::now(), LONGEST_WAIT);
        match wait.ok_or_else(|| Refusal::TooManyRequests.answer())? {
            Duration::ZERO => {}
            wait => sleep(wait).await,
        }
        Ok(())
    }

    /// Runs calls to the API server, when there is room. They are boxed, since an idle link would hold their size.
    pub async fn call<T, Calls: Future<Output = T>>(&self, calls: impl FnOnce() -> Calls) -> T {
        let _permit = self.calls.acquire().await;
        Box::pin(calls()).await
    }
}
