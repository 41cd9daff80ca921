//! Asks a Cluster's source for its hosts, and carries out the release.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures::future::join_all;
use kube::{Client, Resource, api::Patch};

use super::{
    condition,
    decide::{Finding, Reason, Verdict, decide, how_released},
    source::{HostSource, Waker},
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
        cache::Cache,
        clock,
        error::{Outdated, explain, is_lost_race},
        events::{self, EventType},
        queue::Queue,
        written_by,
    },
    store::{cluster_conditions::ClusterConditions, clusters},
};

const WORKERS_PER_SOURCE: usize = 8;

pub struct Controller<'a> {
    client: &'a Client,
    clusters: &'a Arc<Cache<Cluster>>,
    /// In the order in which they are asked.
    sources: &'a [Arc<dyn HostSource>],
    conditions: ClusterConditions<'a>,
}

impl<'a> Controller<'a> {
    pub fn new(
        client: &'a Client,
        clusters: &'a Arc<Cache<Cluster>>,
        sources: &'a [Arc<dyn HostSource>],
    ) -> Self {
        Self { client, clusters, sources, conditions: ClusterConditions::new(client, clusters, HOSTGATE) }
    }

    /// Each source has a queue and workers of its own, so one that hangs holds up only its own Clusters.
    pub async fn run(&self) {
        let queues: Arc<[Queue<ObjectKey>]> = self.sources.iter().map(|_| Queue::default()).collect();
        let waker = Waker::new(self.clusters.clone(), queues.clone());
        let on_change = waker.clone();
        let _subscription = self.clusters.subscribe(move |old, new| {
            Cluster::changed(old, new)
                .inspect(|cluster| on_change.cluster(cluster.namespace(), cluster.name()));
        });
        let workers = queues.iter().enumerate().map(|(source, queue)| {
            queue.run("gate", WORKERS_PER_SOURCE, move |key| self.reconcile(source, key))
        });
        tokio::join!(
            join_all(self.sources.iter().map(|source| source.watch(waker.clone()))),
            join_all(workers)
        );
    }

    async fn reconcile(&self, source_index: usize, key: ObjectKey) -> Result<Option<Duration>> {
        let Some(cluster) = self.clusters.get(&key) else {
            self.conditions.forget(&key);
            return Ok(None);
        };
        let serving = self.sources.iter().enumerate().find(|(_, source)| source.serves(&cluster));
        let Some((_, source)) = serving.filter(|(place, _)| *place == source_index) else { return Ok(None) };
        match (cluster.phase(), cluster.is_deleting()) {
            (Phase::Waiting, false) => {
                let outcome = self.consider(&cluster, source.as_ref()).await;
                if let Err(error) = &outcome {
                    self.show_failure(&key, error).await?;
                }
                return outcome;
            }
            // Cluster API does not finalize a paused Cluster, so its deletion would hang.
            (Phase::Waiting, true) => {
                self.release(&cluster).await?;
                let (about, message) =
                    (cluster.object_ref(&cluster.resource()), "unpaused, so that it can be deleted");
                events::publish(self.client, about, EventType::Normal, "ReleasedForDeletion", message).await;
            }
            (Phase::Released, false) => {
                let shown = if cluster.hosts_ready.as_ref().is_some_and(Condition::is_true) {
                    Ok(())
                } else {
                    self.show(&cluster, &how_released(&cluster)).await
                };
                // The condition only informs, so its failure holds up no plan.
                let latest = self.clusters.get(&key).filter(|latest| latest.phase() == Phase::Released);
                if let Some(latest) = latest.filter(|latest| !latest.is_deleting() && source.serves(latest)) {
                    source.tend(&latest).await.map_err(anyhow::Error::from_boxed)?;
                }
                shown?;
            }
            (Phase::Released, true) | (Phase::Unmanaged, _) => {}
        }
        Ok(None)
    }

    async fn consider(&self, cluster: &Arc<Cluster>, source: &dyn HostSource) -> Result<Option<Duration>> {
        // A bad annotation that got past admission reads as its default, which could release the Cluster too early.
        if let Some(fault) = cluster.settings.faults.first() {
            bail!("{fault}");
        }
        let readiness = source.prepare(cluster).await.map_err(anyhow::Error::from_boxed)?;
        let latest = self.clusters.get(&ObjectKey::of(&**cluster));
        ensure!(latest.is_some_and(|latest| latest.metadata == cluster.metadata), Outdated);
        match decide(cluster, &readiness, clock::now()) {
            Verdict::Release => self.release(cluster).await.map(|()| None),
            Verdict::Wait(finding, changes_in) => self.show(cluster, &finding).await.map(|()| changes_in),
            Verdict::Unknown(recheck) => Ok(Some(recheck)),
        }
    }

    async fn show(&self, cluster: &Cluster, finding: &Finding) -> Result<()> {
        condition::show(self.client, &self.conditions, cluster, finding).await
    }

    async fn show_failure(&self, key: &ObjectKey, error: &anyhow::Error) -> Result<()> {
        match self.clusters.get(key) {
            Some(cluster) if cluster.phase() == Phase::Waiting && !is_lost_race(error) => {
                let finding = Finding { reason: Reason::ReleaseFailed, message: explain(error) };
                self.show(&cluster, &finding).await
            }
            _ => Ok(()),
        }
    }

    async fn release(&self, cluster: &Cluster) -> Result<()> {
        let (params, patch) = (written_by(GATE_MANAGER), Patch::Merge(cluster.release_patch(false)));
        let released = clusters::api(self.client, cluster).patch(cluster.name(), &params, &patch).await;
        self.clusters.refresh(released.context("cannot unpause the Cluster")?);
        self.conditions.expect_news(ObjectKey::of(cluster));
        tracing::info!(cluster = %ObjectKey::of(cluster), "released");
        Ok(())
    }
}
