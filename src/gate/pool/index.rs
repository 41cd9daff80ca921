//! Hosts by name and by Cluster, so that no decision scans them all.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use crate::api::{host::Host, subject::ObjectKey};

#[derive(Default)]
pub struct Index {
    by_name: HashMap<ObjectKey, Arc<Host>>,
    /// Unbound Hosts are under the empty name.
    by_cluster: HashMap<ObjectKey, BTreeMap<String, Arc<Host>>>,
}

/// The Cluster that a Host is bound to; the name is empty if there is none.
pub fn binding(host: &Host) -> ObjectKey {
    ObjectKey::new(
        host.metadata.namespace.as_deref().unwrap_or_default(),
        host.cluster_name().unwrap_or_default(),
    )
}

impl Index {
    pub fn get(&self, key: &ObjectKey) -> Option<Arc<Host>> {
        self.by_name.get(key).cloned()
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = &Arc<Host>> {
        self.by_name.values()
    }

    /// In the order of their names.
    pub fn bound_to(&self, cluster: &ObjectKey) -> Vec<Arc<Host>> {
        self.by_cluster.get(cluster).into_iter().flat_map(BTreeMap::values).cloned().collect()
    }

    pub fn unbound_in(&self, namespace: &str) -> Vec<Arc<Host>> {
        self.bound_to(&ObjectKey::new(namespace, ""))
    }

    /// Returns the Host that it replaces.
    pub fn insert(&mut self, host: Arc<Host>) -> Option<Arc<Host>> {
        let key = ObjectKey::of(&*host);
        let old = self.remove(&key);
        self.by_cluster.entry(binding(&host)).or_default().insert(key.name.clone(), host.clone());
        self.by_name.insert(key, host);
        old
    }

    pub fn remove(&mut self, key: &ObjectKey) -> Option<Arc<Host>> {
        let old = self.by_name.remove(key)?;
        let cluster = binding(&old);
        if let Some(siblings) = self.by_cluster.get_mut(&cluster) {
            siblings.remove(&key.name);
            if siblings.is_empty() {
                self.by_cluster.remove(&cluster);
            }
        }
        Some(old)
    }
}
