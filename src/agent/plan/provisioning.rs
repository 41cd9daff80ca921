//! Applies each plan once.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use crate::{
    BoxError, BoxFuture,
    agent::{
        Agent, facts,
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

pub struct Provisioning<'a> {
    agent: &'a Agent,
    folder: &'a Folder,
    plan: watch::Sender<Option<Plan>>,
    /// The hash of the plan that last failed, and why.
    failure: Mutex<Option<(String, String)>>,
    /// There is an outcome to report.
    pub finished: Notify,
}

impl<'a> Provisioning<'a> {
    pub fn new(agent: &'a Agent, folder: &'a Folder) -> Self {
        Self {
            agent,
            folder,
            plan: watch::Sender::default(),
            failure: Mutex::default(),
            finished: Notify::new(),
        }
    }

    /// Takes the plan that the answer to a report holds.
    pub fn offer(&self, plan: Option<&Plan>) -> anyhow::Result<()> {
        self.folder.update(|state| state.adopts |= self.agent.adopt)?;
        self.plan.send_if_modified(|known| std::mem::replace(known, plan.cloned()).as_ref() != plan);
        Ok(())
    }

    fn unapplied(&self) -> Option<Plan> {
        self.plan
            .borrow()
            .clone()
            .filter(|plan| Some(&plan.hash) != self.folder.state().applied_plan.as_ref())
    }

    pub fn report(&self) -> Report {
        let failure = self
            .failure
            .lock()
            .clone()
            .filter(|(hash, _)| self.unapplied().is_some_and(|plan| plan.hash == *hash));
        Report {
            applied_plan: self.folder.state().applied_plan,
            plan_error: failure.map(|(_, why)| why),
            ..facts::report()
        }
    }

    /// `None` if there is nothing to apply.
    pub async fn apply(&self) -> Option<Result<(), String>> {
        let plan = self.unapplied()?;
        let State { adopts, applied_plan, .. } = self.folder.state();
        let is_adopted = adopts && applied_plan.is_none();
        if let Some(provisioner) = self.agent.provisioner.as_ref().filter(|_| !is_adopted) {
            tracing::info!(role = %plan.role, version = plan.version, hash = plan.hash, "provisioning");
            if let Err(error) = provisioner.apply(&plan).await {
                let why = printable(&explain(&anyhow::Error::from_boxed(error)), 1000);
                *self.failure.lock() = Some((plan.hash, why.clone()));
                return Some(Err(why));
            }
        }
        // A full disk is no reason to provision again.
        while let Err(error) = self.folder.update(|state| state.applied_plan = Some(plan.hash.clone())) {
            tracing::warn!("cannot record the applied plan: {}", explain(&error));
            sleep(Duration::from_secs(5)).await;
        }
        *self.failure.lock() = None;
        tracing::info!(hash = plan.hash, adopted = is_adopted, "the plan is applied");
        Some(Ok(()))
    }

    pub async fn run(&self) {
        let mut plans = self.plan.subscribe();
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_mins(5));
        loop {
            let outcome = self.apply().await;
            outcome.as_ref().inspect(|_| self.finished.notify_one());
            let retry_in = match outcome {
                Some(Err(why)) => {
                    tracing::warn!("the provisioner failed, and will be run again: {why}");
                    backoff.next()
                }
                _ => Duration::MAX,
            };
            if timeout(retry_in, plans.changed()).await.is_ok() {
                backoff.reset();
            }
        }
    }
}
