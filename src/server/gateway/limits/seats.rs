//! A fixed number of connections. A newcomer always gets one, from whoever has the most.

use std::{
    collections::{BTreeMap, HashMap},
    hash::Hash,
    sync::Arc,
};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub struct Seats<K>(Arc<Mutex<Taken<K>>>);

struct Taken<K> {
    capacity: usize,
    count: usize,
    next_ticket: u64,
    /// Each owner's connections by ticket, and so the oldest first.
    by_owner: HashMap<K, BTreeMap<u64, CancellationToken>>,
}

/// Held until it is dropped.
pub struct Seat<K: Hash + Eq> {
    taken: Arc<Mutex<Taken<K>>>,
    owner: K,
    ticket: u64,
}

impl<K: Hash + Eq> Taken<K> {
    fn vacate(&mut self, owner: &K, ticket: u64) -> Option<CancellationToken> {
        let seats = self.by_owner.get_mut(owner)?;
        let eviction = seats.remove(&ticket)?;
        self.count -= 1;
        if seats.is_empty() {
            self.by_owner.remove(owner);
        }
        Some(eviction)
    }
}

impl<K: Hash + Eq + Clone> Seats<K> {
    pub fn new(capacity: usize) -> Self {
        Self(Arc::new(Mutex::new(Taken { capacity, count: 0, next_ticket: 0, by_owner: HashMap::new() })))
    }

    pub fn is_full(&self) -> bool {
        let taken = self.0.lock();
        taken.count >= taken.capacity
    }

    /// `eviction` is cancelled when this connection has to go.
    pub fn take(&self, owner: K, eviction: CancellationToken) -> Seat<K> {
        let mut taken = self.0.lock();
        if taken.count >= taken.capacity {
            let oldest = taken
                .by_owner
                .iter()
                .filter_map(|(owner, seats)| Some((owner, seats.len(), *seats.keys().next()?)));
            let loser = oldest.max_by_key(|(_, count, ticket)| (*count, std::cmp::Reverse(*ticket)));
            if let Some((owner, ticket)) = loser.map(|(owner, _, ticket)| (owner.clone(), ticket)) {
                taken.vacate(&owner, ticket).inspect(CancellationToken::cancel);
            }
        }
        let ticket = taken.next_ticket;
        taken.next_ticket += 1;
        taken.count += 1;
        taken.by_owner.entry(owner.clone()).or_default().insert(ticket, eviction);
        Seat { taken: self.0.clone(), owner, ticket }
    }
}

impl<K: Hash + Eq> Drop for Seat<K> {
    fn drop(&mut self) {
        self.taken.lock().vacate(&self.owner, self.ticket);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_evicts_its_own_oldest_connections() {
        let seats = Seats::new(3);
        let held = ["shop", "flood", "flood", "flood", "other"].map(|owner| {
            let eviction = CancellationToken::new();
            (seats.take(owner, eviction.clone()), eviction)
        });
        assert_eq!(held.each_ref().map(|(_, it)| it.is_cancelled()), [false, true, true, false, false]);
        drop(held);
        assert!(!seats.is_full() && seats.0.lock().by_owner.is_empty());
    }
}
