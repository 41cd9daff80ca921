//! What holds for any bytes in a request, and for any order of joins, crashes and retries.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    task::Poll,
};

use anyhow::{Result, ensure};
use futures::{FutureExt, future::LocalBoxFuture};
use jiff::{SignedDuration, Timestamp};
use proptest::{collection::vec, prelude::*, sample::Index};
use testbed::pkcs10::{Draft, armor};

use super::{
    admit::{Batch, Outcome, Store},
    csr::{inspect::Request, pkcs10},
    fixtures,
    token::{Ledger, Token},
};
use crate::{
    api::{
        denial::Reason,
        fixtures::{now, seeded},
        host::Host,
        subject::ObjectKey,
    },
    k8s::error::Outdated,
};

/// Compare-and-swap registers. Each access is a step of its own, before and after which anything may happen.
struct Registers {
    token: RefCell<Token>,
    hosts: RefCell<BTreeMap<ObjectKey, Host>>,
    verdicts: RefCell<BTreeMap<usize, Option<Reason>>>,
}

async fn step<T>(access: impl FnOnce() -> T) -> T {
    let pause = || {
        let mut paused = false;
        std::future::poll_fn(move |_| {
            if std::mem::replace(&mut paused, true) { Poll::Ready(()) } else { Poll::Pending }
        })
    };
    pause().await;
    let result = access();
    pause().await;
    result
}

fn next(version: &Option<String>) -> Option<String> {
    Some(format!("{}+", version.as_deref().unwrap_or_default()))
}

impl Store for Registers {
    async fn host(&self, key: &ObjectKey) -> Result<Option<Host>> {
        step(|| Ok(self.hosts.borrow().get(key).cloned())).await
    }

    async fn save_host(&self, old: Option<&Host>, new: &Host) -> Result<()> {
        step(|| {
            let (mut hosts, mut new) = (self.hosts.borrow_mut(), new.clone());
            ensure!(hosts.get(&ObjectKey::of(&new)) == old, Outdated);
            new.metadata.resource_version = next(&new.metadata.resource_version);
            hosts.insert(ObjectKey::of(&new), new);
            Ok(())
        })
        .await
    }

    async fn save_ledger(&self, read: &Token, ledger: &Ledger) -> Result<Option<String>> {
        step(|| {
            let mut token = self.token.borrow_mut();
            ensure!(token.version == read.version, Outdated);
            token.ledger = ledger.clone();
            token.version = next(&read.version);
            Ok(token.version.clone())
        })
        .await
    }
}

/// One replica's pass over those of the chosen requests that are still open.
async fn pass(registers: &Registers, requests: &[Request], chosen: u16, now: Timestamp) {
    let is_open =
        |index: &usize| chosen >> index & 1 == 1 && !registers.verdicts.borrow().contains_key(index);
    let open: Vec<usize> = (0..requests.len()).filter(is_open).collect();
    let token = step(|| registers.token.borrow().clone()).await;
    let batch = Batch { store: registers, checks: &[], default_namespace: "default", now };
    let outcomes =
        batch.admit(Ok(token), &open.iter().map(|index| &requests[*index]).collect::<Vec<_>>()).await;
    for (index, outcome) in open.into_iter().zip(outcomes.unwrap_or_default()) {
        let verdict = match outcome {
            Outcome::Approve => None,
            Outcome::Deny(denial) => Some(denial.reason),
            _ => continue,
        };
        step(|| _ = registers.verdicts.borrow_mut().entry(index).or_insert(verdict)).await;
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn any_order_of_joins_crashes_freezes_and_retries_keeps_to_the_uses(
        uses in 1..4_u32,
        asked in vec((0..5_u8, 0..2_u8), 1..10),
        schedule in vec((0..3_usize, 0..40_u8, any::<u16>()), 0..300),
    ) {
        let requests: Vec<Request> = asked.iter().enumerate().map(|(index, (name, key))| Request {
            uid: index.to_string(),
            ..fixtures::request(&format!("box-{name}"), &format!("key-{name}-{key}"))
        }).collect();
        let token = fixtures::token(uses).into();
        let registers = Registers { token, hosts: RefCell::default(), verdicts: RefCell::default() };
        let admitted = || -> BTreeSet<&str> {
            let verdicts = registers.verdicts.borrow();
            let approved = verdicts.iter().filter(|(_, denial)| denial.is_none());
            approved.map(|(index, _)| requests[*index].key.as_str()).collect()
        };

        let mut replicas: [Option<LocalBoxFuture<'_, ()>>; 3] = Default::default();
        let keyed = || registers.hosts.borrow().values().filter(|host| host.spec.identity.is_some()).count();
        let mut clock = now();
        for (replica, dice, chosen) in schedule {
            // Each replica that is under way has then been frozen for this long.
            if dice < 4 {
                clock += SignedDuration::from_secs(21);
            }
            let start = || pass(&registers, &requests, chosen, clock).boxed_local();
            let running = replicas[replica].get_or_insert_with(start);
            let crashes = dice == 0;
            if crashes || running.now_or_never().is_some() {
                replicas[replica] = None;
            }
            prop_assert!(admitted().len() <= registers.token.borrow().ledger.spent());
            prop_assert!(keyed() <= uses as usize);
        }
        drop(replicas);

        // One survivor finishes the work, late enough for abandoned reservations to come back.
        for minutes in 1..=12 {
            let later = clock + SignedDuration::from_mins(minutes);
            let mut last = pass(&registers, &requests, u16::MAX, later).boxed_local();
            while (&mut last).now_or_never().is_none() {}
        }
        let names: BTreeSet<u8> = asked.iter().map(|(name, _)| *name).collect();
        let expected = names.len().min(uses as usize);
        prop_assert_eq!(registers.verdicts.borrow().len(), requests.len());
        prop_assert_eq!(admitted().len(), expected);
        prop_assert_eq!(keyed(), expected);
        prop_assert_eq!(registers.token.borrow().ledger.spent(), expected);
    }

    #[test]
    fn a_mutated_request_never_panics_the_parser_nor_passes_for_another(
        edits in vec((any::<Index>(), any::<u8>(), 0..3_u8), 1..4),
    ) {
        let original = Draft::host("default", "box").der();
        let mut der = original.clone();
        for (place, byte, edit) in edits {
            let place = place.index(der.len());
            match edit {
                0 => der[place] = byte,
                1 => der.insert(place, byte),
                _ => _ = der.remove(place),
            }
        }
        prop_assert_eq!(pkcs10::parse(armor(&der).as_bytes()).is_ok(), der == original);
    }
}
