//! A fixed number of connections. A newcomer gets one from whoever has the most, so a flood displaces only itself.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    hash::Hash,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// When a whole fleet dials at once, each that gets a seat has this long to show who it is. A TPM or a
/// satellite line needs seconds, and a handshake that is cut off is paid for again.
const SHORTEST_STAY: Duration = Duration::from_secs(5);

pub struct Seats<K>(Arc<Mutex<Taken<K>>>);

struct Taken<K> {
    capacity: usize,
    count: usize,
    next_ticket: u64,
    /// Each owner's connections by ticket, and so the oldest first.
    by_owner: HashMap<K, BTreeMap<u64, (Instant, CancellationToken)>>,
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
        let (_, eviction) = seats.remove(&ticket)?;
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

    /// `eviction` is cancelled when this connection has to go. `None` if nobody has more than a fair share, and all are new.
    pub fn take(&self, owner: K, eviction: CancellationToken, now: Instant) -> Option<Seat<K>> {
        self.take_if(owner, eviction, now, false)
    }

    /// The same, while the server is behind with those that it has: only someone's unfair share makes room.
    pub fn take_while_busy(&self, owner: K, eviction: CancellationToken, now: Instant) -> Option<Seat<K>> {
        self.take_if(owner, eviction, now, true)
    }

    fn take_if(&self, owner: K, eviction: CancellationToken, now: Instant, is_busy: bool) -> Option<Seat<K>> {
        let mut taken = self.0.lock();
        if taken.count >= taken.capacity || is_busy {
            let most =
                |(_, seats): &(&K, &BTreeMap<u64, _>)| (seats.len(), Reverse(seats.keys().next().copied()));
            let (loser, seats) = taken.by_owner.iter().max_by_key(most)?;
            let (&ticket, (since, _)) = seats.first_key_value()?;
            let is_fair = seats.len() <= taken.by_owner.get(&owner).map_or(0, BTreeMap::len) + 1;
            if is_fair && (is_busy || now - *since < SHORTEST_STAY) {
                return None;
            }
            let loser = loser.clone();
            taken.vacate(&loser, ticket).inspect(CancellationToken::cancel);
        }
        let ticket = taken.next_ticket;
        taken.next_ticket += 1;
        taken.count += 1;
        taken.by_owner.entry(owner.clone()).or_default().insert(ticket, (now, eviction));
        Some(Seat { taken: self.0.clone(), owner, ticket })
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
    fn a_crowd_does_not_cut_off_the_handshakes_under_way() {
        let (seats, now) = (Seats::new(2), Instant::now());
        let held = [1, 2, 3].map(|owner| seats.take(owner, CancellationToken::new(), now));
        assert_eq!(held.each_ref().map(Option::is_some), [true, true, false]);
    }

    #[test]
    fn a_busy_server_takes_a_newcomer_only_in_place_of_an_unfair_share() {
        let (seats, start) = (Seats::new(100), Instant::now());
        let _held = [0; 2].map(|_| seats.take("flood", CancellationToken::new(), start));
        let later = ["flood", "shop", "other"]
            .map(|owner| seats.take_while_busy(owner, CancellationToken::new(), start + SHORTEST_STAY));
        assert_eq!(later.each_ref().map(Option::is_some), [false, true, false]);
    }

    #[test]
    fn a_flood_displaces_only_its_own_connections_and_each_after_its_stay() {
        let (seats, start) = (Seats::new(4), Instant::now());
        let arrivals =
            [("shop", 0), ("flood", 0), ("flood", 0), ("flood", 0), ("flood", 0), ("other", 0), ("flood", 5)];
        let held = arrivals.map(|(owner, second)| {
            let eviction = CancellationToken::new();
            (seats.take(owner, eviction.clone(), start + Duration::from_secs(second)), eviction)
        });
        let is_seated = held.each_ref().map(|(seat, eviction)| seat.is_some() && !eviction.is_cancelled());
        assert_eq!(is_seated, [true, false, false, true, false, true, true]);
        drop(held);
        assert!(seats.0.lock().by_owner.is_empty());
    }
}
