//! The objects of one kind, as last seen or written, shared by all controllers.
//!
//! kube's reflector has no index, and does not take in the answer to a write.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use kube::{
    Api, Client,
    api::{ApiResource, ListParams},
};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::{
    error::{explain, status},
    index::{Index, Indexed},
    lenient::Lenient,
    outages::Outages,
    watch::is_served,
    watch::{Change, Watch, is_older},
};
use crate::api::subject::ObjectKey;

/// Hears of the old and the new revision. `None` is an object that is new, or gone.
type Subscriber<K> = Box<dyn Fn(Option<&K>, Option<&K>) + Send + Sync>;

pub struct Cache<K> {
    index: Mutex<Index<K>>,
    subscribers: RwLock<Vec<Subscriber<K>>>,
    witnesses: RwLock<Vec<Subscriber<K>>>,
    /// `None` until the first list has ended; then why the contents cannot be relied on, if so.
    listing: watch::Sender<Option<Result<(), String>>>,
    outages: Mutex<Outages>,
}

impl<K> Default for Cache<K> {
    fn default() -> Self {
        Self {
            index: Mutex::default(),
            subscribers: RwLock::default(),
            witnesses: RwLock::default(),
            listing: watch::Sender::default(),
            outages: Mutex::default(),
        }
    }
}

impl<K: Indexed> Cache<K> {
    pub fn get(&self, key: &ObjectKey) -> Option<Arc<K>> {
        self.index.lock().get(key)
    }

    pub fn children_of(&self, parent: &ObjectKey) -> Vec<Arc<K>> {
        self.index.lock().children_of(parent)
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<K>> {
        self.index.lock().in_namespace(namespace)
    }

    /// For several lookups that must agree.
    pub fn read<T>(&self, look: impl FnOnce(&Index<K>) -> T) -> T {
        look(&self.index.lock())
    }

    pub fn outages(&self) -> Outages {
        self.outages.lock().clone()
    }

    /// Calls `subscriber` for each change. After an outage it hears of every object again, as if it were new.
    pub fn subscribe(&self, subscriber: impl Fn(Option<&K>, Option<&K>) + Send + Sync + 'static) {
        self.subscribers.write().push(Box::new(subscriber));
        self.replay();
    }

    /// Calls `witness` once for each change from now on. Nothing is replayed, so call it after the first list.
    pub fn witness(&self, witness: impl Fn(Option<&K>, Option<&K>) + Send + Sync + 'static) {
        self.witnesses.write().push(Box::new(witness));
    }

    /// Waits for the first try at a list, since nothing may be decided on half of one.
    pub async fn listed(&self) -> Result<()> {
        let outcome = self.listing.subscribe().wait_for(Option::is_some).await?.clone();
        outcome.unwrap_or(Ok(())).map_err(|why| anyhow!(why))
    }

    /// Waits for a list that succeeds.
    pub async fn synced(&self) {
        let _ = self.listing.subscribe().wait_for(|outcome| matches!(outcome, Some(Ok(())))).await;
    }

    /// Takes in the answer to a write or a live read, so that the next decision need not wait for the watch.
    pub fn refresh(&self, object: K) -> Arc<K> {
        self.put(object, |old, new| old.is_some_and(|old| is_older(old, new)))
    }

    /// Keeps the cache filled. It may be dropped and called again, with the same `watch`.
    pub async fn follow(&self, watch: &mut Watch, api: Api<Lenient<K>>, selectors: ListParams) {
        watch.follow(api, selectors, |change| self.apply(change)).await;
    }

    /// The same for a kind whose CRD may be installed later, which is no error.
    pub async fn follow_once_served(&self, client: &Client, kind: &K::DynamicType) {
        let resource = ApiResource::erase::<K>(kind);
        while matches!(is_served(client, &resource).await, Ok(false)) {
            if self.listing.borrow().is_none() {
                tracing::info!(
                    kind = resource.kind,
                    version = resource.version,
                    "not installed; waiting for its CRD"
                );
            }
            self.mark_absent("their CRD is not installed");
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
        self.follow(&mut Watch::default(), Api::all_with(client.clone(), kind), ListParams::default()).await;
    }

    /// Empties the cache of a kind that is not installed.
    pub fn mark_absent(&self, why: &str) {
        let keys: Vec<ObjectKey> =
            self.read(|index| index.all().map(|object| ObjectKey::of(&**object)).collect());
        self.listing.send_replace(Some(Err(why.into())));
        keys.into_iter().for_each(|key| self.apply(Change::Gone(key)));
    }

    fn apply(&self, change: Change<K>) {
        match change {
            Change::Listed(object) => _ = self.put(object, |_, _| true),
            Change::Seen(object) => {
                _ = self.put(object, |old, new| old.is_none_or(|old| !is_older(new, old)))
            }
            Change::Gone(key) => {
                let old = self.index.lock().remove(&key);
                old.inspect(|old| self.notify(Some(old), None));
            }
            Change::Synced => {
                self.outages.lock().end(Timestamp::now());
                self.listing.send_replace(Some(Ok(())));
                // Work that failed meanwhile need not wait out its backoff.
                self.replay();
            }
            Change::Interrupted(error) => {
                self.outages.lock().begin(Timestamp::now());
                // An outage passes, and stops writes too. A refusal would leave the cache stale for good.
                let is_refused =
                    status(error.as_ref()).is_some_and(|status| matches!(status.code, 403 | 404));
                if is_refused || self.listing.borrow().is_none() {
                    self.listing.send_replace(Some(Err(explain(&error))));
                }
            }
        }
    }

    fn put(&self, mut object: K, is_wanted: impl Fn(Option<&K>, &K) -> bool) -> Arc<K> {
        // The bulk of most objects, and no decision reads it.
        object.meta_mut().managed_fields = None;
        let object = Arc::new(object);
        let mut index = self.index.lock();
        if is_wanted(index.get(&ObjectKey::of(&*object)).as_deref(), &object) {
            let old = index.insert(object.clone());
            drop(index);
            self.notify(old.as_deref(), Some(&object));
        }
        object
    }

    fn notify(&self, old: Option<&K>, new: Option<&K>) {
        self.witnesses.read().iter().for_each(|witness| witness(old, new));
        self.wake(old, new);
    }

    fn wake(&self, old: Option<&K>, new: Option<&K>) {
        self.subscribers.read().iter().for_each(|subscriber| subscriber(old, new));
    }

    fn replay(&self) {
        let all: Vec<Arc<K>> = self.read(|index| index.all().cloned().collect());
        all.iter().for_each(|object| self.wake(None, Some(object)));
    }
}
