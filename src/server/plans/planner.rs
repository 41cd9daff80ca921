//! Writes what the rules for plans say, one step at a time.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use kube::{Client, api::Patch};
use serde_json::{Value, json};

use super::{
    assign::{self, PlanWrite},
    context::Shared,
};
use crate::{
    api::{Cluster, host::Host, names::HOSTGATE, subject::ObjectKey},
    k8s::{
        error::{Outdated, is_lost_race},
        written_by,
    },
    server::pool::{
        life::{self, Transition},
        state::ReadyRule,
    },
    store::{caches::Caches, clusters, hosts},
};

pub struct Planner {
    pub client: Client,
    pub caches: Caches,
    pub host_timeout: Duration,
    /// The provider runs, and delivers a secret for each Cluster.
    pub has_secrets: bool,
}

impl Planner {
    /// Carries out `next` until it has nothing more to write.
    pub async fn carry_out(
        &self,
        cluster: &Cluster,
        mut next: impl FnMut(&Cluster, &[Arc<Host>], &ReadyRule) -> Option<PlanWrite>,
    ) -> Result<()> {
        let mut confirmed: Option<Arc<Cluster>> = None;
        // Spares that could not be unbound hold up no other Host. The error brings another try.
        let (mut stuck, mut outcome) = (Vec::new(), Ok(()));
        loop {
            let mut hosts = self.caches.hosts.children_of(&ObjectKey::of(cluster));
            hosts.retain(|host| !stuck.contains(&host.metadata.name));
            let rule = ReadyRule::now(&self.caches, self.host_timeout);
            let latest = confirmed.as_deref().unwrap_or(cluster);
            if let Some(host) = assign::spare_to_unbind(latest, &hosts, &rule) {
                match self.save(host, &life::apply(host, Transition::GiveBack)?).await {
                    Err(error) if !is_lost_race(&error) => {
                        stuck.push(host.metadata.name.clone());
                        outcome = Err(error);
                    }
                    saved => saved?,
                }
                continue;
            }
            match next(latest, &hosts, &rule) {
                None => return outcome,
                Some(PlanWrite::Record(annotations)) => {
                    confirmed = Some(self.record(latest, &annotations).await?)
                }
                Some(PlanWrite::Write(writes)) => {
                    if confirmed.is_none() {
                        confirmed = Some(self.confirm(cluster).await?);
                    }
                    // In the same write as the plan, or a provisioner could start without it.
                    let shared =
                        Shared::of(confirmed.as_deref().unwrap_or(cluster), &hosts, self.has_secrets);
                    for (old, new) in writes {
                        self.save(&old, &shared.given_to(new)).await?;
                    }
                }
            }
        }
    }

    /// Brings up to date what the Hosts are told beside their plans.
    pub async fn inform(&self, cluster: &Cluster) -> Result<()> {
        let hosts = self.caches.hosts.children_of(&ObjectKey::of(cluster));
        let shared = Shared::of(cluster, &hosts, self.has_secrets);
        let is_concerned = |host: &&Arc<Host>| host.spec.plan.is_some() || host.spec.plan_context.is_some();
        for host in hosts.iter().filter(is_concerned).filter(|_| !cluster.is_paused()) {
            let informed = shared.given_to(Host::clone(host));
            if informed.spec != host.spec {
                self.save(host, &informed).await?;
            }
        }
        Ok(())
    }

    /// A plan starts a provisioner, so it is never written on the word of a cache alone.
    async fn confirm(&self, cluster: &Cluster) -> Result<Arc<Cluster>> {
        let live = clusters::api(&self.client, cluster).get_opt(cluster.name()).await;
        let live = self.caches.clusters.refresh(live.context("cannot read the Cluster")?.ok_or(Outdated)?);
        ensure!(live.decides_alike(cluster), Outdated);
        Ok(live)
    }

    async fn record(&self, cluster: &Cluster, annotations: &[(&str, String)]) -> Result<Arc<Cluster>> {
        let patch = Patch::Merge(json!({ "metadata": {
            "resourceVersion": cluster.metadata.resource_version,
            "annotations": Value::from_iter(annotations.iter().cloned()),
        }}));
        let written =
            clusters::api(&self.client, cluster).patch(cluster.name(), &written_by(HOSTGATE), &patch).await;
        let written = self.caches.clusters.refresh(written.context("cannot record the initial Host")?);
        // Another webhook can drop an annotation, which would then be written for ever.
        let has_landed = annotations.iter().all(|(key, value)| written.annotation(key) == Some(value));
        ensure!(has_landed, "the API server did not keep the record of the initial Host");
        Ok(written)
    }

    async fn save(&self, old: &Host, new: &Host) -> Result<()> {
        hosts::save_through(&self.caches.hosts, &self.client, old, new).await
    }
}
