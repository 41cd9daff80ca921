//! A fixed budget for connections or for buffered bytes that stalled clients cannot use up.
//!
//! A newcomer always gets a seat. To make room, those that have held the most for the longest are evicted.

use std::{collections::HashMap, sync::Arc, time::Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;

#[derive(Clone)]
pub struct Seats(Arc<Mutex<Room>>);

struct Room {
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
pub struct Seat {
    seats: Seats,
    ticket: u64,
}

/// Resolves when the seat has been given to another.
pub type Eviction = oneshot::Receiver<()>;

impl Room {
    fn vacate(&mut self, ticket: u64) {
        self.taken -= self.holders.remove(&ticket).map_or(0, |holder| holder.weight);
    }

    fn costliest(&self, now: Instant) -> Option<u64> {
        let cost = |holder: &Holder| now.duration_since(holder.since).as_nanos() * holder.weight as u128;
        self.holders.iter().max_by_key(|(_, holder)| cost(holder)).map(|(ticket, _)| *ticket)
    }
}

impl Seats {
    pub fn new(capacity: usize) -> Self {
        Self(Arc::new(Mutex::new(Room { capacity, taken: 0, next_ticket: 0, holders: HashMap::new() })))
    }

    pub fn take(&self, weight: usize, now: Instant) -> (Seat, Eviction) {
        let (notice, eviction) = oneshot::channel();
        let mut room = self.0.lock();
        while room.taken + weight > room.capacity
            && let Some(ticket) = room.costliest(now)
        {
            room.vacate(ticket);
        }
        let ticket = room.next_ticket;
        room.next_ticket += 1;
        room.taken += weight;
        room.holders.insert(ticket, Holder { weight, since: now, _eviction: notice });
        (Seat { seats: self.clone(), ticket }, eviction)
    }
}

impl Seat {
    /// Counts the holder as new until `since`, because it has done something useful.
    pub fn refresh(&self, since: Instant) {
        if let Some(holder) = self.seats.0.lock().holders.get_mut(&self.ticket) {
            holder.since = since;
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.seats.0.lock().vacate(self.ticket);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_idlest_holder_makes_room_and_a_dropped_seat_is_free() {
        let (seats, start) = (Seats::new(2), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let evicted =
            |eviction: &mut Eviction| eviction.try_recv() == Err(oneshot::error::TryRecvError::Closed);
        let (busy, mut busy_eviction) = seats.take(1, at(0));
        let (_idle, mut idle_eviction) = seats.take(1, at(1));
        busy.refresh(at(2));
        let newcomer = seats.take(1, at(3));
        assert!(evicted(&mut idle_eviction) && !evicted(&mut busy_eviction));
        drop(newcomer);
        let _next = seats.take(1, at(4));
        assert!(!evicted(&mut busy_eviction));
    }
}
