//! Asks a Cluster's source for its hosts, and carries out the release.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures::future::join_all;
use jiff::Timestamp;
use kube::{Client, Resource, api::Patch};

use super::{
    Gate, HostSource, Waker,
    cache::Clusters,
    decide::{Finding, Reason, Verdict, decide, how_released, waited},
    pool::Pool,
    sources::byoh::ByoHosts,
};
use crate::{
    api::{
        Cluster,
        cluster::Phase,
        condition::Condition,
        names::{GATE_MANAGER, HOSTGATE},
        subject::ObjectKey,
    },
    k8s::{
        clusters,
        error::{Outdated, explain, is_lost_race},
        events::{
            Severity, {self},
        },
        written_by,
    },
    metrics::METRICS,
};

const WORKERS: usize = 8;

pub async fn run(gate: &Gate) {
    let clusters = Arc::new(Clusters::default());
    let mut sources = gate.sources.clone();
    if gate.byoh {
        sources.push(Arc::new(ByoHosts::new(gate.client.clone())));
    }
    let pool = Arc::new(Pool::new(gate.client.clone(), gate.host_timeout, clusters.clone(), sources.clone()));
    sources.push(pool.clone());
    let controller = Controller { client: &gate.client, clusters: &clusters, sources: &sources };
    tokio::join!(
        clusters.follow(&gate.client),
        join_all(sources.iter().map(|source| source.watch(Waker(clusters.clone())))),
        async {
            pool.synced().await;
            clusters.queue.run("gate", WORKERS, |key| controller.reconcile(key)).await;
        },
        async {
            loop {
                let (waiting, now) = (clusters.all_waiting(), Timestamp::now());
                let oldest = waiting.iter().map(|cluster| waited(cluster, now)).max().unwrap_or_default();
                METRICS.clusters_waiting.set(waiting.len().try_into().unwrap_or(i64::MAX));
                METRICS.oldest_wait.set(oldest.as_secs().try_into().unwrap_or(i64::MAX));
                pool.take_census();
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
        },
    );
}

struct Controller<'a> {
    client: &'a Client,
    clusters: &'a Clusters,
    sources: &'a [Arc<dyn HostSource>],
}

impl Controller<'_> {
    async fn reconcile(&self, key: ObjectKey) -> Result<Option<Duration>> {
        let Some(cluster) = self.clusters.get(&key) else { return Ok(None) };
        let source =
            self.sources.iter().find(|source| source.serves(&cluster)).context("no source of hosts")?;
        match (cluster.phase(), cluster.is_deleting()) {
            (Phase::Waiting, false) => match self.consider(&cluster, source.as_ref()).await {
                Err(error) if !is_lost_race(&error) => {
                    let latest = self.clusters.get(&key).filter(|latest| latest.phase() == Phase::Waiting);
                    if let Some(latest) = latest {
                        self.report(
                            &latest,
                            Finding { reason: Reason::ReleaseFailed, message: explain(&error) },
                        )
                        .await?;
                    }
                    return Err(error);
                }
                outcome => return outcome,
            },
            // Cluster API does not finalize a paused Cluster, so its deletion would hang.
            (Phase::Waiting, true) => {
                self.release(&cluster).await?;
                self.publish(
                    &cluster,
                    Severity::Normal,
                    "ReleasedForDeletion",
                    "unpaused, so that it can be deleted",
                )
                .await;
            }
            (Phase::Released, false) => {
                let mut cluster = cluster;
                if !cluster.hosts_ready.as_ref().is_some_and(Condition::is_true) {
                    cluster = self.report(&cluster, how_released(&cluster)).await?;
                }
                source.tend(&cluster).await.map_err(anyhow::Error::from_boxed)?;
            }
            (Phase::Released, true) | (Phase::Unmanaged, _) => {}
        }
        Ok(None)
    }

    async fn consider(&self, cluster: &Arc<Cluster>, source: &dyn HostSource) -> Result<Option<Duration>> {
        // One that got past admission. Its default could release the Cluster too early.
        if let Some(fault) = cluster.settings.faults.first() {
            bail!("{fault}");
        }
        let readiness = source.prepare(cluster).await.map_err(anyhow::Error::from_boxed)?;
        let latest = self.clusters.get(&ObjectKey::of(&**cluster));
        ensure!(latest.is_some_and(|latest| latest.metadata == cluster.metadata), Outdated);
        match decide(cluster, &readiness, Timestamp::now()) {
            Verdict::Release => self.release(cluster).await.map(|()| None),
            Verdict::Wait(finding, changes_in) => self.report(cluster, finding).await.map(|_| changes_in),
        }
    }

    async fn release(&self, cluster: &Cluster) -> Result<()> {
        let patch = Patch::Merge(cluster.release_patch(false));
        let released = clusters::api(self.client, cluster)
            .patch(cluster.name(), &written_by(GATE_MANAGER), &patch)
            .await;
        self.clusters.wrote(released.context("cannot unpause the Cluster")?);
        tracing::info!(cluster = %ObjectKey::of(cluster), "released");
        Ok(())
    }

    /// Writes the condition and an Event, if the finding is news.
    async fn report(&self, cluster: &Arc<Cluster>, finding: Finding) -> Result<Arc<Cluster>> {
        let Some(condition) = finding.condition().replacing(cluster.hosts_ready.as_ref(), Timestamp::now())
        else {
            return Ok(cluster.clone());
        };
        let (params, patch) =
            (written_by(HOSTGATE).force(), Patch::Apply(cluster.condition_patch(&condition)));
        let written = clusters::api(self.client, cluster).patch_status(cluster.name(), &params, &patch).await;
        let written = self.clusters.wrote(written.context("cannot write the condition")?);
        let is_trouble = matches!(finding.reason, Reason::WaitTimedOut | Reason::ReleaseFailed);
        let severity = if is_trouble { Severity::Warning } else { Severity::Normal };
        self.publish(cluster, severity, &condition.reason, &condition.message).await;
        Ok(written)
    }

    async fn publish(&self, cluster: &Cluster, severity: Severity, reason: &str, message: &str) {
        events::publish(self.client, cluster.object_ref(&cluster.resource()), severity, reason, message)
            .await;
    }
}
