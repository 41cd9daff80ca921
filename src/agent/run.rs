//! The agent's two ways to run: for ever, or once.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::{
    credential::{Driver, LinkHooks},
    error::{AgentError, Kind, fatal},
    job::runner,
    kubeconfig_reporter::KubeconfigReporter,
    machine::Machine,
    node::system::System,
    plan::Provisioning,
    settings::{Access, Agent},
    state::folder::Folder,
    status_file::Recorder,
    update::{Updater, trial},
};
use crate::{
    api::{host::Report, machine::AgentReport},
    k8s::backoff::Backoff,
};

/// Whatever its interval, a linked host must be back within a minute, also if a busy replica turns it away.
const LONGEST_REDIAL_DELAY: Duration = Duration::from_secs(5);

/// Why the agent gave up, in plain words.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Agent {
    /// Runs through outages and denials. It returns only when a person is needed: its certificate was withdrawn,
    /// or its settings cannot work.
    pub async fn run(&self) -> Result<(), Error> {
        for_ever(self).await.map_err(|failure| Error(failure.message))
    }

    /// Joins if need be, reports, carries out a plan, Machine or order that is already there, and returns. A denial
    /// is an error.
    pub async fn run_once(&self) -> Result<(), Error> {
        once(self).await.map_err(|failure| Error(failure.message))
    }
}

/// How reports reach the API server: with the host's own certificate, or with a client that it was given.
enum Route<'a> {
    Certified(Box<Driver<'a>>),
    Kubeconfig(KubeconfigReporter<'a>),
}

struct Reporter<'a> {
    route: Route<'a>,
    status: Recorder<'a>,
    /// `None` if it runs only once.
    interval: Option<Duration>,
    /// The last report went over a link, which announces each change to the Host.
    is_linked: bool,
    hooks: LinkHooks,
    updater: &'a Updater<'a>,
}

impl<'a> Reporter<'a> {
    fn new(
        agent: &'a Agent,
        folder: &'a Folder,
        updater: &'a Updater<'a>,
        interval: Option<Duration>,
    ) -> Result<Self, AgentError> {
        let hooks = LinkHooks::default();
        let route = match &agent.access {
            Access::Token { bootstrap_kubeconfig } => Route::Certified(
                Driver::new(
                    agent,
                    folder,
                    bootstrap_kubeconfig.as_deref(),
                    interval.is_none(),
                    hooks.clone(),
                )?
                .into(),
            ),
            Access::Client { .. } if agent.tpm.is_some() => {
                return Err(Kind::Fatal.because("a TPM does not go with a given client"));
            }
            Access::Client { client, cluster } => {
                Route::Kubeconfig(KubeconfigReporter::new(agent, client, cluster.as_deref()))
            }
        };
        Ok(Self {
            route,
            status: Recorder::start(&agent.state_dir, folder, agent.interval),
            interval,
            is_linked: false,
            hooks,
            updater,
        })
    }

    fn handover_id(&self) -> Option<String> {
        let Route::Certified(driver) = &self.route else { return None };
        Some(driver.handover()?.id.clone())
    }

    fn client(&self) -> Option<kube::Client> {
        let Route::Certified(driver) = &self.route else { return None };
        driver.client()
    }

    /// Tries until a report is accepted, or until `patience` for a kind of failure runs out.
    async fn report(
        &mut self,
        provisioning: &Provisioning<'_>,
        machine: &Machine<'_>,
        longest_delay: Duration,
        patience: fn(Kind) -> Duration,
    ) -> Result<(), AgentError> {
        let mut outage = Backoff::new(Duration::from_millis(250).min(longest_delay), longest_delay);
        // Each try after a denial leaves a CSR behind.
        let mut refusal = Backoff::new(Duration::from_secs(2), Duration::from_mins(3));
        let (mut since, mut last) = (Instant::now(), None::<AgentError>);
        loop {
            let report = provisioning.report();
            let agent = AgentReport {
                interval_seconds: self.interval.and_then(|interval| interval.as_secs().try_into().ok()),
                no_provisioner: provisioning.lacks_provisioner(),
                needs_secret: provisioning.needs_secret(),
                handover: self.handover_id(),
                binary: self.updater.report(),
                ..machine.report()
            };
            let report = Report { agent: Some(agent), ..report };
            let outcome = match &mut self.route {
                Route::Certified(reporter) => reporter.report(&report).await,
                Route::Kubeconfig(reporter) => reporter.report(&report).await,
            };
            let failure = match outcome {
                Ok(host) if self.updater.is_tried_in_vain(&host) => {
                    return Err(Kind::Fatal.because("the order to update has been withdrawn"));
                }
                Ok(host) => {
                    self.status.accepted(&host);
                    self.is_linked = host.is_linked();
                    machine.offer(&host);
                    self.hooks.door.set(machine.opening());
                    provisioning.offer(&host);
                    self.updater.offer(&host, self.client());
                    last.take().inspect(|_| tracing::info!("reporting again"));
                    // Someone is waiting for the confirmation.
                    if let Route::Certified(driver) = &mut self.route
                        && driver.take_handover(&host, machine.key()).await
                    {
                        continue;
                    }
                    return Ok(());
                }
                Err(failure) => failure,
            };
            self.status.failed(&failure.message);
            if failure.kind != Kind::Waiting {
                self.updater.note_a_failed_report();
            }
            if last.as_ref().is_some_and(|last| last.kind != failure.kind) {
                since = Instant::now();
            }
            if since.elapsed() >= patience(failure.kind) {
                return Err(failure);
            }
            if last.as_ref().is_none_or(|last| last.message != failure.message) {
                tracing::warn!("{}; still trying", failure.message);
            }
            sleep(if failure.kind == Kind::Refused { refusal.next() } else { outage.next() }).await;
            last = Some(failure);
        }
    }

