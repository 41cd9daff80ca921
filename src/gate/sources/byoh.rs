//! ByoHosts as a source of hosts. They are counted, not reserved: BYOH's own controller picks among them.

use std::{collections::BTreeMap, time::Duration};

use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, GroupVersionKind, Object},
    runtime::watcher,
};
use parking_lot::Mutex;
use serde::{Deserialize, de::IgnoredAny};

use crate::{
    BoxError, BoxFuture,
    api::{Cluster, subject::ObjectKey},
    gate::{HostSource, Readiness, Waker},
    k8s::{
        clusters::is_served,
        watch::{Change, Watch},
    },
};

pub type ByoHost = Object<Option<IgnoredAny>, ByoHostStatus>;
type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, Deserialize)]
pub struct ByoHostStatus {
    hostinfo: Option<IgnoredAny>,
}

pub fn resource() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("infrastructure.cluster.x-k8s.io", "v1beta1", "ByoHost"))
}

/// Its agent has described the machine, and no Cluster has taken it.
pub fn is_free(host: &ByoHost) -> bool {
    host.status.as_ref().is_some_and(|status| status.hostinfo.is_some())
        && !host.labels().contains_key("cluster.x-k8s.io/cluster-name")
        && host.metadata.deletion_timestamp.is_none()
}

pub fn count<'a>(cluster: &Cluster, free: impl Iterator<Item = &'a Labels>) -> usize {
    free.filter(|labels| cluster.settings.selector.as_ref().is_none_or(|selector| selector.matches(labels)))
        .count()
}

pub struct ByoHosts {
    client: Client,
    free: Mutex<BTreeMap<ObjectKey, Labels>>,
}

impl ByoHosts {
    pub fn new(client: Client) -> Self {
        Self { client, free: Mutex::default() }
    }

    fn apply(&self, change: Change<ByoHost>, waker: &Waker) {
        let (key, labels) = match change {
            Change::Listed(host) | Change::Seen(host) => {
                (ObjectKey::of(&host), is_free(&host).then(|| host.labels().clone()))
            }
            Change::Gone(key) => (key, None),
            Change::Synced | Change::Interrupted => return,
        };
        let old = match &labels {
            Some(labels) => self.free.lock().insert(key.clone(), labels.clone()),
            None => self.free.lock().remove(&key),
        };
        if old != labels {
            waker.waiting_in(&key.namespace);
        }
    }
}

impl HostSource for ByoHosts {
    fn serves(&self, cluster: &Cluster) -> bool {
        cluster.wants_byo_hosts()
    }

    fn watch(&self, waker: Waker) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            // BYOH may be installed later, and that is no error.
            while matches!(is_served(&self.client, &resource()).await, Ok(false)) {
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
            let api = Api::all_with(self.client.clone(), &resource());
            Watch::default()
                .follow(api, watcher::Config::default(), |change| self.apply(change, &waker))
                .await;
        })
    }

    fn prepare<'a>(&'a self, cluster: &'a Cluster) -> BoxFuture<'a, Result<Readiness, BoxError>> {
        Box::pin(async move {
            let (free, namespace) = (self.free.lock(), cluster.namespace());
            let nearby =
                free.range(ObjectKey::new(namespace, "")..).take_while(|(key, _)| key.namespace == namespace);
            let ready = count(cluster, nearby.map(|(_, labels)| labels));
            Ok(Readiness::of(ready).missing("waiting for free ByoHosts in this namespace"))
        })
    }
}
