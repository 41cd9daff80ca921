//! Writes a Cluster's `HostsReady` condition, and an Event when it changes.

use anyhow::Result;
use kube::{Client, Resource};

use super::decide::{Finding, Reason};
use crate::{
    api::Cluster,
    k8s::events::{self, EventType},
    store::cluster_conditions::{Change, ClusterConditions},
};

pub async fn show(
    client: &Client,
    conditions: &ClusterConditions<'_>,
    cluster: &Cluster,
    finding: &Finding,
) -> Result<()> {
    let written = conditions.write(cluster, cluster.hosts_ready.as_ref(), finding.condition()).await?;
    let Some(Change { old, new }) = written else { return Ok(()) };
    // A refusal that reads differently each time is still one failure.
    if finding.reason != Reason::ReleaseFailed || old.is_none_or(|old| old.reason != new.reason) {
        let severity = if finding.reason.is_trouble() { EventType::Warning } else { EventType::Normal };
        let about = cluster.object_ref(&cluster.resource());
        events::publish(client, about, severity, &new.reason, &new.message).await;
    }
    Ok(())
}
