//! Objects by name and by term, so that no decision scans them all.

use std::{
    cell::RefCell,
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use super::{
    indexed::Indexed,
    inverted_index::InvertedIndex,
    terms::{Needs, Term},
};
use crate::api::subject::ObjectKey;

/// Of a kind that can be packed, only so many are kept whole: those that were last stored or unpacked.
const MAX_WHOLE: usize = 2048;

pub struct Index<K> {
    by_name: BTreeMap<Arc<ObjectKey>, RefCell<Stored<K>>>,
    by_term: InvertedIndex<ObjectKey>,
    /// The next to be packed comes first.
    whole: RefCell<VecDeque<Arc<ObjectKey>>>,
}

/// At least one of the two.
struct Stored<K> {
    whole: Option<Arc<K>>,
    packed: Option<Box<[u8]>>,
}

impl<K: Indexed> Stored<K> {
    fn peek(&self) -> Option<Arc<K>> {
        self.whole.clone().or_else(|| (K::PACKING?.unpack)(self.packed.as_ref()?).map(Arc::new))
    }

    fn shrink(&mut self) {
        self.packed = self.packed.take().or_else(|| (K::PACKING?.pack)(self.whole.as_ref()?));
        self.whole.take_if(|_| self.packed.is_some());
    }
}

impl<K> Default for Index<K> {
    fn default() -> Self {
        Self { by_name: BTreeMap::new(), by_term: InvertedIndex::default(), whole: RefCell::default() }
    }
}

impl<K: Indexed> FromIterator<K> for Index<K> {
    fn from_iter<I: IntoIterator<Item = K>>(objects: I) -> Self {
        let mut index = Self::default();
        objects.into_iter().for_each(|object| _ = index.insert(object.into()));
        index
    }
}

fn terms_of(object: &impl Indexed) -> Vec<Term> {
    let mut terms = object.terms();
    terms.extend((!object.parent_name().is_empty()).then(|| Term::child_of(&object.parent())));
    terms
}

/// Every list is in the order of the names.
impl<K: Indexed> Index<K> {
    pub fn get(&self, key: &ObjectKey) -> Option<Arc<K>> {
        let (key, stored) = self.by_name.get_key_value(key)?;
        let object = stored.borrow().peek()?;
        if stored.borrow_mut().whole.replace(object.clone()).is_none() {
            self.make_room_for(key);
        }
        Some(object)
    }

    pub fn keys(&self) -> impl Iterator<Item = &Arc<ObjectKey>> {
        self.by_name.keys()
    }

    pub fn all(&self) -> impl Iterator<Item = Arc<K>> {
        self.by_name.values().filter_map(|stored| stored.borrow().peek())
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<K>> {
        let from_there = self.by_name.range(ObjectKey::new(namespace, "")..).map(|(key, _)| key);
        from_there.take_while(|key| key.namespace == namespace).filter_map(|key| self.get(key)).collect()
    }

    pub fn under(&self, term: &Term) -> Vec<Arc<K>> {
        self.by_term.under(term).filter_map(|key| self.get(key)).collect()
    }

    pub fn children_of(&self, parent: &ObjectKey) -> Vec<Arc<K>> {
        self.under(&Term::child_of(parent))
    }

    pub fn count_children_of(&self, parent: &ObjectKey) -> usize {
        self.by_term.count(&[Term::child_of(parent)])
    }

    pub fn meeting<'a>(&'a self, needs: &'a Needs) -> impl Iterator<Item = Arc<K>> {
        self.by_term.meeting(needs).filter_map(|key| self.get(key))
    }

    /// No more than this many meet the needs. It looks at none of them.
    pub fn at_most(&self, needs: &Needs) -> usize {
        self.by_term.count(self.by_term.rarest(needs))
    }

    /// Returns the object that it replaces.
    pub fn insert(&mut self, object: Arc<K>) -> Option<Arc<K>> {
        let key = ObjectKey::of(&*object);
        let key = self.by_name.get_key_value(&key).map_or_else(|| Arc::new(key), |(known, _)| known.clone());
        let terms = terms_of(&*object);
        let stored = self.by_name.insert(key.clone(), Stored { whole: Some(object), packed: None }.into());
        let stored = stored.map(RefCell::into_inner);
        let old = stored.as_ref().and_then(Stored::peek);
        let old_terms = old.as_deref().map(terms_of).unwrap_or_default();
        if old_terms != terms {
            self.by_term.remove(&key, &old_terms);
            self.by_term.add(&key, terms);
        }
        if stored.is_none_or(|stored| stored.whole.is_none()) {
            self.make_room_for(&key);
        }
        old
    }

    pub fn remove(&mut self, key: &ObjectKey) -> Option<Arc<K>> {
        let old = self.by_name.remove(key)?.into_inner().peek()?;
        self.by_term.remove(key, &terms_of(&*old));
        Some(old)
    }

    fn make_room_for(&self, key: &Arc<ObjectKey>) {
        let mut whole = self.whole.borrow_mut();
        whole.extend(K::PACKING.map(|_| key.clone()));
        if whole.len() > MAX_WHOLE
            && let Some(oldest) = whole.pop_front().and_then(|key| self.by_name.get(&key))
        {
            oldest.borrow_mut().shrink();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::{fixtures::consenting, host::Host};

    #[test]
    fn a_large_fleet_is_mostly_packed_and_reads_as_a_small_one_does() {
        let template = consenting("", json!({}));
        let host = |n: usize, cluster: usize| {
            let mut host = Host::clone(&template);
            host.metadata.name = Some(format!("box-{n:05}"));
            host.spec.cluster_name = Some(format!("c{cluster}"));
            Arc::new(host)
        };
        let mut index = Index::default();
        (0..2 * MAX_WHOLE).for_each(|n| _ = index.insert(host(n, n / 2)));
        assert_eq!(index.insert(host(0, 1)), Some(host(0, 0)));
        assert_eq!(index.remove(&ObjectKey::new("default", "box-00003")), Some(host(3, 1)));
        let members = |cluster: usize| index.children_of(&ObjectKey::new("default", format!("c{cluster}")));
        assert_eq!([members(0), members(1)], [vec![host(1, 0)], vec![host(0, 1), host(2, 1)]]);
        for cluster in 2..MAX_WHOLE {
            assert_eq!(members(cluster), [host(2 * cluster, cluster), host(2 * cluster + 1, cluster)]);
        }
        assert_eq!(index.all().count(), 2 * MAX_WHOLE - 1);
        assert_eq!(
            index.by_name.values().filter(|stored| stored.borrow().whole.is_some()).count(),
            MAX_WHOLE
        );
    }
}
