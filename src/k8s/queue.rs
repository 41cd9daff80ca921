//! A work queue. A key is queued once and worked on by one worker at a time. Namespaces take turns, so that the
//! backlog of one holds up no other.
//!
//! kube's `Controller` is tied to one kind and its own store, and the keys here are also namespaces and senders.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    fmt::Debug,
    hash::Hash,
    sync::{Arc, LazyLock},
    time::Duration,
};

use anyhow::{Result, anyhow};
use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use prometheus_client::metrics::{counter::Counter, family::Family};
use tokio::{
    sync::Notify,
    task::yield_now,
    time::{Instant, sleep_until, timeout},
};
use tracing::Instrument;

use super::{
    backoff::Backoff,
    error::{explain, is_lost_race},
};
use crate::api::subject::ObjectKey;

const WORK_TIMEOUT: Duration = Duration::from_secs(60);
/// The controllers share a thread, and work that writes nothing never waits.
const TIME_SLICE: Duration = Duration::from_millis(2);

/// The failures that will be retried, by controller.
pub static ERRORS: LazyLock<Family<[(&str, &str); 1], Counter>> = LazyLock::new(Family::default);

pub trait Key: Ord + Hash + Clone + Debug {
    fn namespace(&self) -> &str;
}

impl Key for ObjectKey {
    fn namespace(&self) -> &str {
        &self.namespace
    }
}

/// The delays for what passes in a moment, such as a lost race.
pub fn retry_delays() -> Backoff {
    Backoff::new(Duration::from_millis(3), Duration::from_secs(3))
}

/// The delays between tries of one key. A refusal can last for weeks, so its delays grow to minutes.
struct Retries {
    races: Backoff,
    failures: Backoff,
}

impl Default for Retries {
    fn default() -> Self {
        Self {
            races: retry_delays(),
            failures: Backoff::new(Duration::from_millis(500), Duration::from_mins(2)),
        }
    }
}

impl Retries {
    fn after(&mut self, error: &anyhow::Error) -> Duration {
        if is_lost_race(error) { self.races.next() } else { self.failures.next() }
    }
}

/// Logs and counts a failure that will be retried. A lost race is routine.
pub fn note_failure(controller: &'static str, key: &impl Debug, error: &anyhow::Error) {
    if !is_lost_race(error) {
        ERRORS.get_or_create(&[("controller", controller)]).inc();
        tracing::warn!(controller, ?key, error = explain(error), "failed; will try again");
    }
}

pub struct Queue<K> {
    state: Mutex<State<K>>,
    changed: Notify,
}

/// A key is in several of these, and there can be one for each Host, so they share it.
struct State<K> {
    /// By namespace, first in, first out.
    ready: HashMap<String, VecDeque<Arc<K>>>,
    /// The namespaces in `ready`.
    turns: VecDeque<String>,
    /// In `ready`, or to go there when its worker has finished.
    wanted: HashSet<Arc<K>>,
    active: HashSet<Arc<K>>,
    timers: BTreeSet<(Instant, Arc<K>)>,
    deadlines: HashMap<Arc<K>, Instant>,
}

impl<K: Key> State<K> {
    fn add(&mut self, key: Arc<K>) {
        let key = self.deadlines.get_key_value(&key).map_or(key, |(known, _)| known.clone());
        if self.wanted.insert(key.clone()) && !self.active.contains(&key) {
            self.line_up(key);
        }
    }

    fn line_up(&mut self, key: Arc<K>) {
        let line = self.ready.entry(key.namespace().into()).or_default();
        self.turns.extend(line.is_empty().then(|| key.namespace().into()));
        line.push_back(key);
    }

    fn take(&mut self) -> Option<Arc<K>> {
        let namespace = self.turns.pop_front()?;
        let line = self.ready.get_mut(&namespace)?;
        let key = line.pop_front()?;
        if line.is_empty() {
            self.ready.remove(&namespace);
        } else {
            self.turns.push_back(namespace);
        }
        self.wanted.remove(&key);
        self.active.insert(key.clone());
        Some(key)
    }

    fn finish(&mut self, key: Arc<K>, again: Option<Instant>) {
        self.active.remove(&key);
        if let Some(old) = self.deadlines.remove(&key) {
            self.timers.remove(&(old, key.clone()));
        }
        if self.wanted.contains(&key) {
            self.line_up(key);
        } else if let Some(deadline) = again {
            self.deadlines.insert(key.clone(), deadline);
            self.timers.insert((deadline, key));
        }
    }

    /// Queues the keys that are due, and returns the next deadline.
    fn ring(&mut self, now: Instant) -> Option<Instant> {
        while self.timers.first()?.0 <= now {
            let (_, key) = self.timers.pop_first()?;
            self.deadlines.remove(&key);
            self.add(key);
        }
        self.timers.first().map(|(deadline, _)| *deadline)
    }
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        let state = State {
            ready: HashMap::new(),
            turns: VecDeque::new(),
            wanted: HashSet::new(),
            active: HashSet::new(),
            timers: BTreeSet::new(),
            deadlines: HashMap::new(),
        };
        Self { state: Mutex::new(state), changed: Notify::new() }
    }
}

