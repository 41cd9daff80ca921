//! What is filed under each term.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use super::terms::{Needs, Term};

pub struct InvertedIndex<T>(HashMap<Term, BTreeSet<Arc<T>>>);

impl<T> Default for InvertedIndex<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Ord> InvertedIndex<T> {
    pub fn add(&mut self, key: &Arc<T>, terms: Vec<Term>) {
        terms.into_iter().for_each(|term| _ = self.0.entry(term).or_default().insert(key.clone()));
    }

    pub fn remove(&mut self, key: &T, terms: &[Term]) {
        for term in terms {
            if self.0.get_mut(term).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.0.remove(term);
            }
        }
    }

    /// In order.
    pub fn under(&self, term: &Term) -> impl Iterator<Item = &T> + use<'_, T> {
        self.0.get(term).into_iter().flatten().map(Arc::as_ref)
    }

    /// The group under which the least is filed.
    pub fn rarest<'n>(&self, needs: &'n Needs) -> &'n [Term] {
        needs.groups().min_by_key(|group| self.count(group)).unwrap_or_default()
    }

    pub fn count(&self, group: &[Term]) -> usize {
        group.iter().filter_map(|term| self.0.get(term)).map(BTreeSet::len).sum()
    }

    /// What is under a term of each group, in order.
    pub fn meeting<'a>(&'a self, needs: &'a Needs) -> impl Iterator<Item = &'a T> {
        let mut lists: Vec<_> = self.rarest(needs).iter().map(|term| self.under(term).peekable()).collect();
        let merged = std::iter::from_fn(move || {
            let least = lists.iter_mut().filter_map(|list| list.peek().copied()).min()?;
            lists.iter_mut().for_each(|list| _ = list.next_if_eq(&least));
            Some(least)
        });
        let is_under = |key: &T, term| self.0.get(term).is_some_and(|keys| keys.contains(key));
        merged.filter(move |key| needs.groups().all(|group| group.iter().any(|term| is_under(key, term))))
    }
}
