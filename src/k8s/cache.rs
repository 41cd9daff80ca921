//! The objects of one kind, as last seen or written, shared by all controllers.
//!
//! kube's reflector has no index, and does not take in the answer to a write.

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
    time::Duration,
};

use kube::{
    Api, Client,
    api::{ApiResource, ListParams},
};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch::Sender;

use super::{
    clock,
    error::{explain, status},
    index::Index,
    indexed::Indexed,
    lenient::Lenient,
    outages::Outages,
    terms::Term,
    watch::{self, Change, is_older, is_served},
};
use crate::api::{names::annotation, subject::ObjectKey};

/// Hears of the old and the new revision. `None` is an object that is new, or gone.
type Subscriber<K> = dyn Fn(Option<&K>, Option<&K>) + Send + Sync;

/// Its subscriber is called until this is dropped. A cache outlives the controllers that read it.
#[must_use]
pub struct Subscription {
    _subscriber: Arc<dyn Send + Sync>,
}

struct Subscribers<K>(RwLock<Vec<Weak<Subscriber<K>>>>);

impl<K> Subscribers<K> {
    fn add(&self, subscriber: impl Fn(Option<&K>, Option<&K>) + Send + Sync + 'static) -> Subscription {
        let subscriber = Arc::new(subscriber);
        let mut all = self.0.write();
        all.retain(|known| known.strong_count() > 0);
        all.push(Arc::downgrade(&subscriber) as _);
        Subscription { _subscriber: subscriber }
    }

    fn call(&self, old: Option<&K>, new: Option<&K>) {
        self.0.read().iter().filter_map(Weak::upgrade).for_each(|subscriber| subscriber(old, new));
    }
}

/// Why a cache's contents cannot be relied on.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unlisted {
    /// The API server does not serve the kind.
    #[error("{0}")]
    Absent(String),
    #[error("{0}")]
    Failed(String),
}

pub struct Cache<K> {
    index: Mutex<Index<K>>,
    /// What the list that is under way has yet to name.
    unlisted: Mutex<BTreeSet<Arc<ObjectKey>>>,
    /// These exist. The index has their last readable revision, if there was one.
    unreadable: Mutex<BTreeSet<ObjectKey>>,
    keeps_all_annotations: bool,
    subscribers: Subscribers<K>,
    witnesses: Subscribers<K>,
    /// `None` until the first list has ended; then why the contents cannot be relied on, if so.
    listing: Sender<Option<Result<(), Unlisted>>>,
    /// The list is whole, and the watch is running.
    is_current: Sender<bool>,
    outages: Mutex<Outages>,
}

impl<K> Default for Cache<K> {
    fn default() -> Self {
        Self {
            index: Mutex::default(),
            unlisted: Mutex::default(),
            unreadable: Mutex::default(),
            keeps_all_annotations: false,
            subscribers: Subscribers(RwLock::default()),
            witnesses: Subscribers(RwLock::default()),
            listing: Sender::default(),
            is_current: Sender::default(),
            outages: Mutex::default(),
        }
    }
}

impl<K: Indexed> Cache<K> {
    /// By default it keeps only the annotations that hostgate reads, since an object can have 256 KiB of others.
    pub fn with_all_annotations() -> Self {
        Self { keeps_all_annotations: true, ..Self::default() }
    }

    pub fn get(&self, key: &ObjectKey) -> Option<Arc<K>> {
        self.index.lock().get(key)
    }

    /// Whether there is such an object, even if it cannot be read.
    pub fn has(&self, key: &ObjectKey) -> bool {
        self.get(key).is_some() || self.unreadable.lock().contains(key)
    }

    pub fn children_of(&self, parent: &ObjectKey) -> Vec<Arc<K>> {
        self.index.lock().children_of(parent)
    }

