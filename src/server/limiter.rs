//! A fixed budget for connections or for buffered bytes that stalled clients cannot use up.
//!
//! A newcomer always gets a permit. To make room, those that have held the most for the longest are evicted.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// Added to each age. Otherwise a burst of heavy newcomers would cost nothing yet, and evict a light holder.
const HEAD_START: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Limiter(Arc<Mutex<State>>);

struct State {
    capacity: usize,
    taken: usize,
    next_ticket: u64,
    holders: HashMap<u64, Holder>,
}

struct Holder {
    weight: usize,
    since: Instant,
    /// Dropping it tells the holder to leave.
    _eviction: oneshot::Sender<()>,
}

/// Held until it is dropped.
pub struct Permit {
    limiter: Limiter,
    ticket: u64,
}

/// Resolves when the holder has been evicted.
pub type Eviction = oneshot::Receiver<()>;

impl State {
    fn vacate(&mut self, ticket: u64) {
        self.taken -= self.holders.remove(&ticket).map_or(0, |holder| holder.weight);
    }

    fn costliest(&self, now: Instant) -> Option<u64> {
        let cost = |holder: &Holder| {
            (now.duration_since(holder.since) + HEAD_START).as_nanos() * holder.weight as u128
        };
        self.holders.iter().max_by_key(|(_, holder)| cost(holder)).map(|(ticket, _)| *ticket)
    }
}

impl Limiter {
    pub fn new(capacity: usize) -> Self {
        Self(Arc::new(Mutex::new(State { capacity, taken: 0, next_ticket: 0, holders: HashMap::new() })))
    }

    pub fn take(&self, weight: usize, now: Instant) -> (Permit, Eviction) {
        let (notice, eviction) = oneshot::channel();
        let mut state = self.0.lock();
        while state.taken + weight > state.capacity
            && let Some(ticket) = state.costliest(now)
        {
            state.vacate(ticket);
        }
        let ticket = state.next_ticket;
        state.next_ticket += 1;
        state.taken += weight;
        state.holders.insert(ticket, Holder { weight, since: now, _eviction: notice });
        (Permit { limiter: self.clone(), ticket }, eviction)
    }
}

impl Permit {
    /// Restarts the holder's age from `since`, which may be in the future.
    pub fn refresh(&self, since: Instant) {
        if let Some(holder) = self.limiter.0.lock().holders.get_mut(&self.ticket) {
            holder.since = since;
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.limiter.0.lock().vacate(self.ticket);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_of_heavy_newcomers_evicts_its_own_kind() {
        let (limiter, start) = (Limiter::new(512), Instant::now());
        let (_light, mut eviction) = limiter.take(1, start);
        let _burst = [128; 9].map(|weight| limiter.take(weight, start + Duration::from_secs(1)));
        assert_eq!(eviction.try_recv(), Err(oneshot::error::TryRecvError::Empty));
    }

    #[test]
    fn the_idlest_holder_makes_room_and_a_dropped_permit_is_free() {
        let (limiter, start) = (Limiter::new(2), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let evicted =
            |eviction: &mut Eviction| eviction.try_recv() == Err(oneshot::error::TryRecvError::Closed);
        let (busy, mut busy_eviction) = limiter.take(1, at(0));
        let (_idle, mut idle_eviction) = limiter.take(1, at(1));
        busy.refresh(at(2));
        let newcomer = limiter.take(1, at(3));
        assert!(evicted(&mut idle_eviction) && !evicted(&mut busy_eviction));
        drop(newcomer);
        let _next = limiter.take(1, at(4));
        assert!(!evicted(&mut busy_eviction));
    }
}
