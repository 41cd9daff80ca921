//! The JoinTokens, kept in memory so that an unknown caller costs the API server nothing.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, Preconditions},
};
use parking_lot::Mutex;

use crate::{
    api::{join_token::JoinToken, subject::ObjectKey},
    k8s::{cache::Cache, clock, queue::Queue},
};

#[derive(Default)]
pub struct Tokens {
    pub cache: Cache<JoinToken>,
    /// A token does not say which namespace it is in.
    namespaces_by_id: Arc<Mutex<HashMap<String, BTreeSet<String>>>>,
}

impl Tokens {
    /// Keeps them up to date, until it is dropped.
    pub async fn follow(&self, client: &Client) {
        let index = self.namespaces_by_id.clone();
        let _subscription = self.cache.subscribe(move |old, new| {
            let Some(ObjectKey { namespace, name }) = new.or(old).map(ObjectKey::of) else { return };
            let mut index = index.lock();
            let namespaces = index.entry(name.clone()).or_default();
            if new.is_some() {
                namespaces.insert(namespace);
            } else if namespaces.remove(&namespace) && namespaces.is_empty() {
                index.remove(&name);
            }
        });
        self.cache.follow(Api::all(client.clone()), ListParams::default()).await;
    }

    /// The JoinToken for this `ID.SECRET`. The approver reads it again, live.
    pub fn find(&self, token: &str, now: Timestamp) -> Option<ObjectKey> {
        let (id, _) = token.split_once('.')?;
        let namespaces = self.namespaces_by_id.lock().get(id)?.clone();
        namespaces.into_iter().map(|namespace| ObjectKey::new(namespace, id)).find(|key| {
            self.cache.get(key).is_some_and(|stored| {
                stored.is_for(token)
                    && now < stored.spec.expires
                    && stored.metadata.deletion_timestamp.is_none()
            })
        })
    }

    /// Deletes each when it ends, as Kubernetes does with bootstrap tokens.
    pub async fn delete_expired(&self, client: &Client) {
        let queue = Arc::new(Queue::default());
        let waker = queue.clone();
        let _subscription = self
            .cache
            .subscribe(move |_, new| new.into_iter().for_each(|token| waker.add(ObjectKey::of(token))));
        queue.run("tokens", 2, |key| self.delete_if_expired(client, key)).await;
    }

    async fn delete_if_expired(&self, client: &Client, key: ObjectKey) -> Result<Option<Duration>> {
        let Some(token) = self.cache.get(&key) else { return Ok(None) };
        let left = token.spec.expires.duration_since(clock::synced_now(client).await?);
        if left.is_positive() {
            return Ok(Some(left.unsigned_abs().min(Duration::from_hours(24))));
        }
        // Its end may just have been put off.
        let unchanged = Preconditions { resource_version: token.resource_version(), uid: None };
        let api = Api::<JoinToken>::namespaced(client.clone(), &key.namespace);
        match api.delete(&key.name, &DeleteParams::default().preconditions(unchanged)).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            deleted => {
                deleted.map(|_| None).with_context(|| format!("cannot delete the expired token {key}"))
            }
        }
    }
}
