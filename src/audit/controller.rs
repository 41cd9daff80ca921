//! Reports each change of a Host that the cache sees.

use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{Client, Resource};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::{
    Action, TARGET, authors,
    changes::{self, Change},
};
use crate::{
    api::{host::Host, subject::ObjectKey, text::printable},
    k8s::{
        cache::Cache,
        events::{self, EventType},
        watch::is_older,
    },
};

/// The log line is written at once. Events wait their turn, and beyond this many they are dropped.
const MAX_WAITING_EVENTS: usize = 20_000;
/// A change is mostly one of a chain that someone waits for, as from a join to a release. That goes first.
const EVENT_DELAY: Duration = Duration::from_millis(250);

type Events = mpsc::Sender<Box<(Instant, ObjectReference, Change)>>;

pub async fn run(client: &Client, cache: &Cache<Host>) {
    let (sender, mut waiting) = mpsc::channel(MAX_WAITING_EVENTS);
    cache.synced().await;
    cache.witness(move |old, new| match old.zip(new) {
        // It was deleted and made again while the watch was down.
        Some((before, after)) if before.metadata.uid != after.metadata.uid => {
            report(old, None, &sender);
            report(None, new, &sender);
        }
        Some((before, after)) if is_older(after, before) => {}
        _ => report(old, new, &sender),
    });
    // One at a time, so that on a busy API server they take next to nothing from the joins.
    while let Some(event) = waiting.recv().await {
        let (seen, about, Change { action, message }) = *event;
        sleep_until(seen + EVENT_DELAY).await;
        events::publish(client, about, EventType::Normal, action.name(), &message).await;
    }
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
