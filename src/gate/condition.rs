//! Writes a Cluster's `HostsReady` condition, and an Event when it changes.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::{Client, Resource, api::Patch};
use parking_lot::Mutex;

use super::decide::{Finding, Reason};
use crate::{
    api::{Cluster, condition::Condition, names::HOSTGATE, subject::ObjectKey},
    k8s::{
        cache::Cache,
        clusters,
        events::{self, EventType},
        written_by,
    },
};

pub struct ConditionWriter<'a> {
    client: &'a Client,
    clusters: &'a Cache<Cluster>,
    /// Before Cluster API 1.9 the CRD has no place for the condition. It is kept here, to tell what is news.
    unstored: Mutex<HashMap<ObjectKey, Condition>>,
}

impl<'a> ConditionWriter<'a> {
    pub fn new(client: &'a Client, clusters: &'a Cache<Cluster>) -> Self {
        Self { client, clusters, unstored: Mutex::default() }
    }

    pub fn forget(&self, key: &ObjectKey) {
        self.unstored.lock().remove(key);
    }

    /// Makes the next finding an Event, even where the condition cannot be stored.
    pub fn expect_news(&self, key: ObjectKey) {
        self.unstored.lock().entry(key).or_default();
    }

    pub async fn write(&self, cluster: &Arc<Cluster>, finding: &Finding) -> Result<()> {
        let key = ObjectKey::of(&**cluster);
        let old = cluster.hosts_ready.clone().or_else(|| self.unstored.lock().get(&key).cloned());
        let Some(new) = finding.condition().replacing(old.as_ref(), Timestamp::now()) else { return Ok(()) };
        let (params, patch) = (written_by(HOSTGATE).force(), Patch::Apply(cluster.condition_patch(&new)));
        match clusters::api(self.client, cluster).patch_status(cluster.name(), &params, &patch).await {
            Err(kube::Error::Api(status)) if status.message.contains("field not declared in schema") => {
                self.unstored.lock().insert(key, new.clone());
                // Released before this process began, and announced then.
                if old.is_none() && new.is_true() {
                    return Ok(());
                }
            }
            written => {
                self.clusters.refresh(written.context("cannot write the condition")?);
                self.forget(&key);
            }
        }
        // A refusal that reads differently each time is still one failure.
        if finding.reason != Reason::ReleaseFailed || old.is_none_or(|old| old.reason != new.reason) {
            let is_trouble = matches!(finding.reason, Reason::WaitTimedOut | Reason::ReleaseFailed);
            let severity = if is_trouble { EventType::Warning } else { EventType::Normal };
            let about = cluster.object_ref(&cluster.resource());
            events::publish(self.client, about, severity, &new.reason, &new.message).await;
        }
        Ok(())
    }
}
