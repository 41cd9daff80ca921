//! Hosts as a source of hosts: their readiness, claims on the capacity pool, and plans.
//!
//! `presence`, `claims`, `plans` and `roll` decide. This file and `upkeep` gather their facts from the index
//! and write what they say.

pub mod index;
mod plans;
mod upkeep;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kube::{Api, Client, api::Patch, runtime::watcher};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::SetOnce;

use self::{index::Index, plans::Step, upkeep::Task};
use super::{HostSource, Readiness, Waker, cache::Clusters};
use crate::{
    BoxError, BoxFuture,
    api::{Cluster, host::Host, names::HOSTGATE, settings::Source, subject::ObjectKey},
    claims::allocate,
    hosts::presence::ReadyRule,
    k8s::{clusters, error::Outdated, hosts, queue::Queue, watch::Watch, written_by},
};

const WORKERS: usize = 8;

pub(super) struct Pool {
    client: Client,
    host_timeout: Duration,
    clusters: Arc<Clusters>,
    /// The sources that are asked first. Their Clusters claim no Hosts.
    other_sources: Vec<Arc<dyn HostSource>>,
    index: Mutex<Index>,
    tasks: Queue<Task>,
    synced: SetOnce<()>,
    /// Since when reports have been getting through.
    listening_since: Mutex<Timestamp>,
}

impl Pool {
    pub fn new(
        client: Client,
        host_timeout: Duration,
        clusters: Arc<Clusters>,
        other_sources: Vec<Arc<dyn HostSource>>,
    ) -> Self {
        Self {
            client,
            host_timeout,
            clusters,
            other_sources,
            index: Mutex::default(),
            tasks: Queue::default(),
            synced: SetOnce::new(),
            listening_since: Timestamp::now().into(),
        }
    }

    /// Nothing may be decided on half of a list.
    pub async fn synced(&self) {
        self.synced.wait().await;
    }

    fn rule(&self) -> ReadyRule {
        ReadyRule {
            now: Timestamp::now(),
            timeout: self.host_timeout,
            listening_since: *self.listening_since.lock(),
        }
    }

    /// Carries out `next` until it has nothing more to write.
    async fn plan(
        &self,
        cluster: &Cluster,
        next: fn(&Cluster, &[Arc<Host>], ReadyRule) -> Step,
    ) -> Result<Readiness> {
        let mut confirmed: Option<Arc<Cluster>> = None;
        loop {
            let hosts = self.index.lock().bound_to(&ObjectKey::of(cluster));
            let latest = confirmed.as_deref().unwrap_or(cluster);
            if let Some(host) = allocate::surplus(latest, &hosts, self.rule()) {
                self.save(host, &host.unbound()).await?;
                continue;
            }
            match next(latest, &hosts, self.rule()) {
                Step::Rest(readiness) => return Ok(readiness),
                Step::Record(annotations) => confirmed = Some(self.record(latest, &annotations).await?),
                Step::Write(writes) => {
                    if confirmed.is_none() {
                        confirmed = Some(self.confirm(cluster).await?);
                    }
                    for (host, plan) in writes {
                        self.save(&host, &plans::planned(&host, plan)).await?;
                    }
                }
            }
        }
    }

    /// A plan starts a provisioner, so it is never written on the word of a cache alone.
    async fn confirm(&self, cluster: &Cluster) -> Result<Arc<Cluster>> {
        let live = clusters::api(&self.client, cluster).get_opt(cluster.name()).await;
        let live = live.context("cannot read the Cluster")?.filter(|live| live.decides_alike(cluster));
        Ok(live.ok_or(Outdated)?.into())
    }

    async fn record(&self, cluster: &Cluster, annotations: &[(&str, String)]) -> Result<Arc<Cluster>> {
        let patch = Patch::Merge(json!({ "metadata": {
            "resourceVersion": cluster.metadata.resource_version,
            "annotations": Value::from_iter(annotations.iter().cloned()),
        }}));
        let written =
            clusters::api(&self.client, cluster).patch(cluster.name(), &written_by(HOSTGATE), &patch).await;
        let written = self.clusters.wrote(written.context("cannot record the initial Host")?);
        // Another webhook can drop an annotation, which would then be written for ever.
        let has_landed = annotations.iter().all(|(key, value)| written.annotation(key) == Some(value));
        ensure!(has_landed, "the API server did not keep the record of the initial Host");
        Ok(written)
    }

    async fn save(&self, old: &Host, new: &Host) -> Result<()> {
        let saved = hosts::save(&self.client, Some(old), new).await?;
        // An outdated CRD or another webhook can drop part of a write, which would then be repeated for ever.
        let has_landed = saved.spec == new.spec;
        self.wrote(saved);
        ensure!(has_landed, "the API server did not keep a change to the Host {}", new.name());
        Ok(())
    }
}

impl HostSource for Pool {
    fn serves(&self, cluster: &Cluster) -> bool {
        !self.other_sources.iter().any(|source| source.serves(cluster))
    }

    fn watch(&self, _: Waker) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let mut watch = Watch::default();
            tokio::join!(
                watch.follow(Api::all(self.client.clone()), watcher::Config::default(), |change| self
                    .apply(change)),
                async {
                    self.synced().await;
                    self.tasks.run("pool", WORKERS, |task| self.work(task)).await;
                },
                async {
                    self.clusters.synced.wait().await;
                    self.clusters.changes.run("pool", 1, |key| self.cluster_changed(key)).await;
                },
            );
        })
    }

    fn prepare<'a>(&'a self, cluster: &'a Cluster) -> BoxFuture<'a, Result<Readiness, BoxError>> {
        Box::pin(async move {
            if cluster.settings.source == Some(Source::Byoh) {
                return Ok(
                    Readiness::of(0).blocked_by("it asks for ByoHosts, but the feature gate BYOH is off")
                );
            }
            self.plan(cluster, plans::while_waiting).await.map_err(boxed)
        })
    }

    fn tend<'a>(&'a self, cluster: &'a Cluster) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async move { self.plan(cluster, plans::once_released).await.map(drop).map_err(boxed) })
    }
}

/// Keeps the error's own type, by which a lost race is known.
fn boxed(error: anyhow::Error) -> BoxError {
    error.reallocate_into_boxed_dyn_error_without_backtrace()
}
