//! Passes on what a control-plane box says of its certificates, which it renews by itself.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use crate::{
    api::{
        condition::Condition, infrastructure::CERTIFICATES_ENDING, names::annotation::CERTIFICATES_EXPIRY,
        owner_machine, subject::ObjectKey, text::printable, upkeep::Certificates,
    },
    k8s::{clock, indexed::Indexed},
    server::provider::{context::Provider, status},
};

/// The queue's timers do not reach a year ahead.
const LONGEST_SLEEP: Duration = Duration::from_hours(24);

pub async fn reconcile(provider: &Provider, key: &ObjectKey) -> Result<Option<Duration>> {
    let (Some(machine), Some(owner)) = (provider.machines.get(key), provider.owners.children_of(key).pop())
    else {
        return Ok(None);
    };
    let host = machine.host_key().and_then(|key| provider.caches.hosts.get(&key));
    let host = host.filter(|host| host.run().is_some_and(|run| machine.has_claim(&run.id)));
    let certificates = host.as_ref().and_then(|host| host.node()?.certificates.as_ref());
    let is_paused = status::is_paused(&*machine, provider.caches.clusters.get(&machine.parent()).as_deref());
    let Some(certificates) = certificates.filter(|_| owner_machine::is_control_plane(&owner) && !is_paused)
    else {
        return Ok(None);
    };
    // Cluster API notes the end once, and `rollout.before` would replace the Machine by that.
    let end = format!("{:.0}", certificates.not_after);
    if owner.annotations().get(CERTIFICATES_EXPIRY) != Some(&end) {
        let change = json!({ "metadata": { "annotations": { CERTIFICATES_EXPIRY: end } } });
        status::patch_owner(&provider.client, &provider.owners, &owner, change).await?;
    }
    let now = clock::now();
    let warning = warning(certificates, now);
    status::set_condition(&provider.client, &provider.machines, key, CERTIFICATES_ENDING, warning).await?;
    Ok(Duration::try_from(certificates.overdue_at.duration_since(now))
        .ok()
        .map(|left| left.min(LONGEST_SLEEP)))
}

fn warning(certificates: &Certificates, now: Timestamp) -> Option<Condition> {
    let (reason, why) = match &certificates.error {
        Some(error) => ("RenewalFailed", format!("its box cannot renew them: {}", printable(error, 1000))),
        None if now >= certificates.overdue_at => ("Overdue", "its box has not reported new ones".into()),
        None => return None,
    };
    let message = format!("has certificates that end at {:.0}, and {why}", certificates.not_after);
    Some(Condition::new(CERTIFICATES_ENDING, true, reason, message))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::fixtures::now;

    #[test]
    fn an_end_is_near_once_the_renewal_has_failed_or_is_overdue() {
        let hour = Duration::from_hours(1);
        let reason = |overdue_at, error: Option<&str>| {
            let certificates =
                Certificates { not_after: now() + hour, overdue_at, error: error.map(Into::into) };
            warning(&certificates, now()).map(|it| it.reason)
        };
        assert_eq!(reason(now() + hour, None), None);
        assert_eq!(reason(now(), None).as_deref(), Some("Overdue"));
        assert_eq!(reason(now() + hour, Some("no CA key")).as_deref(), Some("RenewalFailed"));
    }
}
