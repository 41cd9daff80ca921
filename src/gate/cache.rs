//! The Clusters that carry the gate's label, as last seen or written, and the queue of those to look at.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use kube::{Api, Client, api::ApiResource, runtime::watcher};
use parking_lot::Mutex;
use tokio::{sync::SetOnce, time::sleep};

use crate::{
    api::{Cluster, cluster::Phase, names::label, subject::ObjectKey},
    k8s::{
        clusters::discover,
        error::explain,
        queue::Queue,
        watch::{Change, Watch, is_older},
    },
};

#[derive(Default)]
pub struct Clusters {
    objects: Mutex<BTreeMap<ObjectKey, Arc<Cluster>>>,
    /// For the gate.
    pub queue: Queue<ObjectKey>,
    /// For the pool, whose claims depend on Clusters.
    pub changes: Queue<ObjectKey>,
    pub synced: SetOnce<()>,
}

impl Clusters {
    pub fn get(&self, key: &ObjectKey) -> Option<Arc<Cluster>> {
        self.objects.lock().get(key).cloned()
    }

    pub fn is_waiting(&self, key: &ObjectKey) -> bool {
        self.get(key).is_some_and(|cluster| cluster.phase() == Phase::Waiting)
    }

    pub fn waiting_in(&self, namespace: &str) -> Vec<Arc<Cluster>> {
        let objects = self.objects.lock();
        let inside =
            objects.range(ObjectKey::new(namespace, "")..).take_while(|(key, _)| key.namespace == namespace);
        waiting(inside.map(|(_, cluster)| cluster))
    }

    pub fn all_waiting(&self) -> Vec<Arc<Cluster>> {
        waiting(self.objects.lock().values())
    }

    /// Takes in the answer to a write, so that the next decision need not wait for the watch.
    pub fn wrote(&self, cluster: Cluster) -> Arc<Cluster> {
        let cluster = Arc::new(cluster);
        if let Some(key) = self.put(cluster.clone(), |old| old.is_some_and(|old| is_older(old, &*cluster))) {
            self.changed(key);
        }
        cluster
    }

    fn changed(&self, key: ObjectKey) {
        self.changes.add(key.clone());
        self.queue.add(key);
    }

    /// Follows Clusters at the preferred version, from whenever their CRD is installed.
    pub async fn follow(&self, client: &Client) {
        let mut watch = Watch::default();
        let mut served = None;
        loop {
            let Some(resource) = served.clone() else {
                served = next_version(client, None).await;
                continue;
            };
            tracing::info!(version = resource.version, "watching Clusters");
            let config = watcher::Config::default().labels(label::GATE);
            let sink = |change| self.apply(change).into_iter().for_each(|key| self.changed(key));
            tokio::select! {
                () = watch.follow(Api::all_with(client.clone(), &resource), config, sink) => {}
                next = next_version(client, Some(&resource)) => served = next,
            }
            if served.is_none() {
                let gone = std::mem::take(&mut *self.objects.lock());
                gone.into_keys().for_each(|key| self.changed(key));
            }
        }
    }

    /// Returns the Cluster to look at, if any.
    fn apply(&self, change: Change<Cluster>) -> Option<ObjectKey> {
        match change {
            Change::Listed(cluster) => self.put(cluster.into(), |_| true),
            Change::Seen(cluster) => {
                let cluster = Arc::new(cluster);
                self.put(cluster.clone(), |old| old.is_none_or(|old| !is_older(&*cluster, old)))
            }
            Change::Gone(key) => self.objects.lock().remove(&key).map(|_| key),
            Change::Synced => {
                let _ = self.synced.set(());
                None
            }
            Change::Interrupted => None,
        }
    }

    fn put(&self, cluster: Arc<Cluster>, is_wanted: impl Fn(Option<&Cluster>) -> bool) -> Option<ObjectKey> {
        let key = ObjectKey::of(&*cluster);
        let mut objects = self.objects.lock();
        if !is_wanted(objects.get(&key).map(Arc::as_ref)) {
            return None;
        }
        let old = objects.insert(key.clone(), cluster.clone());
        old.is_none_or(|old| !old.decides_alike(&cluster)).then_some(key)
    }
}

fn waiting<'a>(clusters: impl Iterator<Item = &'a Arc<Cluster>>) -> Vec<Arc<Cluster>> {
    clusters.filter(|cluster| cluster.phase() == Phase::Waiting).cloned().collect()
}

/// Waits until the served version is no longer `current`.
async fn next_version(client: &Client, current: Option<&ApiResource>) -> Option<ApiResource> {
    let mut has_said_so = false;
    loop {
        match discover(client).await {
            Ok(served) if served.as_ref() != current => return served,
            Ok(None) if !std::mem::replace(&mut has_said_so, true) => {
                tracing::info!("the Cluster CRD is not installed; waiting for it");
            }
            Ok(_) => {}
            Err(error) => tracing::warn!(error = explain(&error), "failed; will try again"),
        }
        sleep(Duration::from_secs(if current.is_some() { 5 } else { 1 })).await;
    }
}
