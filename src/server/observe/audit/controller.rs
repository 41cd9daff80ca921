//! Reports each change of a Host that the cache sees.

use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{Client, Resource};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout},
};

use super::TARGET;
use crate::{
    api::{
        audit::{
            action::Action,
            authors,
            changes::{self, Change},
        },
        host::Host,
        subject::ObjectKey,
        text::printable,
    },
    k8s::{
        cache::Cache,
        events::{self, EventType},
        watch::is_older,
    },
};

/// The log line is written at once. Events wait their turn, and beyond this many they are dropped.
const MAX_WAITING_EVENTS: usize = 20_000;
const LONG_BACKLOG: usize = 2000;
/// A change is mostly one of a chain that someone waits for, as from a join to a release. That goes first.
const EVENT_DELAY: Duration = Duration::from_millis(250);
const EVENT_TIMEOUT: Duration = Duration::from_mins(1);

type Event = (Instant, ObjectReference, Change);
type Events = mpsc::Sender<Box<Event>>;

pub async fn run(client: &Client, cache: &Cache<Host>) {
    let (sender, mut waiting) = mpsc::channel(MAX_WAITING_EVENTS);
    cache.synced().await;
    let _subscription = cache.witness(move |old, new| match old.zip(new) {
        // It was deleted and made again while the watch was down.
        Some((before, after)) if before.metadata.uid != after.metadata.uid => {
            report(old, None, &sender);
            report(None, new, &sender);
        }
        Some((before, after)) if is_older(after, before) => {}
        _ => report(old, new, &sender),
    });
    loop {
        // One at a time takes next to nothing from the joins on a busy API server, but must not end in a loss.
        let (at_once, mut events) = (if waiting.len() < LONG_BACKLOG { 1 } else { 8 }, Vec::new());
        if waiting.recv_many(&mut events, at_once).await == 0 {
            return;
        }
        join_all(events.into_iter().map(|event| publish(client, *event))).await;
    }
}

async fn publish(client: &Client, (seen, about, Change { action, message }): Event) {
    sleep_until(seen + EVENT_DELAY).await;
    // One answer that stalls must not hold up all later Events.
    let _ =
        timeout(EVENT_TIMEOUT, events::publish(client, about, EventType::Normal, action.name(), &message))
            .await;
}

fn report(old: Option<&Host>, new: Option<&Host>, events: &Events) {
    let Some(host) = new.or(old) else { return };
    for Change { action, message } in changes::between(old, new) {
        let by = new.and_then(|new| authors::between(old, new, action)).map(|user| printable(&user, 256));
        let (key, message) = (ObjectKey::of(host), printable(&message, 600));
        // The approver logs those two, with the request.
        if !matches!(action, Action::Joined | Action::Renewed) {
            tracing::info!(target: TARGET, action = action.name(), host = %key, by, "{message}");
        }
        let message = by.map_or_else(|| message.clone(), |user| format!("{message} (by {user})"));
        if new.is_some()
            && events
                .try_send((Instant::now(), host.object_ref(&()), Change { action, message }).into())
                .is_err()
        {
            tracing::warn!(host = %key, reason = action.name(), "dropping an Event, since too many are waiting");
        }
    }
}
