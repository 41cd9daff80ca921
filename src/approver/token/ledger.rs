//! The count of a limited token's uses, kept on its Secret and changed only by compare-and-swap.
//!
//! A use is reserved, then the Host is given the key, then the use is spent, and only then is the request
//! approved. After a crash at any point, the Host says what became of a reservation.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::api::{host::Host, identity::sha256_hex, subject::ObjectKey};

pub const ANNOTATION: &str = "hostgate.dev/ledger";

/// After this long, a reservation that nothing came of is taken to have lost its request.
const ABANDONED_AFTER: SignedDuration = SignedDuration::from_secs(20);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// One digest of Host and key for each use.
    spent: Vec<String>,
    reserved: Vec<Reservation>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reservation {
    host: ObjectKey,
    key: String,
    /// The revision that the write of the Host depends on; `None` if it is a create.
    host_version: Option<String>,
    time: Timestamp,
}

#[derive(Debug, PartialEq)]
pub enum Room {
    Free,
    /// The last uses are reserved, and may yet come back.
    Contended,
    Exhausted,
}

fn digest(host: &ObjectKey, key: &str) -> String {
    sha256_hex(format!("{host}\n{key}").as_bytes()).chars().take(24).collect()
}

fn version(host: Option<&Host>) -> Option<String> {
    host?.metadata.resource_version.clone()
}

impl Ledger {
    pub fn spent(&self) -> usize {
        self.spent.len()
    }

    pub fn has_paid_for(&self, host: &ObjectKey, key: &str) -> bool {
        self.spent.contains(&digest(host, key))
    }

    fn reservation(&self, host: &ObjectKey, key: &str) -> Option<usize> {
        self.reserved.iter().position(|reservation| reservation.host == *host && reservation.key == key)
    }

    pub fn reserved_hosts(&self) -> impl Iterator<Item = &ObjectKey> {
        self.reserved.iter().map(|reservation| &reservation.host)
    }

    pub fn room_for(&self, host: &ObjectKey, key: &str, uses: u32) -> Room {
        let uses = uses as usize;
        if self.spent.len() >= uses {
            Room::Exhausted
        } else if self.reservation(host, key).is_some() || self.spent.len() + self.reserved.len() < uses {
            Room::Free
        } else {
            Room::Contended
        }
    }

    pub fn reserve(&mut self, host: &ObjectKey, key: &str, stored: Option<&Host>, now: Timestamp) {
        if self.reservation(host, key).is_none() {
            self.reserved.push(Reservation {
                host: host.clone(),
                key: key.into(),
                host_version: version(stored),
                time: now,
            });
        }
    }

    pub fn spend(&mut self, host: &ObjectKey, key: &str) {
        if let Some(index) = self.reservation(host, key) {
            self.reserved.remove(index);
            self.spent.push(digest(host, key));
        }
    }

    /// Spends or frees the reservations for one Host, by how it was found after this ledger was read.
    pub fn settle(&mut self, host: &ObjectKey, stored: Option<&Host>, now: Timestamp) {
        let identity = stored.and_then(|stored| stored.spec.identity.as_ref());
        for key in identity.into_iter().flat_map(|identity| identity.keys()) {
            self.spend(host, &key.fingerprint);
        }
        // Once the Host has moved on, the write that a reservation was made for can only fail.
        self.reserved.retain(|reservation| {
            reservation.host != *host
                || (reservation.host_version == version(stored)
                    && now.duration_since(reservation.time) < ABANDONED_AFTER)
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::fixtures::{host, now};

    #[test]
    fn the_host_says_what_became_of_a_reservation() {
        let (name, other) = (ObjectKey::new("default", "box"), ObjectKey::new("default", "other"));
        let holding = |key: &str| {
            let identity = json!({"current": {"fingerprint": key}});
            Some(host("box", json!({"metadata": {"resourceVersion": "7"}, "spec": {"identity": identity}})))
        };
        for (stored, seconds, room) in [
            (holding("key"), 0, Room::Exhausted),
            (holding("rival"), 0, Room::Free),
            (None, 19, Room::Contended),
            (None, 20, Room::Free),
        ] {
            let mut ledger = Ledger::default();
            ledger.reserve(&name, "key", None, now());
            ledger.settle(&name, stored.as_deref(), now() + SignedDuration::from_secs(seconds));
            assert_eq!(ledger.room_for(&other, "key", 1), room, "{stored:?} {seconds}");
        }
    }
}
