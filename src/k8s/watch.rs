//! A watch that outlasts errors, and reports the deletions that it missed meanwhile.

use std::{collections::HashSet, fmt::Debug, mem, pin::pin, time::Duration};

use futures::TryStreamExt;
use kube::{
    Api, Client, Resource,
    api::{ApiResource, ListParams},
    core::DynamicResourceScope,
    runtime::watcher::{
        Event, {self},
    },
};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

use super::{error::explain, lenient::Lenient};
use crate::{api::subject::ObjectKey, backoff::Backoff};

/// Small pages bound the memory that a list of large objects takes.
const PAGE_SIZE: u32 = 100;

/// An object that hostgate can list and watch.
pub trait Watched: Resource + Clone + DeserializeOwned + Debug + Send + 'static {}
impl<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static> Watched for K {}

pub enum Change<K> {
    /// From a list: true whatever was seen before, even after a restore of etcd to an earlier revision.
    Listed(K),
    /// From the watch, which may be behind what this process has written.
    Seen(K),
    /// Deleted, out of the selector, or no longer readable.
    Gone(ObjectKey),
    /// A list is complete.
    Synced,
    /// The watch broke, and a new list follows.
    Interrupted,
}

/// The keys that the sink has been told of.
#[derive(Default)]
pub struct Watch {
    known: HashSet<ObjectKey>,
}

impl Watch {
    /// Never returns. It may be dropped and called again, with another API version.
    pub async fn follow<K: Watched>(
        &mut self,
        api: Api<Lenient<K>>,
        config: watcher::Config,
        mut sink: impl FnMut(Change<K>),
    ) {
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(2));
        loop {
            let started = Instant::now();
            if let Err(error) =
                self.until_error(api.clone(), config.clone().page_size(PAGE_SIZE), &mut sink).await
            {
                tracing::warn!(
                    url = api.resource_url(),
                    error = explain(&error),
                    "watch failed; listing again"
                );
                sink(Change::Interrupted);
            }
            if started.elapsed() > Duration::from_secs(30) {
                backoff.reset();
            }
            sleep(backoff.next()).await;
        }
    }

    async fn until_error<K: Watched>(
        &mut self,
        api: Api<Lenient<K>>,
        config: watcher::Config,
        sink: &mut impl FnMut(Change<K>),
    ) -> anyhow::Result<()> {
        let mut events = pin!(watcher::watcher(api, config));
        let mut unlisted = HashSet::new();
        while let Some(event) = events.try_next().await.map_err(unwrapped)? {
            match event {
                Event::Init => unlisted = self.known.clone(),
                Event::InitApply(object) => {
                    unlisted.remove(&ObjectKey::of(&object));
                    sink(self.note(object, Change::Listed));
                }
                Event::InitDone => {
                    mem::take(&mut unlisted).into_iter().for_each(|key| sink(self.forget(key)));
                    sink(Change::Synced);
                }
                Event::Apply(object) => sink(self.note(object, Change::Seen)),
                Event::Delete(object) => sink(self.forget(ObjectKey::of(&object))),
            }
        }
        Ok(())
    }

    fn note<K: Resource>(&mut self, object: Lenient<K>, change: fn(K) -> Change<K>) -> Change<K> {
        let key = ObjectKey::of(&object);
        let Some(object) = object.or_warn() else { return self.forget(key) };
        self.known.insert(key);
        change(object)
    }

    fn forget<K>(&mut self, key: ObjectKey) -> Change<K> {
        self.known.remove(&key);
        Change::Gone(key)
    }
}

fn unwrapped(error: watcher::Error) -> anyhow::Error {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
        WatchError(status) => kube::Error::Api(status).into(),
        other => other.into(),
    }
}

/// Whether `object` is an earlier revision than `than`. Unknown counts as no.
pub fn is_older(object: &impl Resource, than: &impl Resource) -> bool {
    let revision = |version: &Option<String>| version.as_ref()?.parse::<u128>().ok();
    let revisions = revision(&object.meta().resource_version).zip(revision(&than.meta().resource_version));
    revisions.is_some_and(|(object, than)| object < than)
}

/// Every readable object, page by page.
pub async fn list<K: Watched>(api: &Api<Lenient<K>>, params: ListParams) -> kube::Result<Vec<K>> {
    let mut params = params.limit(500);
    let mut objects = Vec::new();
    loop {
        let page = api.list(&params).await?;
        objects.extend(page.items.into_iter().filter_map(Lenient::or_warn));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(objects);
        }
    }
}

/// The API of one namespace, or of all.
pub fn within<K>(client: &Client, namespace: Option<&str>, resource: &ApiResource) -> Api<K>
where
    K: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
{
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, resource),
        None => Api::all_with(client.clone(), resource),
    }
}