    pub fn under(&self, term: &Term) -> Vec<Arc<K>> {
        self.index.lock().under(term)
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

    /// Calls `subscriber` with every object as if it were new, now and after each outage, and with each change.
    pub fn subscribe(
        &self,
        subscriber: impl Fn(Option<&K>, Option<&K>) + Send + Sync + 'static,
    ) -> Subscription {
        let subscriber = Arc::new(subscriber);
        let shared = subscriber.clone();
        let subscription = self.subscribers.add(move |old, new| shared(old, new));
        self.replay_to(&*subscriber);
        subscription
    }

    /// Calls `witness` once for each change from now on. Nothing is replayed, and a first list is all changes.
    pub fn witness(&self, witness: impl Fn(Option<&K>, Option<&K>) + Send + Sync + 'static) -> Subscription {
        self.witnesses.add(witness)
    }

    /// Waits for the first try at a list, since nothing may be decided on half of one.
    pub async fn listed(&self) -> Result<(), Unlisted> {
        let _ = self.listing.subscribe().wait_for(Option::is_some).await;
        self.listing()
    }

    /// The same, without waiting.
    pub fn listing(&self) -> Result<(), Unlisted> {
        self.listing.borrow().clone().unwrap_or_else(|| Err(Unlisted::Failed("the list is under way".into())))
    }

    /// Waits until the cache is up to date. A standby's may not be, when it comes to lead after an outage.
    pub async fn synced(&self) {
        let _ = self.is_current.subscribe().wait_for(|is_current| *is_current).await;
    }

    /// The same, without waiting.
    pub fn is_synced(&self) -> bool {
        *self.is_current.borrow()
    }

    /// Tells the subscribers of these objects as if they were new, when something outside them has changed.
    pub fn replay(&self, is_wanted: impl Fn(&ObjectKey) -> bool) {
        let keys = Vec::from_iter(self.index.lock().keys().filter(|key| is_wanted(key)).cloned());
        keys.iter()
            .filter_map(|key| self.get(key))
            .for_each(|object| self.subscribers.call(None, Some(&object)));
    }

    /// Takes in the answer to a write or a live read, so that the next decision need not wait for the watch.
    pub fn refresh(&self, object: K) -> Arc<K> {
        self.put(object, |old, new| old.is_some_and(|old| is_older(old, new)))
    }

    /// Keeps the cache filled. It may be dropped and called again, with another API version.
    pub async fn follow(&self, api: Api<Lenient<K>>, selectors: ListParams) {
        watch::follow(api, selectors, |change| self.apply(change)).await;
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
        self.follow(Api::all_with(client.clone(), kind), ListParams::default()).await;
    }

    /// Empties the cache of a kind that is not installed.
    pub fn mark_absent(&self, why: &str) {
        self.listing.send_replace(Some(Err(Unlisted::Absent(why.into()))));
        self.keys().iter().for_each(|key| self.remove(key));
    }

    fn keys(&self) -> BTreeSet<Arc<ObjectKey>> {
        self.index.lock().keys().cloned().collect()
    }

    fn apply(&self, change: Change<K>) {
        match change {
            Change::ListBegan => {
                self.is_current.send_replace(false);
                let unreadable = Vec::from_iter(self.unreadable.lock().iter().cloned().map(Arc::new));
                *self.unlisted.lock() = self.keys().into_iter().chain(unreadable).collect();
            }
            Change::ListEnded => {
                let unlisted = std::mem::take(&mut *self.unlisted.lock());
                unlisted.iter().for_each(|key| self.remove(key));
            }
            Change::Listed(object) => {
                self.unlisted.lock().remove(&ObjectKey::of(&object));
                self.put(object, |_, _| true);
            }
            Change::Seen(object) => {
                _ = self.put(object, |old, new| old.is_none_or(|old| !is_older(new, old)))
            }
            Change::Unreadable { object, change } => {
                let key = ObjectKey::of(&object);
                self.unlisted.lock().remove(&key);
                match K::salvage(object) {
                    Some(object) => self.apply(change(object)),
                    None => _ = self.unreadable.lock().insert(key),
                }
            }
            Change::Gone(key) => self.remove(&key),
            Change::Synced => {
                self.outages.lock().end(clock::now());
                self.listing.send_replace(Some(Ok(())));
                self.is_current.send_replace(true);
                // Work that failed meanwhile need not wait out its backoff.
                self.replay_to(|old, new| self.subscribers.call(old, new));
            }
            Change::Interrupted(error) => {
                self.outages.lock().begin(clock::now());
                self.is_current.send_replace(false);
                // An outage passes, and stops writes too. A refusal would leave the cache stale for good.
                let code = status(error.as_ref()).map(|status| status.code);
                if code == Some(404) {
                    self.listing.send_replace(Some(Err(Unlisted::Absent(explain(&error)))));
                } else if code == Some(403) || self.listing().is_err() {
                    self.listing.send_replace(Some(Err(Unlisted::Failed(explain(&error)))));
                }
            }
        }
    }

    fn put(&self, mut object: K, is_wanted: impl Fn(Option<&K>, &K) -> bool) -> Arc<K> {
        let meta = object.meta_mut();
        // The bulk of most objects, and no decision reads it.
        meta.managed_fields = None;
        if let Some(annotations) = meta.annotations.as_mut().filter(|_| !self.keeps_all_annotations) {
            annotations.retain(|key, _| annotation::is_read_by_hostgate(key));
        }
        let object = Arc::new(object);
        let mut index = self.index.lock();
        if is_wanted(index.get(&ObjectKey::of(&*object)).as_deref(), &object) {
            let old = index.insert(object.clone());
            drop(index);
            self.notify(old.as_deref(), Some(&object));
        }
        object
    }

    fn remove(&self, key: &ObjectKey) {
        self.unreadable.lock().remove(key);
        let old = self.index.lock().remove(key);
        old.inspect(|old| self.notify(Some(old), None));
    }

    fn notify(&self, old: Option<&K>, new: Option<&K>) {
        self.witnesses.call(old, new);
        self.subscribers.call(old, new);
    }

    fn replay_to(&self, subscriber: impl Fn(Option<&K>, Option<&K>)) {
        self.keys().iter().filter_map(|key| self.get(key)).for_each(|object| subscriber(None, Some(&object)));
    }
}

#[cfg(test)]
impl<K: Indexed> Cache<K> {
    /// As if it had listed these.
    pub fn fill_for_tests(&self, objects: impl Iterator<Item = K>) {
        let listed = objects.map(Change::Listed);
        [Change::ListBegan]
            .into_iter()
            .chain(listed)
            .chain([Change::ListEnded, Change::Synced])
            .for_each(|it| self.apply(it));
    }

