//! Keeps what hostgate derives on each Host up to date: its `Ready` condition, its identity and its handover.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use kube::Client;
use serde_json::json;

use super::{handover, on_news, state::ReadyRule};
use crate::{
    api::{host::Host, subject::ObjectKey},
    k8s::{clock, queue::Queue},
    store::{caches::Caches, hosts},
};

const WORKERS: usize = 8;

pub async fn run(client: &Client, caches: &Caches, timeout: Duration) {
    let cache = &caches.hosts;
    let queue = Arc::new(Queue::default());
    let waker = queue.clone();
    let _subscription = on_news(cache, timeout, move |host| waker.add(ObjectKey::of(host)));
    cache.synced().await;
    queue.run("hosts", WORKERS, |key| reconcile(client, caches, timeout, key)).await;
}

async fn reconcile(
    client: &Client,
    caches: &Caches,
    timeout: Duration,
    key: ObjectKey,
) -> Result<Option<Duration>> {
    let cache = &caches.hosts;
    let Some(mut host) = cache.get(&key) else { return Ok(None) };
    // Admission goes by the last report already. A backup holds only the spec, so that must say the same.
    let mut tidied = handover::record::labelled(Host::clone(&host), clock::now());
    tidied.spec.identity = host.identity();
    if tidied != *host {
        hosts::save_through(cache, client, &host, &tidied).await?;
        host = cache.get(&key).unwrap_or(host);
    }
    let rule = ReadyRule::now(caches, timeout);
    if handover::record::has_stale_text(&host, rule.now) {
        let without_text = json!({ "handover": { "sealed": null } });
        host = cache.refresh(hosts::patch_status_of(client, &host, without_text).await?);
    }
    if rule.stays_cloned_for(&host) == Some(Duration::ZERO) {
        host = cache.refresh(hosts::patch_status_of(client, &host, json!({ "clonedAt": null })).await?);
    }
    // The silence may be the watch's and not the host's, so the API server has the last word.
    if rule.new_ready_condition(&host).is_some_and(|condition| !condition.is_true()) {
        let Some(live) = hosts::get(client, &key).await? else { return Ok(None) };
        host = cache.refresh(live);
        caches.heartbeats.confirm(cache).await?;
    }
    if let Some(condition) = rule.new_ready_condition(&host) {
        let revision = host.metadata.resource_version.as_deref().filter(|_| !condition.is_true());
        cache.refresh(hosts::apply_condition(client, &key, revision, &condition).await?);
    }
    let timers =
        [rule.changes_in(&host), rule.stays_cloned_for(&host), handover::record::expires_in(&host, rule.now)];
    Ok(timers.into_iter().flatten().min())
}
