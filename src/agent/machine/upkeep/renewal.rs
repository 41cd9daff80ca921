//! Renews a control-plane box's certificates when a third of their life is left.

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::{context::Context, programs::restart_kubelet, turn};
use crate::{
    agent::{
        job::upkeep::RenewalStep,
        machine::site_api::is_own_server_ready,
        node::kubeadm::{
            ADMIN_KUBECONFIG,
            certificates::{self, Life},
            static_pod::{self, KUBERNETES_PARTS},
        },
    },
    api::upkeep::Certificates,
};

pub fn summary(lives: &[Life], error: Option<String>) -> Option<Certificates> {
    let not_after = lives.iter().map(|life| life.end).min()?;
    Some(Certificates { not_after, overdue_at: lives.iter().map(|life| life.overdue_at()).min()?, error })
}

pub fn is_due(context: &Context<'_>) -> bool {
    certificates::lives(context.system).iter().any(|life| life.renew_at() <= Timestamp::now())
}

/// Also finishes one that was cut short.
pub async fn renew_if_due(context: &Context<'_>) -> Result<()> {
    let step = context.upkeep().renewal;
    if step == Some(RenewalStep::Renewing) || is_due(context) {
        renew(context, step).await?;
    }
    if context.upkeep().renewal.is_some() {
        restart(context).await?;
    }
    Ok(())
}

async fn renew(context: &Context<'_>, before: Option<RenewalStep>) -> Result<()> {
    let (system, backup) = (context.system, context.backup("certificates"));
    let folder = certificates::folder(system);
    ensure!(system.has(format!("{folder}/ca.key")), "the box lacks the CA's key; renew them where that is");
    context.worker.await_upkeep().await?;
    let (saved, was_cut_short) = (backup.clone(), before == Some(RenewalStep::Renewing));
    // A key may be new, and its certificate not.
    let prepare = move |system: &_| {
        if was_cut_short { saved.restore(|_| true) } else { saved.take(&certificates::files(system)) }
    };
    context.blocking(prepare).await?;
    context.record(|upkeep| upkeep.renewal = Some(RenewalStep::Renewing))?;
    tracing::info!("renewing the control plane's certificates");
    // The cluster says how long they are to last. kubeadm would wait minutes for one that does not answer.
    let kubeconfig = if is_own_server_ready(system).await { ADMIN_KUBECONFIG } else { "/dev/null" };
    let renewed = context
        .kubeadm(None, &["certs", "renew", "all", "--cert-dir", &folder, "--kubeconfig", kubeconfig])
        .await;
    if let Err(error) = renewed {
        context.blocking(move |_| backup.restore(|_| true)).await?;
        // Or the next round would put the copies back over what a person has renewed.
        context.record(|upkeep| upkeep.renewal = before.filter(|step| *step == RenewalStep::Restarting))?;
        return Err(error);
    }
    context.sync(certificates::files(system)).await?;
    context.record(|upkeep| upkeep.renewal = Some(RenewalStep::Restarting))?;
    context.blocking(move |_| backup.discard()).await?;
    ensure!(!is_due(context), "kubeadm has not renewed all of them; see `kubeadm certs check-expiration`");
    Ok(())
}

/// etcd reads its certificates anew for each connection, so it goes on.
async fn restart(context: &Context<'_>) -> Result<()> {
    let was_ready = is_own_server_ready(context.system).await;
    // A box that serves nobody needs no turn.
    if was_ready {
        turn::take(context.system).await?;
    }
    tracing::info!("restarting the control plane with its new certificates");
    context
        .blocking(move |system| {
            KUBERNETES_PARTS.iter().try_for_each(|part| static_pod::stop(system, part))?;
            // Or it would wait up to five minutes to start what has been crashing.
            if was_ready { Ok(()) } else { restart_kubelet(system) }
        })
        .await?;
    context.record(|upkeep| upkeep.renewal = None)?;
    context.until("the API server is not ready", || is_own_server_ready(context.system)).await?;
    turn::give_back(context.system).await
}
