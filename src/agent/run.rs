//! The agent's two ways to run: for ever, or once.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::{
    Access, Agent,
    credential::enrolled::Enrolled,
    facts::host_name,
    plain::Plain,
    plan::Provisioning,
    state::Folder,
    trouble::{Kind, Trouble, fatal},
};
use crate::{api::subject::ObjectKey, backoff::Backoff};

enum Link<'a> {
    Enrolled(Box<Enrolled<'a>>),
    Plain(Plain<'a>),
}

impl<'a> Link<'a> {
    fn new(agent: &'a Agent, folder: &'a Folder) -> Result<Self, Trouble> {
        Ok(match &agent.access {
            Access::Token { bootstrap_kubeconfig } => {
                Self::Enrolled(Enrolled::new(agent, folder, bootstrap_kubeconfig.as_deref())?.into())
            }
            Access::Client { client, cluster } => {
                let namespace = agent.namespace.as_deref().unwrap_or(client.default_namespace());
                let host = ObjectKey::new(namespace, host_name(agent.name.as_deref())?);
                Self::Plain(Plain { client, host, cluster: cluster.as_deref(), is_registered: false })
            }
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
                Self::Enrolled(link) => link.report(&report).await,
                Self::Plain(link) => link.report(&report).await,
            };
            let trouble = match outcome.and_then(|host| Ok(provisioning.offer(host.plan())?)) {
                Ok(()) => {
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
    let (mut link, provisioning) = (Link::new(agent, &folder)?, Provisioning::new(agent, &folder));
    let reports = async {
        // A plan usually follows the first report within moments, and only the next report fetches it.
        let mut delay = agent.interval.min(Duration::from_secs(1));
        loop {
            let patience = |kind| if kind == Kind::Fatal { Duration::ZERO } else { Duration::MAX };
            link.report(&provisioning, agent.interval / 2, patience).await?;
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
    let (mut link, provisioning) = (Link::new(agent, &folder)?, Provisioning::new(agent, &folder));
    link.report(&provisioning, Duration::from_secs(1), Kind::patience).await?;
    let Some(outcome) = provisioning.apply().await else { return Ok(()) };
    link.report(&provisioning, Duration::from_secs(1), Kind::patience).await?;
    outcome.map_err(|why| Kind::Refused.because(why))
}
