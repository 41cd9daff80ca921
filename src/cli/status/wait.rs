//! Waiting until a Cluster is healthy on the version that it wants.

use std::time::Duration;

use anyhow::{Result, bail};
use kube::Client;
use tokio::time::{Instant, sleep_until};

use super::{clusters::Inventory, rollout};
use crate::{
    api::{cluster::Phase, settings::Source},
    k8s::error::{explain, lacks_a_right},
    store::clusters,
};

const PAUSE: Duration = Duration::from_secs(1);

enum Standing {
    Healthy,
    NotYet(String),
    /// No wait can help.
    Never(String),
}

/// Tells `on_news` of each new thing that it waits for. The Cluster may not exist yet, and outages are waited out.
pub async fn until_healthy(
    client: &Client,
    name: &str,
    limit: Duration,
    on_news: impl Fn(&str),
) -> Result<()> {
    let (deadline, mut last) = (Instant::now() + limit, String::new());
    loop {
        let obstacle = match look(client, name).await {
            Ok(Standing::Healthy) => return Ok(()),
            Ok(Standing::NotYet(obstacle)) => obstacle,
            Ok(Standing::Never(why)) => bail!("cannot wait for the Cluster {name}: {why}"),
            Err(error) if lacks_a_right(&error) => return Err(error),
            Err(error) => explain(&error),
        };
        if Instant::now() >= deadline {
            bail!(
                "the Cluster {name} is not healthy after {}: {obstacle}",
                humantime::format_duration(limit)
            );
        }
        if obstacle != last {
            on_news(&obstacle);
            last = obstacle;
        }
        sleep_until(deadline.min(Instant::now() + PAUSE)).await;
    }
}

async fn look(client: &Client, name: &str) -> Result<Standing> {
    let cluster = clusters::get(client, name).await?;
    if let Some(version) = cluster.ignored_version() {
        return Ok(Standing::Never(format!(
            "its hostgate.dev/version {version:?} has no effect, since it is malformed or spec.topology.version \
             differs; correct or remove it"
        )));
    }
    let inventory =
        Inventory::read(client, Some(cluster.namespace()), std::slice::from_ref(&cluster)).await?;
    let (summary, is_pooled) = (inventory.summary(&cluster), inventory.source(&cluster) == Source::Host);
    let has_machines = !inventory.infrastructure_of(&cluster).machines.is_empty();
    // The stored condition, which a listing falls back on, may be from before a change of the version.
    if inventory.lacks_machines_of(&cluster) {
        inventory.machines?;
    }
    Ok(match (summary.healthy, summary.problems.first()) {
        _ if summary.deleting => Standing::Never("it is being deleted".into()),
        _ if summary.phase == Phase::Unmanaged => Standing::Never("it has no hostgate.dev/gate label".into()),
        _ if !is_pooled => Standing::Never("hostgate does not know the health of ByoHosts".into()),
        (Some(true), _) if has_machines => {
            rollout::pending(client, &cluster).await?.map_or(Standing::Healthy, Standing::NotYet)
        }
        (Some(true), _) => Standing::Healthy,
        (_, Some(worst)) => Standing::NotYet(format!("{}: {}", worst.reason, worst.message)),
        (_, None) => Standing::NotYet(summary.message.unwrap_or_else(|| "it waits for its hosts".into())),
    })
}
