//! What this process has just begun. It only saves writes: each of those is a compare-and-swap all the same.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::api::{host::Host, subject::ObjectKey};

/// An agent that expects a Machine asks every second, or every two if it is of 0.1.0.
const TIME_TO_FETCH: Duration = Duration::from_secs(3);

/// The Hosts that a Machine is reserving, so that the other workers do not all race for the first.
#[derive(Default)]
pub struct Reservations(Mutex<BTreeSet<ObjectKey>>);

/// It ends when this is dropped.
pub struct Reservation<'a>(&'a Reservations, ObjectKey);

impl Reservations {
    pub fn begin(&self, host: &Host) -> Reservation<'_> {
        self.0.lock().insert(ObjectKey::of(host));
        Reservation(self, ObjectKey::of(host))
    }

    /// Returns whether it left any out.
    pub fn leave_out(&self, hosts: &mut Vec<Arc<Host>>) -> bool {
        let (reserved, before) = (self.0.lock(), hosts.len());
        hosts.retain(|host| reserved.is_empty() || !reserved.contains(&ObjectKey::of(&**host)));
        hosts.len() < before
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

/// The Machines whose data was sealed a moment ago.
#[derive(Default)]
pub struct Deliveries(Mutex<BTreeMap<ObjectKey, Instant>>);

impl Deliveries {
    pub fn note(&self, machine: ObjectKey) {
        let mut all = self.0.lock();
        all.retain(|_, sealed| sealed.elapsed() < TIME_TO_FETCH);
        all.insert(machine, Instant::now());
    }

    pub fn patience_left(&self, machine: &ObjectKey) -> Option<Duration> {
        TIME_TO_FETCH.checked_sub(self.0.lock().get(machine)?.elapsed())
    }
}
