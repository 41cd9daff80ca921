//! The agent's link to the gateway, for one certificate. It is opened by the first report, and again by the next
//! after it was lost.

mod session;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot},
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;

pub use self::session::LinkHooks;
use self::session::{Memory, Session};
use super::background;
use crate::{
    agent::error::call,
    api::{
        host::{Host, Report},
        link::PROTOCOL,
    },
    k8s::client::Dialer,
    link::pipe::keep_the_queue_short,
};

/// A load balancer goes on sending dials to a dead replica for a while. So the first gets little time, and each
/// further one twice as much, for a slow line.
const FIRST_DIAL_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_DIAL_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a round of the agent may take beyond its interval, as with a renewal on a slow line.
const LONGEST_ROUND: Duration = Duration::from_mins(1);

pub struct Link {
    dialer: Arc<Dialer>,
    is_key_in_tpm: bool,
    /// The agent's own, and not that of a thread for the TPM: an agent that hangs must fall silent.
    runtime: Handle,
    memory: Arc<Mutex<Memory>>,
    hooks: LinkHooks,
    open: Mutex<Option<Open>>,
    dial_timeout: Mutex<Duration>,
}

struct Open {
    reports: mpsc::Sender<session::Request>,
    _task: AbortOnDropHandle<()>,
}

impl Link {
    pub fn new(dialer: Dialer, is_key_in_tpm: bool, hooks: LinkHooks) -> Self {
        let (dialer, runtime) = (Arc::new(dialer), Handle::current());
        Self {
            dialer,
            is_key_in_tpm,
            runtime,
            memory: Arc::default(),
            hooks,
            open: Mutex::default(),
            dial_timeout: Mutex::new(FIRST_DIAL_TIMEOUT),
        }
    }

    /// The CA that the gateway has last named, in PEM.
    pub fn authority(&self) -> Option<String> {
        self.memory.lock().authority.clone()
    }

    /// The Host as it is now, and the gateway's time. A report that says nothing new is not sent.
    ///
    /// `None` if the gateway gives this agent no link. A plain request then finds out why, or serves instead.
    pub async fn report(&self, report: &Report) -> Result<Option<(Host, Timestamp)>> {
        let interval = report.agent.as_ref().and_then(|agent| agent.interval_seconds).unwrap_or_default();
        self.memory.lock().turn_due =
            Instant::now().checked_add(Duration::from_secs(interval.into()) + LONGEST_ROUND);
        let Some(reports) = self.open().await? else { return Ok(None) };
        if self.memory.lock().stored.as_ref() != Some(&report.substance()) {
            let (answer, answered) = oneshot::channel();
            let exchange = async {
                reports.send((report.clone(), answer)).await.ok()?;
                answered.await.ok()
            };
            let answer = call(async { exchange.await.context("the link to the gateway was lost") }).await;
            // An answer that comes late must not be taken for that of the next report.
            answer.inspect_err(|_| *self.open.lock() = None)?.map_err(kube::Error::Api)?;
        }
        self.memory.lock().host_and_time().context("the gateway has sent no Host").map(Some)
    }

    /// Dials, unless the link is open.
    pub async fn open(&self) -> Result<Option<mpsc::Sender<session::Request>>> {
        if let Some(open) = self.open.lock().as_ref().filter(|open| !open.reports.is_closed()) {
            return Ok(Some(open.reports.clone()));
        }
        let (dialer, is_key_in_tpm) = (self.dialer.clone(), self.is_key_in_tpm);
        let (memory, hooks) = (self.memory.clone(), self.hooks.clone());
        let dial = async move {
            let stream = dialer.connect().await?;
            keep_the_queue_short(Dialer::socket_of(&stream));
            let handshake = async move { dialer.start_tls(stream, PROTOCOL).await };
            let stream = if is_key_in_tpm { background::run(handshake).await?? } else { handshake.await? };
            let session = match Session::accept(stream, memory, hooks).await {
                Ok(session) => session,
                // This replica cannot serve now, and the next try may reach another.
                Err(refusal) if refusal.is::<kube::Error>() => return Err(refusal),
                Err(_) => return Ok(None),
            };
            let (reports, requests) = mpsc::channel(1);
            anyhow::Ok(Some(Open {
                reports,
                _task: AbortOnDropHandle::new(tokio::spawn(session.run(requests))),
            }))
        };
        let limit = if is_key_in_tpm { LONGEST_DIAL_TIMEOUT } else { *self.dial_timeout.lock() };
        let dialled = timeout(limit, AbortOnDropHandle::new(self.runtime.spawn(dial))).await;
        if dialled.is_err() {
            *self.dial_timeout.lock() = LONGEST_DIAL_TIMEOUT.min(limit * 2);
        }
        let open = dialled.ok().context("no answer from the gateway: timed out")???;
        *self.dial_timeout.lock() = FIRST_DIAL_TIMEOUT;
        let reports = open.as_ref().map(|open| open.reports.clone());
        *self.open.lock() = open;
        Ok(reports)
    }
}
