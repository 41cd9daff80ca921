//! Counts of Hosts, kept up to date change by change, since a look at each would unpack a large fleet.

use std::{collections::BTreeMap, iter::repeat_n};

use jiff::Timestamp;

use crate::{
    api::host::Host,
    server::{plans::roll, pool::state::State},
};

#[derive(Default)]
pub struct HostCounts {
    pub states: Counts<&'static str>,
    pub running_versions: Counts<String>,
    /// The versions in plans that hostgate vouches for.
    pub given_versions: Counts<String>,
    /// One for each ready Host: the second in which its certificate ends, if it has one.
    pub ready: Counts<Option<i64>>,
}

impl HostCounts {
    pub fn note(&mut self, old: Option<&Host>, new: Option<&Host>) {
        let expiry =
            |host: &Host| host.spec.identity.as_ref()?.certificate(host.last_credential()?)?.not_after;
        let hosts = [old, new];
        self.states.change(hosts.map(|host| Some(State::as_recorded(host?).into())));
        self.running_versions.change(hosts.map(|host| host?.applied_version().map(Into::into)));
        self.given_versions.change(hosts.map(|host| roll::verified_version(host?).map(Into::into)));
        let ready = hosts.map(|host| host.filter(|host| host.is_marked_ready()));
        self.ready.change(ready.map(|host| Some(expiry(host?).map(Timestamp::as_second))));
    }
}

/// How often each value occurs.
#[derive(Default)]
pub struct Counts<T>(BTreeMap<T, usize>);

impl<T: Ord> Counts<T> {
    fn change(&mut self, [old, new]: [Option<T>; 2]) {
        if let Some(new) = new {
            *self.0.entry(new).or_default() += 1;
        }
        if let Some((old, count @ 2..)) = old.and_then(|old| self.0.remove_entry(&old)) {
            self.0.insert(old, count - 1);
        }
    }

    pub fn total(&self) -> usize {
        self.0.values().sum()
    }

    /// Each as often as it occurs, the least first.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flat_map(|(value, count)| repeat_n(value, *count))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::fixtures::host;

    #[test]
    fn a_host_counts_once_in_the_state_that_it_was_last_seen_in() {
        let ready = host("a", json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}));
        let (silent, mut counts) = (host("a", json!({})), HostCounts::default());
        let mut note = |old: Option<&Host>, new: Option<&Host>| {
            counts.note(old, new);
            (Vec::from_iter(counts.states.values().copied()).join(" "), counts.ready.total())
        };
        assert_eq!(note(None, Some(&ready)), ("Ready".into(), 1));
        assert_eq!(note(None, Some(&ready)), ("Ready Ready".into(), 2));
        assert_eq!(note(Some(&ready), Some(&ready)), ("Ready Ready".into(), 2));
        assert_eq!(note(Some(&ready), Some(&silent)), ("NotReady Ready".into(), 1));
        assert_eq!(note(Some(&ready), None), ("NotReady".into(), 0));
    }
}