    pub fn add_for_tests(&self, object: K) {
        self.apply(Change::Listed(object));
    }
}

#[cfg(test)]
mod tests {
    use kube::ResourceExt;
    use serde_json::json;

    use super::*;
    use crate::api::{
        Cluster,
        fixtures::{cluster, host},
        host::Host,
    };

    #[test]
    fn a_new_list_reports_the_deletions_that_the_watch_missed() {
        let (cache, gone) = (Cache::<Host>::default(), Arc::new(Mutex::new(Vec::new())));
        let noted = gone.clone();
        let _witness = cache
            .witness(move |old, new| noted.lock().extend(old.filter(|_| new.is_none()).map(Host::name_any)));
        let begin_a_list = |names: &[&str]| {
            cache.apply(Change::ListBegan);
            names.iter().for_each(|name| cache.apply(Change::Listed(Host::clone(&host(name, json!({}))))));
        };
        begin_a_list(&["a", "b", "c"]);
        cache.apply(Change::ListEnded);
        begin_a_list(&["a"]);
        assert_eq!(cache.keys().len(), 3, "a list that broke off proves nothing");
        begin_a_list(&["b"]);
        cache.apply(Change::ListEnded);
        assert_eq!(*gone.lock(), ["a", "c"]);
    }

    #[test]
    fn a_subscriber_hears_of_what_is_there_once_and_of_nothing_after_it_is_dropped() {
        let (cache, heard) = (Cache::<Host>::default(), Arc::new(Mutex::new(Vec::new())));
        let add = |name| cache.apply(Change::Listed(Host::clone(&host(name, json!({})))));
        add("a");
        let [first, _second] = ["first", "second"].map(|who| {
            let heard = heard.clone();
            cache.subscribe(move |_, new| heard.lock().push(format!("{who} {}", new.unwrap().name())))
        });
        drop(first);
        add("b");
        assert_eq!(*heard.lock(), ["first a", "second a", "second b"]);
    }

    #[test]
    fn it_is_not_synced_while_its_watch_is_down_or_it_lists_again() {
        let cache = Cache::<Host>::default();
        let changes =
            [Change::Synced, Change::Interrupted(anyhow::anyhow!("down")), Change::Synced, Change::ListBegan];
        let synced = changes.map(|change| {
            cache.apply(change);
            futures::FutureExt::now_or_never(cache.synced()).is_some()
        });
        assert_eq!(synced, [true, false, true, false]);
    }

    #[test]
    fn other_peoples_annotations_are_not_kept_and_a_change_of_one_is_still_news() {
        let kept = |cache: Cache<Cluster>, note: &str| {
            let annotations = json!({
                "example.com/note": note, "not-hostgate.dev/note": note,
                "hostgate.dev/min-hosts": "2", "plans.hostgate.dev/members-joined": "a", "cluster.x-k8s.io/paused": "",
            });
            cache.put(cluster(json!({"metadata": {"annotations": annotations}})), |_, _| true)
        };
        let first = kept(Cache::default(), "1");
        assert_eq!(
            Vec::from_iter(first.annotations().keys()),
            ["cluster.x-k8s.io/paused", "hostgate.dev/min-hosts", "plans.hostgate.dev/members-joined"]
        );
        assert_eq!(["1", "2"].map(|note| first.decides_alike(&kept(Cache::default(), note))), [true, false]);
        assert_eq!(kept(Cache::with_all_annotations(), "1").annotation("example.com/note"), Some("1"));
    }
}
