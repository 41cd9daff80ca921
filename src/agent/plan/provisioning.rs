//! Applies each plan once.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::timeout,
};

use crate::{
    BoxError, BoxFuture,
    agent::{
        Agent, facts,
        machine::Machine,
        state::{Folder, State},
    },
    api::{Plan, host::Report, text::printable},
    backoff::Backoff,
    k8s::error::explain,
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
    /// The error's text is reported on the Host.
    fn apply<'a>(&'a self, plan: &'a Plan) -> BoxFuture<'a, Result<(), BoxError>>;
}

enum Failure {
    Provisioner(String),
    /// The state folder cannot be written. It logs that itself, and every report carries it.
    Disk(String),
}

pub struct Provisioning<'a> {
    agent: &'a Agent,
    folder: &'a Folder,
    machine: &'a Machine<'a>,
    plan: watch::Sender<Option<Plan>>,
    /// The hash of the plan that last failed, and why.
    failure: Mutex<Option<(String, String)>>,
    /// There is an outcome to report.
    pub finished: Notify,
}

impl<'a> Provisioning<'a> {
    pub fn new(agent: &'a Agent, folder: &'a Folder, machine: &'a Machine<'a>) -> Self {
        Self {
            agent,
            folder,
            machine,
            plan: watch::Sender::default(),
            failure: Mutex::default(),
            finished: Notify::new(),
        }
    }

    /// Takes the plan that the answer to a report holds.
    pub fn offer(&self, plan: Option<&Plan>) {
        let adopts = self.machine.admits_adoption(self.agent.adopt);
        self.folder.update_eventually(|state| {
            state.adopts |= adopts;
            plan.inspect(|plan| state.learn_plan(plan));
        });
        self.plan.send_if_modified(|known| std::mem::replace(known, plan.cloned()).as_ref() != plan);
    }

    fn unapplied(&self) -> Option<Plan> {
        self.plan
            .borrow()
            .clone()
            .filter(|plan| Some(&plan.hash) != self.folder.state().applied_plan.as_ref())
    }

    /// A plan counts as applied only once the disk says so, since a restart would otherwise apply it again.
    pub fn report(&self) -> Report {
        let disk_error = self.folder.catch_up().err().map(|why| printable(&why, 1000));
        let failure = self
            .failure
            .lock()
            .clone()
            .filter(|(hash, _)| self.unapplied().is_some_and(|plan| plan.hash == *hash));
        let saved = self.folder.saved_state();
        Report {
            plan: saved.whole_plan().cloned(),
            applied_plan: saved.applied_plan,
            plan_error: disk_error.or(failure.map(|(_, why)| why)),
            ..facts::report()
        }
    }

    /// `None` if there is nothing to apply.
    pub async fn apply(&self) -> Option<Result<(), String>> {
        let outcome = self.apply_plan(self.unapplied()?).await;
        Some(outcome.map_err(|(Failure::Provisioner(why) | Failure::Disk(why))| why))
    }

    async fn apply_plan(&self, plan: Plan) -> Result<(), Failure> {
        let _turn = self.machine.turn().await;
        // It may have waited for a cleaning.
        if self.unapplied().as_ref() != Some(&plan) {
            return Ok(());
        }
        // A run whose outcome cannot be recorded would be repeated by every restart.
        self.folder.check_writable().map_err(Failure::Disk)?;
        let State { adopts, applied_plan, .. } = self.folder.state();
        let is_first = applied_plan.is_none();
        let is_adopted = adopts && is_first;
        if let Some(provisioner) = self.agent.provisioner.as_ref().filter(|_| !is_adopted) {
            self.machine.note_attempt(&plan.hash).map_err(|error| self.fail(&plan, &error))?;
            tracing::info!(role = %plan.role, version = plan.version, hash = plan.hash, "provisioning");
            provisioner
                .apply(&plan)
                .await
                .map_err(|error| self.fail(&plan, &anyhow::Error::from_boxed(error)))?;
        } else if is_first && !is_adopted {
            self.machine.note_idle_plan();
        }
        *self.failure.lock() = None;
        tracing::info!(hash = plan.hash, adopted = is_adopted, "the plan is applied");
        self.folder.update_eventually(|state| state.set_applied(&plan));
        self.folder.catch_up().map_err(Failure::Disk)
    }

    fn fail(&self, plan: &Plan, error: &anyhow::Error) -> Failure {
        let why = printable(&explain(error), 1000);
        *self.failure.lock() = Some((plan.hash.clone(), why.clone()));
        Failure::Provisioner(why)
    }

    pub async fn run(&self) {
        let mut plans = self.plan.subscribe();
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_mins(5));
        loop {
            let mut retry_in = Duration::MAX;
            if let Some(plan) = self.unapplied() {
                match self.apply_plan(plan).await {
                    Ok(()) => {}
                    Err(Failure::Disk(_)) => retry_in = self.agent.interval,
                    Err(Failure::Provisioner(why)) => {
                        tracing::warn!("the provisioner failed, and will be run again: {why}");
                        retry_in = backoff.next();
                    }
                }
                self.finished.notify_one();
            }
            if timeout(retry_in, plans.changed()).await.is_ok() {
                backoff.reset();
            }
        }
    }
}
