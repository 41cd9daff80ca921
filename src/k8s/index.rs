//! Objects by name and by parent, so that no decision scans them all.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::watch::Watched;
use crate::api::{
    Cluster,
    host::Host,
    infrastructure::{self, HostgateCluster, HostgateMachine},
    owner_machine::{self, Machine},
    subject::ObjectKey,
};

/// An object that is looked up by another in its namespace, as a Host is by its Cluster.
pub trait Indexed: Watched {
    /// The other's name; empty if there is none.
    fn parent_name(&self) -> &str;

    fn parent(&self) -> ObjectKey {
        ObjectKey::new(self.meta().namespace.as_deref().unwrap_or_default(), self.parent_name())
    }
}

impl Indexed for Host {
    fn parent_name(&self) -> &str {
        self.cluster_name().unwrap_or_default()
    }
}

impl Indexed for Cluster {
    fn parent_name(&self) -> &str {
        ""
    }
}

impl Indexed for HostgateCluster {
    fn parent_name(&self) -> &str {
        infrastructure::owner(self, "Cluster").map_or("", |owner| &owner.name)
    }
}

impl Indexed for HostgateMachine {
    fn parent_name(&self) -> &str {
        self.cluster_name().unwrap_or_default()
    }
}

/// By its HostgateMachine.
impl Indexed for Machine {
    fn parent_name(&self) -> &str {
        owner_machine::infrastructure_name(self).unwrap_or_default()
    }
}

pub struct Index<K> {
    by_name: BTreeMap<ObjectKey, Arc<K>>,
    by_parent: HashMap<ObjectKey, BTreeMap<String, Arc<K>>>,
}

impl<K> Default for Index<K> {
    fn default() -> Self {
        Self { by_name: BTreeMap::new(), by_parent: HashMap::new() }
    }
}

impl<K: Indexed> FromIterator<K> for Index<K> {
    fn from_iter<I: IntoIterator<Item = K>>(objects: I) -> Self {
        let mut index = Self::default();
        objects.into_iter().for_each(|object| _ = index.insert(object.into()));
        index
    }
}

/// Every list is in the order of the names.
impl<K: Indexed> Index<K> {
    pub fn get(&self, key: &ObjectKey) -> Option<Arc<K>> {
        self.by_name.get(key).cloned()
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = &Arc<K>> {
        self.by_name.values()
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<K>> {
        let from_there = self.by_name.range(ObjectKey::new(namespace, "")..);
        from_there
            .take_while(|(key, _)| key.namespace == namespace)
            .map(|(_, object)| object.clone())
            .collect()
    }

    pub fn children_of(&self, parent: &ObjectKey) -> Vec<Arc<K>> {
        self.by_parent.get(parent).into_iter().flat_map(BTreeMap::values).cloned().collect()
    }

    pub fn without_parent(&self, namespace: &str) -> Vec<Arc<K>> {
        self.children_of(&ObjectKey::new(namespace, ""))
    }

    /// Returns the object that it replaces.
    pub fn insert(&mut self, object: Arc<K>) -> Option<Arc<K>> {
        let key = ObjectKey::of(&*object);
        let old = self.remove(&key);
        self.by_parent.entry(object.parent()).or_default().insert(key.name.clone(), object.clone());
        self.by_name.insert(key, object);
        old
    }

    pub fn remove(&mut self, key: &ObjectKey) -> Option<Arc<K>> {
        let old = self.by_name.remove(key)?;
        let parent = old.parent();
        if let Some(siblings) = self.by_parent.get_mut(&parent) {
            siblings.remove(&key.name);
            if siblings.is_empty() {
                self.by_parent.remove(&parent);
            }
        }
        Some(old)
    }
}
