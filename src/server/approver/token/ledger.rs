//! The count of a limited token's uses, kept on the token and changed only by compare-and-swap.
//!
//! A use is reserved, then the Host is given the key, then the use is spent, and only then is the request
//! approved. After a crash at any point, the Host says what became of a reservation.
//!
//! Time frees no reservation, since a frozen replica's write can land at any time. Only a change of the Host does.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

pub use crate::api::join_token::Ledger;
use crate::api::{
    host::Host, identity::sha256_hex, join_token::Reservation, names::annotation::FENCED_REVISION,
    subject::ObjectKey,
};

pub const ANNOTATION: &str = "hostgate.dev/ledger";

/// After this long, a reservation that nothing came of is taken to have lost its request, and may be fenced.
const ABANDONED_AFTER: SignedDuration = SignedDuration::from_secs(20);

impl Reservation {
    /// Also if it was made by a clock that is ahead: to be early is safe.
    fn is_abandoned(&self, now: Timestamp) -> bool {
        now.duration_since(self.time).abs() >= ABANDONED_AFTER
    }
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
    pub fn settle(&mut self, host: &ObjectKey, stored: Option<&Host>) {
        let identity = stored.and_then(|stored| stored.spec.identity.as_ref());
        for key in identity.into_iter().flat_map(|identity| identity.keys()) {
            self.spend(host, &key.fingerprint);
        }
        // Once the Host has moved on, the write that a reservation was made for can only fail.
        self.reserved
            .retain(|reservation| reservation.host != *host || reservation.host_version == version(stored));
    }

    /// A BYOH host has no namespace and no Host. Its late approval is stopped by the swap that would spend its use.
    pub fn free_abandoned_without_a_host(&mut self, now: Timestamp) {
        self.reserved
            .retain(|reservation| !reservation.host.namespace.is_empty() || !reservation.is_abandoned(now));
    }

    /// The Hosts whose reservations nothing has come of.
    pub fn abandoned(&self, now: Timestamp) -> BTreeSet<&ObjectKey> {
        self.reserved.iter().filter(|it| it.is_abandoned(now)).map(|it| &it.host).collect()
    }
}

/// The Host, changed so that no write which depends on `stored` can succeed. Only a Host stops a late create.
pub fn fenced(name: &ObjectKey, stored: Option<&Host>) -> Host {
    let mut host = stored.cloned().unwrap_or_else(|| Host::named(name));
    host.annotations_mut().insert(FENCED_REVISION.into(), version(stored).unwrap_or_default());
    host
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::fixtures::{host, now};

    #[test]
    fn the_host_says_what_became_of_a_reservation() {
        let (name, other) = (ObjectKey::new("default", "box"), ObjectKey::new("default", "other"));
        let at = |revision: &str, key: Option<&str>| {
            let spec = json!({"identity": key.map(|key| json!({"current": {"fingerprint": key}}))});
            Some(host("box", json!({"metadata": {"resourceVersion": revision}, "spec": spec})))
        };
        for (before, stored, room) in [
            (None, at("7", Some("key")), Room::Exhausted),
            (None, at("7", Some("rival")), Room::Free),
            (None, None, Room::Contended),
            (None, at("7", None), Room::Free),
            (at("7", None), at("7", None), Room::Contended),
            (at("7", None), at("8", None), Room::Free),
            (at("7", None), None, Room::Free),
        ] {
            let mut ledger = Ledger::default();
            ledger.reserve(&name, "key", before.as_deref(), Timestamp::UNIX_EPOCH);
            ledger.settle(&name, stored.as_deref());
            assert_eq!(ledger.room_for(&other, "key", 1), room, "{before:?} {stored:?}");
        }
    }

    #[test]
    fn a_stored_reservation_is_abandoned_after_twenty_seconds_by_any_clock() {
        let reservation = json!({"host": {"namespace": "default", "name": "box"}, "key": "k", "hostVersion": null, "time": now()});
        let ledger: Ledger = serde_json::from_value(json!({"spent": [], "reserved": [reservation]})).unwrap();
        let abandoned = |seconds| ledger.abandoned(now() + SignedDuration::from_secs(seconds)).len();
        assert_eq!([0, 19, 20, -3600].map(abandoned), [0, 0, 1, 1]);
    }
}
