//! A watch that resumes after errors, and notices when it has stalled.
//!
//! kube's watcher can take five minutes to notice a stall, and does not notice a restore of etcd.

use std::{fmt::Debug, pin::pin, time::Duration};

use anyhow::{Context, Result};
use futures::TryStreamExt;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, ListParams, WatchEvent, WatchParams},
    core::DynamicResourceScope,
};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};

use super::{
    backoff::Backoff,
    error::{explain, status},
    lenient::Lenient,
};
use crate::api::subject::ObjectKey;

/// Small pages bound the memory that a list of large objects takes.
const PAGE_SIZE: u32 = 100;
/// The API server ends each watch after this long, which is a sign of life even when nothing changes.
const WATCH_SECONDS: u32 = 25;
const SILENCE_LIMIT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 10);
const START_LIMIT: Duration = Duration::from_secs(10);

/// An object that hostgate can list and watch.
pub trait Watched: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static {}
impl<K: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static> Watched for K {}

pub enum Change<K> {
    ListBegan,
    /// Whatever was not listed since the list began is gone.
    ListEnded,
    /// From a list: true whatever was seen before, even after a restore of etcd to an earlier revision.
    Listed(K),
    /// From the watch, which may be behind what this process has written.
    Seen(K),
    /// It exists, and cannot be read.
    Unreadable {
        object: Lenient<K>,
        /// `Listed` or `Seen`, as it would have been.
        change: fn(K) -> Self,
    },
    /// Deleted, or out of the selector.
    Gone(ObjectKey),
    /// A list is complete, or the watch has resumed.
    Synced,
    /// The list or the watch failed, and is tried again.
    Interrupted(anyhow::Error),
}

#[derive(Debug, thiserror::Error)]
#[error("the watch has stalled; is a proxy or load balancer holding it back?")]
struct Stalled;

/// Tells `sink` of each change, and never returns.
pub async fn follow<K: Watched>(
    api: Api<Lenient<K>>,
    selectors: ListParams,
    mut sink: impl FnMut(Change<K>),
) {
    let mut watch = Watch { revision: None };
    let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
    loop {
        let started = Instant::now();
        let Err(error) = watch.until_error(&api, &selectors, &mut sink).await;
        let is_expired = status(error.as_ref()).is_some_and(|status| status.code == 410);
        // A list gets through where watches do not.
        if is_expired || error.is::<Stalled>() {
            watch.revision = None;
        }
        if !is_expired {
            tracing::warn!(url = api.resource_url(), error = explain(&error), "watch failed; trying again");
            sink(Change::Interrupted(error));
        }
        if started.elapsed() > Duration::from_secs(2) {
            backoff.reset();
        }
        sleep(backoff.next()).await;
    }
}

struct Watch {
    /// Where to resume; `None` if a list is needed.
    revision: Option<String>,
}

impl Watch {
    async fn until_error<K: Watched>(
        &mut self,
        api: &Api<Lenient<K>>,
        selectors: &ListParams,
        sink: &mut impl FnMut(Change<K>),
    ) -> Result<std::convert::Infallible> {
        if !self.can_resume(api).await? {
            self.list(api, selectors, sink).await?;
        }
        sink(Change::Synced);
        loop {
            let started = Instant::now();
            self.watch(api, selectors, sink).await?;
            // A server that is shutting down ends each watch at once.
            anyhow::ensure!(started.elapsed() > Duration::from_secs(1), "the watch ended at once");
        }
    }

    /// After a restore of etcd, a watch from a revision in the future would wait in silence.
    async fn can_resume<K: Watched>(&self, api: &Api<Lenient<K>>) -> Result<bool> {
        if self.revision.is_none() {
            return Ok(false);
        }
        let page = answer(SILENCE_LIMIT, api.list(&ListParams::default().limit(1))).await?;
        Ok(number(&page.metadata.resource_version) >= number(&self.revision))
    }

    async fn list<K: Watched>(
        &mut self,
        api: &Api<Lenient<K>>,
        selectors: &ListParams,
        sink: &mut impl FnMut(Change<K>),
    ) -> Result<()> {
        self.revision = None;
        let mut params = selectors.clone().limit(PAGE_SIZE);
        sink(Change::ListBegan);
        while self.revision.is_none() {
            let page = answer(SILENCE_LIMIT, api.list(&params)).await?;
            page.items.into_iter().for_each(|object| sink(read(object, Change::Listed)));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                self.revision = Some(page.metadata.resource_version.context("the list has no revision")?);
            }
        }
        sink(Change::ListEnded);
        Ok(())
    }

    async fn watch<K: Watched>(
        &mut self,
        api: &Api<Lenient<K>>,
        selectors: &ListParams,
        sink: &mut impl FnMut(Change<K>),
    ) -> Result<()> {
        let params = WatchParams {
            label_selector: selectors.label_selector.clone(),
            field_selector: selectors.field_selector.clone(),
            ..WatchParams::default().timeout(WATCH_SECONDS)
        };
        let start = api.watch(&params, self.revision.as_deref().unwrap_or_default());
        let mut events = pin!(answer(START_LIMIT, start).await?);
        while let Some(event) = answer(SILENCE_LIMIT, events.try_next()).await? {
            match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    self.revision = object.resource_version();
                    sink(read(object, Change::Seen));
                }
                WatchEvent::Deleted(object) => {
                    self.revision = object.resource_version();
                    sink(Change::Gone(ObjectKey::of(&object)));
                }
                WatchEvent::Bookmark(bookmark) => self.revision = Some(bookmark.metadata.resource_version),
                WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
            }
        }
        Ok(())
    }
}

fn read<K>(object: Lenient<K>, change: fn(K) -> Change<K>) -> Change<K> {
    match object {
        Lenient::Read(object) => change(object),
        object => Change::Unreadable { object, change },
    }
}

async fn answer<T>(limit: Duration, call: impl Future<Output = kube::Result<T>>) -> Result<T> {
    Ok(timeout(limit, call).await.map_err(|_| Stalled)??)
}

fn number(revision: &Option<String>) -> Option<u128> {
    revision.as_ref()?.parse().ok()
}

/// Whether `object` is an earlier revision than `than`. Unknown counts as no.
pub fn is_older(object: &impl Resource, than: &impl Resource) -> bool {
    is_earlier(&object.meta().resource_version, &than.meta().resource_version)
}

pub fn is_earlier(revision: &Option<String>, than: &Option<String>) -> bool {
    number(revision).zip(number(than)).is_some_and(|(revision, than)| revision < than)
}

/// Every readable object.
pub async fn list<K: Watched>(api: &Api<Lenient<K>>, params: ListParams) -> kube::Result<Vec<K>> {
    let mut objects = Vec::new();
    for_each(api, params, |object| objects.extend(object.or_warn())).await?;
    Ok(objects)
}

/// Every object, with only one page in memory at a time.
pub async fn for_each<K: Watched>(
    api: &Api<Lenient<K>>,
    params: ListParams,
    mut visit: impl FnMut(Lenient<K>),
) -> kube::Result<()> {
    let mut params = params.limit(500);
    loop {
        let page = api.list(&params).await?;
        page.items.into_iter().for_each(&mut visit);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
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

/// Whether the API server serves this kind at this version.
pub async fn is_served(client: &Client, resource: &ApiResource) -> kube::Result<bool> {
    match client.list_api_group_resources(&resource.api_version).await {
        Ok(list) => Ok(list.resources.iter().any(|served| served.name == resource.plural)),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
        Err(error) => Err(error),
    }
}
