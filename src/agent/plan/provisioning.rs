//! Applies each plan once.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};

use super::offer::Offer;
use crate::{
    BoxError, BoxFuture,
    agent::{
        facts,
        machine::{Machine, pace},
        settings::Agent,
        state::folder::Folder,
    },
    api::{
        Plan, PlanDetails,
        host::{Host, Report},
        text::printable,
    },
    k8s::{backoff::Backoff, error::explain},
};

/// Turns a machine into what its plan says.
///
/// ```
/// use hostgate::{BoxError, BoxFuture, agent::Provisioner, api::Plan};
///
/// struct WriteRole;
///
/// impl Provisioner for WriteRole {
///     fn apply<'a>(&'a self, plan: &'a Plan) -> BoxFuture<'a, Result<(), BoxError>> {
///         Box::pin(async move { Ok(std::fs::write("/etc/node-role", plan.role.to_string())?) })
///     }
/// }
/// ```
pub trait Provisioner: Send + Sync + 'static {
    /// Called when the plan's hash differs from the last that was applied, and never twice at once.
    ///
    /// After an error, or if the agent stops midway, it is called again, so it must be safe to repeat.
    /// The error's text is reported on the Host. [`Plan::details`] has the Cluster's endpoint, its secret and more.
    fn apply<'a>(&'a self, plan: &'a Plan) -> BoxFuture<'a, Result<(), BoxError>>;
}

const NO_SECRET: &str = "the Cluster's secret has not come; the Cluster must exist, be the one that this plan was made \
                         for, and have its endpoint";

enum Failure {
    Provisioner(String),
    /// The state folder cannot be written. It logs that itself, and every report carries it.
    Disk(String),
}

pub struct Provisioning<'a> {
    agent: &'a Agent,
    folder: &'a Folder,
    machine: &'a Machine<'a>,
    offer: watch::Sender<Option<Offer>>,
    /// Since when the provisioner has been waiting for the Cluster's secret.
    waiting_since: Mutex<Option<Instant>>,
    /// The hash of the plan that last failed, and why.
    failure: Mutex<Option<(String, String)>>,
    /// There is an outcome to report, or a secret to ask for.
    pub finished: Notify,
}

impl<'a> Provisioning<'a> {
    pub fn new(agent: &'a Agent, folder: &'a Folder, machine: &'a Machine<'a>) -> Self {
        Self {
            agent,
            folder,
            machine,
            offer: watch::Sender::default(),
            waiting_since: Mutex::default(),
            failure: Mutex::default(),
            finished: Notify::new(),
        }
    }

    /// Takes the plan that the answer to a report holds.
    pub fn offer(&self, host: &Host) {
        let offer = Offer::of(host, self.machine.key()).filter(|_| self.machine.admits_plans());
        let adopts = self.machine.admits_adoption(self.agent.adopt);
        self.folder.record_eventually(|journal| {
            journal.applied.adopts |= adopts;
            offer.as_ref().inspect(|offer| journal.applied.learn_plan(&offer.plan));
        });
        let is_new = self.offer.send_if_modified(|known| std::mem::replace(known, offer.clone()) != offer);
        if is_new && self.lacks_provisioner() && self.unapplied().is_some() {
            tracing::warn!(
                "the Host has a plan, and the agent has no provisioner; start it with --provisioner or --run-bootstrap"
            );
        }
        // The failure that was just reported may be that of a plan that is withdrawn.
        if is_new && self.failure.lock().is_some() {
            self.finished.notify_one();
        }
        let mut waiting_since = self.waiting_since.lock();
        if !self.is_waiting() {
            *waiting_since = None;
        } else if waiting_since.is_none() {
            tracing::info!(
                "the provisioner is waiting for the Cluster's secret, which comes once that has its endpoint"
            );
            *waiting_since = Some(Instant::now());
            self.finished.notify_one();
        }
    }

    fn unapplied(&self) -> Option<Offer> {
        let offer = self.offer.borrow().clone();
        offer.filter(|offer| Some(&offer.plan.hash) != self.folder.journal().applied.hash.as_ref())
    }

    /// The plan to apply now.
    fn due(&self) -> Option<Offer> {
        self.unapplied().filter(|_| !self.lacks_provisioner() && !self.is_waiting())
    }

    /// Whether the next plan is only to be recorded.
    fn adopts(&self) -> bool {
        let applied = self.folder.journal().applied;
        applied.hash.is_none() && (applied.adopts || (self.agent.adopt && self.machine.admits_adoption(true)))
    }

    /// What is to run for the next plan.
    fn provisioner(&self) -> Option<&dyn Provisioner> {
        self.agent.provisioner.as_deref().filter(|_| !self.adopts())
    }

    pub fn lacks_provisioner(&self) -> bool {
        self.agent.provisioner.is_none() && !self.adopts()
    }

