//! When each linked Host was last heard, from the Leases of the gateway's replicas.
//!
//! A replica's Lease lists the Hosts that it has heard within `leaseDurationSeconds` before `renewTime`. So no Host is
//! written for a heartbeat, nor when its link moves to another replica, and a replica that dies vouches for nobody.

use std::{
    collections::{HashMap, HashSet},
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, Result};
use aws_lc_rs::digest;
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client, ResourceExt, api::ListParams};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    api::{
        host::Host,
        names::{
            annotation::{LINKED_HOSTS, TUNNEL_ADDRESS},
            label,
        },
        subject::ObjectKey,
    },
    k8s::{
        cache::Cache,
        clock,
        lenient::Lenient,
        watch::{self, Change, is_older},
    },
};

/// So many fit in a Lease's annotations.
pub const MAX_HOSTS_IN_A_LEASE: usize = 20_000;

/// The start of the SHA-256 of a Host's namespace and name.
pub type HostHash = [u8; 8];

pub fn hash(host: &ObjectKey) -> HostHash {
    let digest = digest::digest(&digest::SHA256, host.to_string().as_bytes());
    digest.as_ref().first_chunk().copied().unwrap_or_default()
}

pub fn encode(hosts: &[HostHash]) -> String {
    BASE64_STANDARD.encode(hosts.as_flattened())
}

pub fn selector() -> ListParams {
    ListParams::default().labels(label::GATEWAY)
}

#[derive(Default)]
pub struct Heartbeats {
    /// The Host was alive at this time or later.
    heard: Mutex<HashMap<HostHash, Timestamp>>,
    /// Where each replica has its tunnel, and until when its Lease vouches for that.
    tunnels: Mutex<HashMap<SocketAddr, Timestamp>>,
    /// Unset without the gateway.
    leases: OnceLock<Api<Lenient<Lease>>>,
    last_list: tokio::sync::Mutex<Option<Instant>>,
}

impl Heartbeats {
    pub fn of(&self, host: &Host) -> Option<Timestamp> {
        let heard = self.heard.lock();
        if heard.is_empty() { None } else { heard.get(&hash(&ObjectKey::of(host))).copied() }
    }

    /// Those of the replicas that are alive, or lately were.
    pub fn tunnels(&self) -> Vec<SocketAddr> {
        let (mut tunnels, now) = (self.tunnels.lock(), clock::now());
        tunnels.retain(|_, until| *until > now);
        tunnels.keys().copied().collect()
    }

    /// Keeps them up to date, until it is dropped.
    pub async fn follow(self: &Arc<Self>, client: &Client, namespace: &str, hosts: &Cache<Host>) {
        let this = self.clone();
        let _subscription = hosts.witness(move |old, new| {
            // After a restore of etcd, that the box was alive says nothing of its stored report.
            if let Some(old) = old.filter(|old| new.is_none_or(|new| is_older(new, *old))) {
                this.heard.lock().remove(&hash(&ObjectKey::of(old)));
            }
        });
        let api = self.leases.get_or_init(|| Api::namespaced(client.clone(), namespace));
        let on_change = |change| {
            if let Change::Listed(lease) | Change::Seen(lease) = change {
                self.take(&lease, hosts);
            }
        };
        watch::follow(api.clone(), selector(), on_change).await;
    }

    /// Reads the Leases live, unless that was done within the last second.
    pub async fn confirm(&self, hosts: &Cache<Host>) -> Result<()> {
        let Some(api) = self.leases.get() else { return Ok(()) };
        let mut last_list = self.last_list.lock().await;
        if last_list.is_none_or(|last| last.elapsed() > Duration::from_secs(1)) {
            let leases = watch::list(api, selector()).await.context("cannot list the gateway's Leases")?;
            leases.iter().for_each(|lease| self.take(lease, hosts));
            *last_list = Some(Instant::now());
        }
        Ok(())
    }

    fn take(&self, lease: &Lease, hosts: &Cache<Host>) {
        let back = self.note(lease, clock::now()).unwrap_or_default();
        if !back.is_empty() {
            hosts.replay(|host| back.contains(&hash(host)));
        }
    }

    /// Returns the Hosts that are heard again after a gap, and so may have stopped counting.
    pub fn note(&self, lease: &Lease, now: Timestamp) -> Option<HashSet<HostHash>> {
        let spec = lease.spec.as_ref()?;
        let window = SignedDuration::from_secs(spec.lease_duration_seconds?.max(0).into());
        let time = spec.renew_time.as_ref()?.0.min(now).checked_sub(window).ok()?;
        if let Some(address) = lease.annotations().get(TUNNEL_ADDRESS).and_then(|it| it.parse().ok()) {
            let (mut tunnels, until) = (self.tunnels.lock(), time.checked_add(window * 2).ok()?);
            tunnels.entry(address).and_modify(|known| *known = until.max(*known)).or_insert(until);
        }
        let listed = BASE64_STANDARD.decode(lease.annotations().get(LINKED_HOSTS)?).ok()?;
        let (mut heard, mut back) = (self.heard.lock(), HashSet::new());
        for host in listed.as_chunks().0 {
            let last = heard.entry(*host).or_insert(Timestamp::MIN);
            if time.duration_since(*last) > window {
                back.insert(*host);
            }
            *last = time.max(*last);
        }
        Some(back)
    }
}

#[cfg(test)]
pub mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::fixtures::{host, now};

    fn ago(seconds: i64) -> Timestamp {
        now() - SignedDuration::from_secs(seconds)
    }

    pub fn lease(renewed_ago: i64, hosts: &[&Host]) -> Lease {
        let hosts = Vec::from_iter(hosts.iter().map(|host| hash(&ObjectKey::of(*host))));
        let lease = json!({
            "metadata": {"annotations": {LINKED_HOSTS: encode(&hosts)}},
            "spec": {"leaseDurationSeconds": 45, "renewTime": ago(renewed_ago)},
        });
        serde_json::from_value(lease).unwrap()
    }

    #[test]
    fn a_lease_vouches_for_the_start_of_its_window_and_only_a_return_is_news() {
        let (heartbeats, host) = (Heartbeats::default(), host("a", json!({})));
        let note = |lease| heartbeats.note(&lease, now()).unwrap().len();
        assert_eq!((note(lease(300, &[])), heartbeats.of(&host)), (0, None));
        assert_eq!((note(lease(200, &[&host])), heartbeats.of(&host)), (1, Some(ago(245))));
        assert_eq!((note(lease(190, &[&host])), heartbeats.of(&host)), (0, Some(ago(235))));
        assert_eq!((note(lease(500, &[&host])), heartbeats.of(&host)), (0, Some(ago(235))));
        assert_eq!((note(lease(-900, &[&host])), heartbeats.of(&host)), (1, Some(ago(45))));
    }

    #[test]
    fn a_full_lease_fits_the_limit_on_annotations() {
        assert!(encode(&vec![[0; 8]; MAX_HOSTS_IN_A_LEASE]).len() < 250 * 1024);
    }
}
