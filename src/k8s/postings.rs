//! The names that are filed under each term.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use super::terms::{Needs, Term};
use crate::api::subject::ObjectKey;

#[derive(Default)]
pub struct Postings(HashMap<Term, BTreeSet<Arc<ObjectKey>>>);

impl Postings {
    pub fn add(&mut self, key: &Arc<ObjectKey>, terms: Vec<Term>) {
        terms.into_iter().for_each(|term| _ = self.0.entry(term).or_default().insert(key.clone()));
    }

    pub fn remove(&mut self, key: &ObjectKey, terms: &[Term]) {
        for term in terms {
            if self.0.get_mut(term).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.0.remove(term);
            }
        }
    }

    /// In order.
    pub fn under(&self, term: &Term) -> impl Iterator<Item = &ObjectKey> + use<'_> {
        self.0.get(term).into_iter().flatten().map(Arc::as_ref)
    }

    /// The group under which the fewest names are filed.
    pub fn rarest<'n>(&self, needs: &'n Needs) -> &'n [Term] {
        needs.groups().min_by_key(|group| self.count(group)).unwrap_or_default()
    }

    pub fn count(&self, group: &[Term]) -> usize {
        group.iter().filter_map(|term| self.0.get(term)).map(BTreeSet::len).sum()
    }

    /// The names under a term of each group, in order.
    pub fn meeting<'a>(&'a self, needs: &'a Needs) -> impl Iterator<Item = &'a ObjectKey> {
        let mut keys: Vec<&ObjectKey> = self.rarest(needs).iter().flat_map(|term| self.under(term)).collect();
        if self.rarest(needs).len() > 1 {
            keys.sort_unstable();
            keys.dedup();
        }
        let is_under = |key: &ObjectKey, term| self.0.get(term).is_some_and(|keys| keys.contains(key));
        keys.into_iter()
            .filter(move |key| needs.groups().all(|group| group.iter().any(|it| is_under(key, it))))
    }
}
