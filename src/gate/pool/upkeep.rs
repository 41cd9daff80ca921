//! Keeps the index, each Host's condition and each namespace's claims up to date.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::api::Patch;
use serde_json::json;

use super::{Pool, index::binding};
use crate::{
    api::{host::Host, names::HOSTGATE, settings::Source, subject::ObjectKey},
    claims::allocate::{Claimant, allocate},
    gate::HostSource,
    k8s::{
        hosts,
        watch::{Change, is_older},
        written_by,
    },
    metrics::METRICS,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Task {
    Host(ObjectKey),
    Claims { namespace: String },
}

impl Pool {
    pub(super) fn apply(&self, change: Change<Host>) {
        match change {
            Change::Listed(host) => self.put(host, |_, _| true),
            Change::Seen(host) => self.put(host, |old, new| old.is_none_or(|old| !is_older(new, old))),
            Change::Gone(key) => {
                let old = self.index.lock().remove(&key);
                old.inspect(|old| self.wake_users_of(old));
            }
            Change::Synced | Change::Interrupted => {
                // Whatever kept hostgate from the API server has kept reports from it too.
                *self.listening_since.lock() = Timestamp::now();
                if matches!(change, Change::Synced) {
                    let _ = self.synced.set(());
                }
            }
        }
    }

    /// Takes in the answer to a write, so that the next decision need not wait for the watch.
    pub(super) fn wrote(&self, host: Host) {
        self.put(host, |old, new| old.is_some_and(|old| is_older(old, new)));
    }

    fn put(&self, mut host: Host, is_wanted: impl Fn(Option<&Host>, &Host) -> bool) {
        // The bulk of a Host, and nothing here reads it.
        host.metadata.managed_fields = None;
        let (key, host) = (ObjectKey::of(&host), Arc::new(host));
        let mut index = self.index.lock();
        if !is_wanted(index.get(&key).as_deref(), &host) {
            return;
        }
        let old = index.insert(host.clone());
        drop(index);
        if old.as_ref().is_none_or(|old| self.rule().is_news(old, &host)) {
            old.iter().chain([&host]).for_each(|host| self.wake_users_of(host));
            self.tasks.add(Task::Host(key));
        }
    }

    fn wake_users_of(&self, host: &Host) {
        let cluster = binding(host);
        // Claims are for waiting Clusters, so a running Cluster's Hosts do not bear on them.
        if cluster.name.is_empty() || self.clusters.is_waiting(&cluster) {
            self.tasks.add(Task::Claims { namespace: cluster.namespace.clone() });
        }
        if !cluster.name.is_empty() {
            self.clusters.queue.add(cluster);
        }
    }

    pub(super) async fn cluster_changed(&self, key: ObjectKey) -> Result<Option<Duration>> {
        let bound = self.index.lock().bound_to(&key);
        for host in bound.iter().filter(|host| host.is_only_claimed()) {
            self.tasks.add(Task::Host(ObjectKey::of(&**host)));
        }
        self.tasks.add(Task::Claims { namespace: key.namespace });
        Ok(None)
    }

    pub(super) async fn work(&self, task: Task) -> Result<Option<Duration>> {
        match task {
            Task::Host(key) => self.look_after(&key).await,
            Task::Claims { namespace } => self.settle_claims(&namespace).await,
        }
    }

    async fn look_after(&self, key: &ObjectKey) -> Result<Option<Duration>> {
        let Some(host) = self.index.lock().get(key) else { return Ok(None) };
        let rule = self.rule();
        if !rule.counts(&host) {
            // Silence is no watch event, so its timer stands in for one.
            self.wake_users_of(&host);
        }
        let mut wanted = match self.is_claimed_by_nobody(&host) {
            true => host.unbound(),
            false => Host::clone(&host),
        };
        // Admission goes by the stamp already. A backup holds only the spec, so it must say the same.
        wanted.spec.identity = host.identity();
        if wanted != *host {
            self.save(&host, &wanted).await?;
        }
        if let Some(condition) = rule.new_ready_condition(&host) {
            let mut patch = hosts::type_meta();
            json_patch::merge(&mut patch, &json!({ "status": { "conditions": [condition] } }));
            let api = hosts::api(&self.client, &key.namespace);
            let written =
                api.patch_status(&key.name, &written_by(HOSTGATE).force(), &Patch::Apply(patch)).await;
            self.wrote(written.context("cannot write the Ready condition")?);
        }
        Ok(rule.changes_in(&host))
    }

    fn is_claimed_by_nobody(&self, host: &Host) -> bool {
        host.is_only_claimed()
            && self.clusters.synced.initialized()
            && self.clusters.get(&binding(host)).is_none_or(|cluster| cluster.is_deleting())
    }

    async fn settle_claims(&self, namespace: &str) -> Result<Option<Duration>> {
        // The oldest Cluster may not be listed yet. Each that is listed asks for this task again.
        if !self.clusters.synced.initialized() {
            return Ok(None);
        }
        let waiting = self.clusters.waiting_in(namespace);
        let moves = {
            let index = self.index.lock();
            let claimants: Vec<Claimant> = waiting
                .into_iter()
                .filter(|cluster| {
                    self.serves(cluster)
                        && !cluster.is_deleting()
                        && cluster.settings.source != Some(Source::Byoh)
                })
                .map(|cluster| Claimant { bound: index.bound_to(&ObjectKey::of(&*cluster)), cluster })
                .filter(|claimant| {
                    claimant.cluster.settings.selector.is_some()
                        || claimant.bound.iter().any(|host| host.is_only_claimed())
                })
                .collect();
            if claimants.is_empty() {
                return Ok(None);
            }
            allocate(claimants, index.unbound_in(namespace), self.rule())
        };
        for (old, new) in moves {
            self.save(&old, &new).await?;
        }
        Ok(None)
    }

    pub fn take_census(&self) {
        let index = self.index.lock();
        let ready = || index.all().filter(|host| host.is_marked_ready());
        let expiry =
            |host: &Arc<Host>| host.spec.identity.as_ref()?.certificate(host.last_credential()?)?.not_after;
        METRICS.hosts.set(index.all().len().try_into().unwrap_or(i64::MAX));
        METRICS.hosts_ready.set(ready().count().try_into().unwrap_or(i64::MAX));
        METRICS.host_certificate_expiry.set(ready().filter_map(expiry).min().map_or(0, Timestamp::as_second));
    }
}
