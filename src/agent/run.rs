//! The agent's two ways to run: for ever, or once.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::{
    Access, Agent,
    credential::Driver,
    plain::Plain,
    plan::Provisioning,
    state::Folder,
    trouble::{Kind, Trouble, fatal},
};
use crate::backoff::Backoff;

/// How reports reach the API server: with the host's own certificate, or with a client that it was given.
enum Reporter<'a> {
    Certified(Box<Driver<'a>>),
    Plain(Plain<'a>),
}

impl<'a> Reporter<'a> {
    fn new(agent: &'a Agent, folder: &'a Folder) -> Result<Self, Trouble> {
        Ok(match &agent.access {
            Access::Token { bootstrap_kubeconfig } => {
                Self::Certified(Driver::new(agent, folder, bootstrap_kubeconfig.as_deref())?.into())
            }
            Access::Client { client, cluster } => Self::Plain(Plain::new(agent, client, cluster.as_deref())),
        })
    }

    /// Tries until a report is accepted, or until `patience` for a kind of trouble runs out.
    async fn report(
        &mut self,
        provisioning: &Provisioning<'_>,
        longest_delay: Duration,
        patience: fn(Kind) -> Duration,
    ) -> Result<(), Trouble> {
        let mut outage = Backoff::new(Duration::from_millis(250).min(longest_delay), longest_delay);
        // Each try after a denial leaves a CSR behind.
        let mut refusal = Backoff::new(Duration::from_secs(2), Duration::from_mins(3));
        let (mut since, mut last) = (Instant::now(), None::<Trouble>);
        loop {
            let report = provisioning.report();
            let outcome = match self {
                Self::Certified(reporter) => reporter.report(&report).await,
                Self::Plain(reporter) => reporter.report(&report).await,
            };
            let trouble = match outcome {
                Ok(host) => {
                    provisioning.offer(host.plan());
                    last.inspect(|_| tracing::info!("reporting again"));
                    return Ok(());
                }
                Err(trouble) => trouble,
            };
            if last.as_ref().is_some_and(|last| last.kind != trouble.kind) {
                since = Instant::now();
            }
            if since.elapsed() >= patience(trouble.kind) {
                return Err(trouble);
            }
            if last.as_ref().is_none_or(|last| last.message != trouble.message) {
                tracing::warn!("{}; still trying", trouble.message);
            }
            sleep(if trouble.kind == Kind::Refused { refusal.next() } else { outage.next() }).await;
            last = Some(trouble);
        }
    }
}

pub async fn for_ever(agent: &Agent) -> Result<(), Trouble> {
    let folder = Folder::open(&agent.state_dir).map_err(fatal)?;
    let (mut reporter, provisioning) = (Reporter::new(agent, &folder)?, Provisioning::new(agent, &folder));
    let reports = async {
        // A plan usually follows the first report within moments, and only the next report fetches it.
        let mut delay = agent.interval.min(Duration::from_secs(1));
        loop {
            let patience = |kind| if kind == Kind::Fatal { Duration::ZERO } else { Duration::MAX };
            reporter.report(&provisioning, agent.interval / 2, patience).await?;
            let _ =
                timeout(delay.mul_f64(1.0 - fastrand::f64() / 10.0), provisioning.finished.notified()).await;
            delay = agent.interval;
        }
    };
    tokio::select! {
        outcome = reports => outcome,
        () = provisioning.run() => Ok(()),
    }
}

pub async fn once(agent: &Agent) -> Result<(), Trouble> {
    let folder = Folder::open(&agent.state_dir).map_err(fatal)?;
    let (mut reporter, provisioning) = (Reporter::new(agent, &folder)?, Provisioning::new(agent, &folder));
    reporter.report(&provisioning, Duration::from_secs(1), Kind::patience).await?;
    let Some(outcome) = provisioning.apply().await else { return Ok(()) };
    reporter.report(&provisioning, Duration::from_secs(1), Kind::patience).await?;
    outcome.map_err(|why| Kind::Refused.because(why))
}