    /// hostgate keeps the sealed secret in the Host for as long as this is reported.
    pub fn needs_secret(&self) -> bool {
        self.provisioner().is_some() && self.unapplied().is_some_and(|offer| offer.has_secret)
    }

    fn is_waiting(&self) -> bool {
        self.provisioner().is_some() && self.unapplied().is_some_and(|offer| offer.is_incomplete())
    }

    /// The longest that the next report may wait.
    pub fn pace(&self) -> Duration {
        let is_eager = self.waiting_since.lock().is_some_and(|since| since.elapsed() < pace::EAGER_FOR);
        if is_eager { pace::QUICK_INTERVAL } else { Duration::MAX }
    }

    /// A secret is sealed to a new process only after its first report, so reports must go on meanwhile.
    pub async fn await_secret(&self) -> Result<(), String> {
        let mut offers = self.offer.subscribe();
        let arrival = async { while self.is_waiting() && offers.changed().await.is_ok() {} };
        timeout(pace::EAGER_FOR, arrival).await.map_err(|_| NO_SECRET.into())
    }

    /// A plan counts as applied only once the disk says so, since a restart would otherwise apply it again.
    pub fn report(&self) -> Report {
        let disk_error = self.folder.catch_up().err().map(|why| printable(&why, 1000));
        let failure = self
            .failure
            .lock()
            .clone()
            .filter(|(hash, _)| self.unapplied().is_some_and(|offer| offer.plan.hash == *hash));
        let is_overdue = self.waiting_since.lock().is_some_and(|since| since.elapsed() >= pace::EAGER_FOR);
        let saved = self.folder.saved_journal().unwrap_or_else(|| self.folder.journal()).applied;
        Report {
            plan: saved.whole().cloned(),
            applied_plan: saved.hash,
            plan_error: disk_error.or(failure.map(|(_, why)| why)).or(is_overdue.then(|| NO_SECRET.into())),
            ..facts::report()
        }
    }

    /// `None` if there is nothing to apply.
    pub async fn apply(&self) -> Option<Result<(), String>> {
        let outcome = self.apply_plan(self.due()?).await;
        Some(outcome.map_err(|(Failure::Provisioner(why) | Failure::Disk(why))| why))
    }

    async fn apply_plan(&self, offer: Offer) -> Result<(), Failure> {
        let _turn = self.machine.turn().await;
        // It may have waited for a cleaning.
        if self.due().as_ref() != Some(&offer) {
            return Ok(());
        }
        // A run whose outcome cannot be recorded would be repeated by every restart.
        self.folder.check_writable().map_err(Failure::Disk)?;
        let plan = &offer.plan;
        let is_adopted = self.adopts();
        if let Some(provisioner) = self.provisioner() {
            if let Some(why) = &offer.obstacle {
                return Err(self.fail(&offer, &anyhow::anyhow!("cannot get the Cluster's secret: {why}")));
            }
            // A plan that fails halfway needs cleaning too.
            let noted = self.folder.record(|journal| journal.attempted_plan = Some(plan.hash.clone()));
            noted.map_err(|error| Failure::Disk(error.to_string()))?;
            let details = PlanDetails {
                previous: self.folder.journal().applied.whole().cloned(),
                ..offer.details.clone()
            };
            tracing::info!(role = %plan.role, version = plan.version, hash = plan.hash, "provisioning");
            provisioner
                .apply(&plan.clone().with_details(details))
                .await
                .map_err(|error| self.fail(&offer, &anyhow::Error::from_boxed(error)))?;
        }
        *self.failure.lock() = None;
        tracing::info!(hash = plan.hash, adopted = is_adopted, "the plan is applied");
        self.folder.record_eventually(|journal| journal.applied.set(plan));
        self.folder.catch_up().map_err(Failure::Disk)
    }

    fn fail(&self, offer: &Offer, error: &anyhow::Error) -> Failure {
        let why = explain(error);
        let why =
            printable(&offer.details.secret.as_ref().map(|secret| secret.blank(&why)).unwrap_or(why), 1000);
        *self.failure.lock() = Some((offer.plan.hash.clone(), why.clone()));
        Failure::Provisioner(why)
    }

    pub async fn run(&self) {
        let mut offers = self.offer.subscribe();
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_mins(5));
        loop {
            let mut retry_in = Duration::MAX;
            if let Some(offer) = self.due() {
                match self.apply_plan(offer).await {
                    Ok(()) => {}
                    Err(Failure::Disk(_)) => retry_in = self.agent.interval,
                    Err(Failure::Provisioner(why)) => {
                        tracing::warn!("the provisioner failed, and will be run again: {why}");
                        retry_in = backoff.next();
                    }
                }
                self.finished.notify_one();
            }
            if timeout(retry_in, offers.changed()).await.is_ok() {
                backoff.reset();
            }
        }
    }
}
