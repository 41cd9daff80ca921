//! One round of upkeep: the certificates, and then the next step of an upgrade.

use std::time::Duration;

use anyhow::Result;

use super::{
    context::{Context, Passing},
    drain, programs, rejoin, renewal, turn,
    upgrade::{Outcome, Steps},
};
use crate::{
    agent::{
        job::upkeep::{Upgrade, Upkeep},
        machine::site_api,
        node::kubeadm::certificates,
    },
    api::{
        text::printable,
        upkeep::{UpgradeProgress, UpgradeStep},
    },
    k8s::error::{explain, for_a_report},
};

const PATIENCE: Duration = Duration::from_secs(45);
const RESTORED: &str = "etcd's data is put back as it was before the upgrade; ";

/// How a round has ended.
#[derive(PartialEq)]
pub enum Round {
    /// The next step is due at once.
    Advanced,
    Failed,
    /// Another try may download all again, on a metered line.
    FailedToPrepare,
    Rested,
}

/// `failed_for` is how long the rounds before it have been failing.
pub async fn round(context: &Context<'_>, failed_for: Duration) -> Round {
    let upgrade = context.upkeep().upgrade.filter(|upgrade| !upgrade.progress.step.is_final());
    // Certificates come first, also in the middle of an upgrade: without them, no step could succeed.
    let is_certified = keep_certified(context, failed_for).await;
    let Some(upgrade) = upgrade else {
        if let Err(error) = look_at_the_site(context).await {
            tracing::debug!("cannot look at the site: {}", explain(&error));
        }
        return if is_certified { Round::Rested } else { Round::Failed };
    };
    let outcome = Steps::take(context, &upgrade).await;
    match outcome.and_then(|outcome| context.record(|upkeep| advance(upkeep, &upgrade, outcome))) {
        Ok(()) => Round::Advanced,
        Err(error) => {
            let why = Some(for_a_report(&error));
            if why != upgrade.progress.error {
                tracing::warn!(step = ?upgrade.progress.step, "the upgrade cannot go on yet: {}", explain(&error));
            }
            if is_worth_a_report(&upgrade.progress, &error, failed_for) {
                context.note(|upkeep| _ = current(upkeep, &upgrade).map(|it| it.progress.error = why));
            }
            if upgrade.progress.step == UpgradeStep::Preparing {
                Round::FailedToPrepare
            } else {
                Round::Failed
            }
        }
    }
}

/// A report makes the Cluster stuck, and a site's API fails now and then while it is upgraded.
fn is_worth_a_report(progress: &UpgradeProgress, error: &anyhow::Error, failed_for: Duration) -> bool {
    let may_pass = error.is::<Passing>() || error.is::<kube::Error>();
    !may_pass || progress.error.is_some() || failed_for >= PATIENCE
}

/// `None` if it was called off or replaced while its step ran.
fn current<'a>(upkeep: &'a mut Upkeep, taken: &Upgrade) -> Option<&'a mut Upgrade> {
    let is_same = |it: &&mut Upgrade| {
        it.progress.step == taken.progress.step && it.progress.version == taken.progress.version
    };
    upkeep.upgrade.as_mut().filter(is_same)
}

fn advance(upkeep: &mut Upkeep, taken: &Upgrade, outcome: Outcome) {
    let Some(upgrade) = current(upkeep, taken) else { return };
    let progress = &mut upgrade.progress;
    progress.error = None;
    progress.step = match outcome {
        Outcome::Next(step @ UpgradeStep::Draining) => {
            upgrade.control_plane.iter_mut().for_each(|it| it.has_served = true);
            step
        }
        Outcome::Next(step @ UpgradeStep::RestoringEtcd) => {
            progress.cause =
                progress.cause.take().map(|cause| printable(&format!("{RESTORED}{cause}"), 1000));
            step
        }
        Outcome::Next(step) => step,
        Outcome::Prepared(control_plane) => {
            upgrade.control_plane = control_plane;
            UpgradeStep::Snapshot
        }
        Outcome::GoBack(cause) => {
            progress.cause = Some(for_a_report(&cause));
            UpgradeStep::RollingBack
        }
    };
    tracing::info!(version = progress.version, step = ?progress.step, cause = progress.cause, "upgrading in place");
}

async fn keep_certified(context: &Context<'_>, failed_for: Duration) -> bool {
    let is_control_plane = context.is_control_plane();
    let kubelet = rejoin::mend_own_kubelet(context.system, is_control_plane).await;
    let renewed = if is_control_plane { renewal::renew_if_due(context).await } else { Ok(()) };
    if is_control_plane {
        // A restart may wait for its turn. Until it is done, the control plane has the old certificates.
        let is_waiting = || !renewal::is_due(context) && failed_for <= turn::DURATION;
        let error = renewed.as_ref().err().filter(|_| !is_waiting()).map(for_a_report);
        let summary = renewal::summary(&certificates::lives(context.system), error);
        context.note(|upkeep| upkeep.certificates = summary);
    }
    kubelet.and(renewed).inspect_err(|error| tracing::warn!("{}; still trying", explain(error))).is_ok()
}

async fn look_at_the_site(context: &Context<'_>) -> Result<()> {
    if context.upkeep().upgrade.is_some_and(|upgrade| upgrade.progress.step == UpgradeStep::Cancelled) {
        context.blocking(|system| programs::tidy(system, true)).await?;
    }
    let (api, node) = site_api::own_node(context.system).await?;
    context.note(|upkeep| upkeep.takes_pods = drain::takes_pods(&node));
    if context.is_control_plane() {
        // The last holder may have lost its power before it could give this back.
        turn::give_back(context.system).await?;
        rejoin::serve_workers(context.system).await
    } else {
        rejoin::deposit(context.system, &api, &node).await
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn an_error_that_may_pass_is_reported_only_once_it_has_lasted() {
        let step = UpgradeStep::Preparing;
        let after = |error| UpgradeProgress { id: "1".into(), version: "a".into(), step, error, cause: None };
        for (error, at_once) in [
            (anyhow!("the disk is too full"), true),
            (anyhow!(Passing("etcd is not ready".into())), false),
            (anyhow!(kube::Error::Service("refused".into())).context("cannot read the Lease"), false),
        ] {
            assert_eq!(is_worth_a_report(&after(None), &error, Duration::ZERO), at_once, "{error}");
            assert!(is_worth_a_report(&after(None), &error, PATIENCE));
            assert!(is_worth_a_report(&after(Some("an older one".into())), &error, Duration::ZERO));
        }
    }
}