    /// Reports after each interval, and at once when there is news. A link sends only a report that has changed.
    ///
    /// It returns what the agent cannot go on after.
    async fn keep_reporting(
        &mut self,
        agent: &Agent,
        provisioning: &Provisioning<'_>,
        machine: &Machine<'_>,
    ) -> AgentError {
        // A plan usually follows the first report within moments, and only the next report fetches it.
        let mut delay = agent.interval.min(Duration::from_secs(1));
        loop {
            let patience = |kind| if kind == Kind::Fatal { Duration::ZERO } else { Duration::MAX };
            let longest_delay =
                (agent.interval / 2).min(if self.is_linked { LONGEST_REDIAL_DELAY } else { Duration::MAX });
            if let Err(failure) = self.report(provisioning, machine, longest_delay, patience).await {
                return failure;
            }
            if !self.is_linked {
                delay = delay.min(machine.pace()).min(provisioning.pace());
            }
            tokio::select! {
                () = self.hooks.news.notified() => {}
                () = sleep(delay.mul_f64(1.0 - fastrand::f64() / 10.0)) => {}
                () = provisioning.finished.notified() => {}
                () = machine.news.notified() => {}
                () = self.updater.news.notified() => {}
            }
            delay = agent.interval;
        }
    }
}

async fn open_machine<'a>(agent: &Agent, folder: &'a Folder) -> Result<Machine<'a>, AgentError> {
    let has_a_given_client = matches!(agent.access, Access::Client { .. });
    if agent.machine.run_bootstrap && (agent.provisioner.is_some() || agent.adopt || has_a_given_client) {
        return Err(Kind::Fatal.because("run_bootstrap does not go with a provisioner, adopt or a client"));
    }
    let runs_jobs = agent.machine.run_bootstrap || agent.provisioner.is_some();
    if let Some(program) = agent.own_program.as_ref().filter(|_| runs_jobs) {
        // A disk that cannot be written is reported, and jobs may still find the program on their PATH.
        let _ = runner::offer_own_program(&agent.state_dir, program);
    }
    let machine =
        Machine::open(agent.machine.clone(), System::default(), &agent.state_dir, folder).map_err(fatal)?;
    // So that the first report has the findings.
    let _ = timeout(Duration::from_secs(1), machine.survey()).await;
    Ok(machine)
}

async fn for_ever(agent: &Agent) -> Result<(), AgentError> {
    let folder = Folder::open(&agent.state_dir).map_err(fatal)?;
    let updater = Updater::new(agent.updates.as_ref(), &agent.state_dir, &folder).await;
    let (mut reporter, machine) =
        (Reporter::new(agent, &folder, &updater, Some(agent.interval))?, open_machine(agent, &folder).await?);
    let provisioning = Provisioning::new(agent, &folder, &machine);
    // Its state may yet be put back, so it must start no job.
    if trial::is_on_trial() {
        return Err(reporter.keep_reporting(agent, &provisioning, &machine).await);
    }
    let reporting = async {
        let failure = reporter.keep_reporting(agent, &provisioning, &machine).await;
        machine.finish_upkeep().await;
        failure
    };
    tokio::select! {
        failure = reporting => Err(failure),
        () = provisioning.run() => Ok(()),
        () = machine.run() => Ok(()),
        () = updater.run(|| machine.allows_a_restart()) => Ok(()),
    }
}

async fn once(agent: &Agent) -> Result<(), AgentError> {
    let folder = Folder::open(&agent.state_dir).map_err(fatal)?;
    let updater = Updater::new(agent.updates.as_ref(), &agent.state_dir, &folder).await;
    let (mut reporter, machine) =
        (Reporter::new(agent, &folder, &updater, None)?, open_machine(agent, &folder).await?);
    let provisioning = Provisioning::new(agent, &folder, &machine);
    reporter.report(&provisioning, &machine, Duration::from_secs(1), Kind::patience).await?;
    let outcome = if machine.has_work() {
        tokio::select! {
            biased;
            outcome = machine.run_once() => outcome,
            failure = reporter.keep_reporting(agent, &provisioning, &machine) => return Err(failure),
        }
    } else {
        tokio::select! {
            biased;
            arrived = provisioning.await_secret() => arrived.map_err(|why| Kind::Refused.because(why))?,
            failure = reporter.keep_reporting(agent, &provisioning, &machine) => return Err(failure),
        }
        provisioning.apply().await
    };
    let Some(outcome) = outcome else { return Ok(()) };
    reporter.report(&provisioning, &machine, Duration::from_secs(1), Kind::patience).await?;
    outcome.map_err(|why| Kind::Refused.because(why))
}
