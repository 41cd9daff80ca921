//! Writing one of hostgate's conditions on Clusters.

use std::collections::HashMap;

use anyhow::{Context, Result};
use kube::{Client, api::Patch};
use parking_lot::Mutex;

use super::clusters;
use crate::{
    api::{Cluster, condition::Condition, subject::ObjectKey},
    k8s::{cache::Cache, clock, written_by},
};

pub struct ClusterConditions<'a> {
    client: &'a Client,
    clusters: &'a Cache<Cluster>,
    /// Each kind of condition has its own, since an apply drops whatever else its manager wrote.
    manager: &'static str,
    /// Before Cluster API 1.9 the CRD has no place for the condition. It is kept here, to tell what is news.
    unstored: Mutex<HashMap<ObjectKey, Condition>>,
}

/// A condition that was replaced by another.
pub struct Change {
    pub old: Option<Condition>,
    pub new: Condition,
}

impl<'a> ClusterConditions<'a> {
    pub fn new(client: &'a Client, clusters: &'a Cache<Cluster>, manager: &'static str) -> Self {
        Self { client, clusters, manager, unstored: Mutex::default() }
    }

    pub fn forget(&self, key: &ObjectKey) {
        self.unstored.lock().remove(key);
    }

    /// Makes the next write a change, even where the condition cannot be stored.
    pub fn expect_news(&self, key: ObjectKey) {
        self.unstored.lock().entry(key).or_default();
    }

    /// Writes `wanted`, unless `stored` says the same.
    pub async fn write(
        &self,
        cluster: &Cluster,
        stored: Option<&Condition>,
        wanted: Condition,
    ) -> Result<Option<Change>> {
        let key = ObjectKey::of(cluster);
        let old = stored.cloned().or_else(|| self.unstored.lock().get(&key).cloned());
        let Some(new) = wanted.replacing(old.as_ref(), clock::now()) else { return Ok(None) };
        let (params, patch) = (written_by(self.manager).force(), Patch::Apply(cluster.condition_patch(&new)));
        match clusters::api(self.client, cluster).patch_status(cluster.name(), &params, &patch).await {
            Err(kube::Error::Api(status)) if status.message.contains("field not declared in schema") => {
                self.unstored.lock().insert(key, new.clone());
                // True since before this process began, and announced then.
                if old.is_none() && new.is_true() {
                    return Ok(None);
                }
            }
            written => {
                self.clusters.refresh(written.context("cannot write the condition")?);
                self.forget(&key);
            }
        }
        Ok(Some(Change { old, new }))
    }
}