impl<K: Key> Queue<K> {
    pub fn add(&self, key: K) {
        self.state.lock().add(key.into());
        self.changed.notify_one();
    }

    /// Returns false if it is queued or being worked on already.
    pub fn add_if_idle(&self, key: &K) -> bool {
        let state = self.state.lock();
        let is_idle = !state.wanted.contains(key) && !state.active.contains(key);
        drop(state);
        if is_idle {
            self.add(key.clone());
        }
        is_idle
    }

    /// Unless it is due by itself before then.
    pub fn add_after(&self, key: K, delay: Duration) {
        let (mut state, deadline) = (self.state.lock(), Instant::now() + delay);
        // The end of the work on a key clears its deadline.
        if state.active.contains(&key) {
            state.add(key.into());
        } else if !state.deadlines.contains_key(&key) {
            let key = Arc::new(key);
            state.deadlines.insert(key.clone(), deadline);
            state.timers.insert((deadline, key));
            self.changed.notify_one();
        }
    }

    /// Works for ever. `work` returns when it wants the key again; a failure is retried with backoff.
    ///
    /// Nothing is spawned, so dropping this future stops all work at once.
    pub async fn run<Work>(&self, controller: &'static str, workers: usize, work: impl Fn(K) -> Work)
    where
        Work: Future<Output = Result<Option<Duration>>>,
    {
        // A counter that starts at zero shows its first failure as an increase.
        ERRORS.get_or_create(&[("controller", controller)]).inc_by(0);
        let mut running = FuturesUnordered::new();
        let mut failing: HashMap<Arc<K>, Retries> = HashMap::new();
        let mut yielded = Instant::now();
        loop {
            if yielded.elapsed() > TIME_SLICE {
                yield_now().await;
                yielded = Instant::now();
            }
            let deadline = self.state.lock().ring(Instant::now());
            while running.len() < workers {
                let Some(key) = self.state.lock().take() else { break };
                let attempt = timeout(WORK_TIMEOUT, work(K::clone(&key)))
                    .instrument(tracing::info_span!("reconcile", object = ?key));
                running.push(async { (key, attempt.await.unwrap_or_else(|_| Err(anyhow!("timed out")))) });
            }
            tokio::select! {
                Some((key, outcome)) = running.next() => {
                    let again = match outcome {
                        Ok(again) => {
                            failing.remove(&key);
                            again
                        }
                        Err(error) => {
                            note_failure(controller, &key, &error);
                            Some(failing.entry(key.clone()).or_default().after(&error))
                        }
                    };
                    self.state.lock().finish(key, again.map(|delay| Instant::now() + delay));
                }
                () = self.changed.notified() => {}
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A key's first letter is its namespace.
    impl Key for &str {
        fn namespace(&self) -> &str {
            &self[..1]
        }
    }

    fn state_with(keys: &'static str) -> State<&'static str> {
        let mut state = Queue::default().state.into_inner();
        keys.split_whitespace().for_each(|key| state.add(key.into()));
        state
    }

    fn take(state: &mut State<&'static str>, count: usize) -> String {
        Vec::from_iter((0..count).map(|_| state.take().map_or("-", |key| *key))).join(" ")
    }

    #[test]
    fn a_key_added_while_it_is_worked_on_waits_for_its_worker_and_then_goes_last() {
        let mut state = state_with("a1 a1 a2 a3");
        assert_eq!(take(&mut state, 1), "a1");
        state.add("a1".into());
        assert_eq!(take(&mut state, 1), "a2");
        state.finish("a1".into(), None);
        assert_eq!(take(&mut state, 3), "a3 a1 -");
    }

    #[test]
    fn namespaces_take_turns() {
        assert_eq!(take(&mut state_with("a1 a2 a3 a4 b1 c1 b2"), 8), "a1 b1 c1 a2 b2 a3 a4 -");
    }

    #[test]
    fn a_refusal_is_soon_retried_only_every_few_minutes_and_a_lost_race_at_once() {
        let mut retries = Retries::default();
        let delays: Vec<Duration> = (0..20).map(|_| retries.after(&anyhow!("refused"))).collect();
        assert!(delays[..7].iter().sum::<Duration>() > Duration::from_mins(1), "{delays:?}");
        assert!((120..=240).contains(&delays[19].as_secs()), "{delays:?}");
        assert!(retries.after(&crate::k8s::error::Outdated.into()) < Duration::from_millis(10));
    }

    #[test]
    fn a_key_has_one_timer() {
        let (mut state, now) = (state_with(""), Instant::now());
        let at = |seconds| now + Duration::from_secs(seconds);
        state.finish("a".into(), Some(at(1)));
        state.finish("a".into(), Some(at(5)));
        assert_eq!((state.ring(at(2)), take(&mut state, 1)), (Some(at(5)), "-".into()));
        assert_eq!((state.ring(at(5)), take(&mut state, 1)), (None, "a".into()));
    }
}
