//! ByoHosts as a source of hosts. They are counted, not reserved: BYOH's own controller picks among them.

use std::sync::Arc;

use kube::{
    Client, ResourceExt,
    api::{ApiResource, GroupVersionKind, Object},
};
use serde::{Deserialize, de::IgnoredAny};

use super::choose;
use crate::{
    BoxError, BoxFuture,
    api::{Cluster, settings::Source},
    k8s::{
        cache::{Cache, Unlisted},
        indexed::Indexed,
    },
    server::gate::source::{HostSource, Readiness, Waker},
};

pub type ByoHost = Object<Option<IgnoredAny>, ByoHostStatus>;

impl Indexed for ByoHost {
    fn parent_name(&self) -> &str {
        ""
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct ByoHostStatus {
    hostinfo: Option<IgnoredAny>,
}

pub fn resource() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("infrastructure.cluster.x-k8s.io", "v1beta1", "ByoHost"))
}

/// Its agent has described the machine, and no Cluster has taken it.
fn is_free(host: &ByoHost) -> bool {
    host.status.as_ref().is_some_and(|status| status.hostinfo.is_some())
        && !host.labels().contains_key("cluster.x-k8s.io/cluster-name")
        && host.metadata.deletion_timestamp.is_none()
}

/// How many of a namespace's ByoHosts the Cluster could use.
pub fn count(cluster: &Cluster, hosts: &[Arc<ByoHost>]) -> usize {
    let selector = cluster.settings.selector.as_ref();
    hosts.iter().filter(|host| is_free(host) && selector.is_none_or(|it| it.matches(host.labels()))).count()
}

pub struct ByoHosts {
    /// `None` if the feature gate is off.
    client: Option<Client>,
    cache: Cache<ByoHost>,
}

impl ByoHosts {
    pub fn new(client: &Client, is_enabled: bool) -> Self {
        Self { client: is_enabled.then(|| client.clone()), cache: Cache::default() }
    }
}

impl HostSource for ByoHosts {
    fn serves(&self, cluster: &Cluster) -> bool {
        choose(cluster, self.client.is_some()) == Source::Byoh
    }

    fn watch(&self, waker: Waker) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let Some(client) = &self.client else { return };
            let _subscription = self.cache.subscribe(move |old, new| {
                let [before, after] =
                    [old, new].map(|host| host.filter(|host| is_free(host)).map(ResourceExt::labels));
                if let Some(host) = new.or(old).filter(|_| before != after) {
                    waker.waiting_in(&host.namespace().unwrap_or_default());
                }
            });
            self.cache.follow_once_served(client, &resource()).await;
        })
    }

    fn prepare<'a>(&'a self, cluster: &'a Cluster) -> BoxFuture<'a, Result<Readiness, BoxError>> {
        Box::pin(async move {
            if self.client.is_none() {
                return Ok(
                    Readiness::of(0).blocked_by("it asks for ByoHosts, but the feature gate BYOH is off")
                );
            }
            Ok(match self.cache.listed().await {
                Ok(()) => Readiness::of(count(cluster, &self.cache.in_namespace(cluster.namespace())))
                    .missing("waiting for free ByoHosts in this namespace"),
                Err(Unlisted::Absent(why)) => {
                    Readiness::of(0).blocked_by(format!("cannot list ByoHosts: {why}"))
                }
                Err(Unlisted::Failed(why)) => Readiness::unknown(format!("cannot list ByoHosts: {why}")),
            })
        })
    }
}
