//! The links that this replica holds, and which Hosts it has lately heard on them.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use super::{account::Account, refusal::Refusal, streams::Streams};
use crate::{
    api::{host::Host, subject::ObjectKey},
    k8s::{
        cache::{Cache, Subscription},
        watch::is_older,
    },
    server::observe::metrics::METRICS,
    store::heartbeats::{self, HostHash, MAX_HOSTS_IN_A_LEASE},
};

/// A renewal takes two, and a link that has died unnoticed or a copy of the box some more.
const MAX_LINKS_OF_A_HOST: usize = 4;

pub struct Links {
    max_links: usize,
    held: Mutex<LinkTable>,
    /// It outlasts a link, so that one which is cut counts no less than one which falls silent.
    heard: Mutex<HashMap<HostHash, Instant>>,
    /// Whether this replica's Lease is being renewed. Without that, a link keeps no Host ready.
    is_open: watch::Sender<bool>,
}

#[derive(Default)]
struct LinkTable {
    count: usize,
    /// The oldest first.
    by_host: HashMap<ObjectKey, Vec<Arc<Signals>>>,
}

/// What a link is told from outside.
#[derive(Default)]
pub struct Signals {
    pub host_changed: Notify,
    pub close: Notify,
    pub streams: Arc<Streams>,
    is_former_host: bool,
}

/// A link's place, until it is dropped.
pub struct Registration<'a> {
    links: &'a Links,
    host: ObjectKey,
    pub signals: Arc<Signals>,
}

impl Links {
    pub fn new(max_links: usize) -> Self {
        METRICS.max_links.set(max_links.try_into().unwrap_or(i64::MAX));
        Self { max_links, held: Mutex::default(), heard: Mutex::default(), is_open: watch::Sender::default() }
    }

    /// Tells each link of the changes to its Host, until the subscription is dropped.
    pub fn follow(self: &Arc<Self>, hosts: &Cache<Host>) -> Subscription {
        let links = self.clone();
        hosts.witness(move |old, new| {
            let Some(host) = new.or(old).map(ObjectKey::of) else { return };
            // A restore of etcd has brought back an old report.
            if old.zip(new).is_some_and(|(old, new)| is_older(new, old)) {
                links.heard.lock().remove(&heartbeats::hash(&host));
            }
            links
                .held
                .lock()
                .by_host
                .get(&host)
                .into_iter()
                .flatten()
                .for_each(|link| link.host_changed.notify_one());
        })
    }

    pub fn register(&self, host: &ObjectKey, account: &Account) -> Option<Registration<'_>> {
        if !self.is_open() {
            return None;
        }
        let signals = Arc::new(Signals {
            is_former_host: matches!(account, Account::FormerHost(_)),
            ..Signals::default()
        });
        let mut held = self.held.lock();
        let siblings = held.by_host.get(host).into_iter().flatten();
        let siblings =
            Vec::from_iter(siblings.filter(|link| link.is_former_host == signals.is_former_host).cloned());
        if let Some(oldest) = siblings.first().filter(|_| siblings.len() >= MAX_LINKS_OF_A_HOST) {
            Refusal::Evicted.count();
            oldest.close.notify_one();
            held.remove(host, oldest);
        }
        if held.count >= self.max_links {
            Refusal::Full.count();
            return None;
        }
        held.count += 1;
        held.by_host.entry(host.clone()).or_default().push(signals.clone());
        METRICS.links.inc();
        METRICS.links_opened.inc();
        Some(Registration { links: self, host: host.clone(), signals })
    }

    /// Of each link of this Host, the newest first: an older one may have died unnoticed.
    pub fn streams_of(&self, host: &ObjectKey) -> Vec<Arc<Streams>> {
        self.held
            .lock()
            .by_host
            .get(host)
            .into_iter()
            .flatten()
            .rev()
            .map(|link| link.streams.clone())
            .collect()
    }

    pub fn is_open(&self) -> bool {
        *self.is_open.borrow()
    }

    pub async fn until_open(&self) {
        let _ = self.is_open.subscribe().wait_for(|is_open| *is_open).await;
    }

    pub fn set_open(&self, is_open: bool) {
        self.is_open.send_replace(is_open);
        if !is_open {
            self.close_all();
        }
    }

    pub fn close_all(&self) {
        self.held.lock().by_host.values().flatten().for_each(|link| link.close.notify_one());
    }

    /// Those heard within `window`. If links have come and gone and there are too many, the latest.
    pub fn lately_heard(&self, window: Duration) -> Vec<HostHash> {
        let (mut heard, now) = (self.heard.lock(), Instant::now());
        heard.retain(|_, time| now - *time <= window);
        let mut hosts = Vec::from_iter(heard.iter().map(|(host, time)| (now - *time, *host)));
        drop(heard);
        hosts.sort_unstable();
        hosts.into_iter().take(MAX_HOSTS_IN_A_LEASE).map(|(_, host)| host).collect()
    }
}

impl LinkTable {
    fn remove(&mut self, host: &ObjectKey, link: &Arc<Signals>) {
        let Some(links) = self.by_host.get_mut(host) else { return };
        let Some(place) = links.iter().position(|other| Arc::ptr_eq(other, link)) else { return };
        links.remove(place);
        if links.is_empty() {
            self.by_host.remove(host);
        }
        self.count -= 1;
        METRICS.links.dec();
    }
}

impl Registration<'_> {
    /// The box is alive, and its Host has its report.
    pub fn note_heartbeat(&self) {
        self.links.heard.lock().insert(heartbeats::hash(&self.host), Instant::now());
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.links.held.lock().remove(&self.host, &self.signals);
    }
}
