//! Leader election by the Lease `hostgate`. It saves duplicate work; no rule depends on it.
//!
//! It is written here because kube has no leader election, and the crates that add it each pin their own kube.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, Patch, PostParams},
};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{
    api::names::HOSTGATE,
    crypto::random::random_text,
    k8s::{clock, queue::note_failure, written_by},
};

const DURATION_SECONDS: i32 = 10;
const RENEW_EVERY: Duration = Duration::from_secs(2);
const GIVE_UP_AFTER: Duration = Duration::from_secs(8);
const POLL_EVERY: Duration = Duration::from_secs(1);

pub struct Candidate {
    client: Client,
    leases: Api<Lease>,
    identity: String,
}

/// A revision of the Lease, and when it was first seen.
type Sighting = Option<(Option<String>, Instant)>;

/// A Lease has run out if its `renewTime` is too old, or if we have seen it unchanged for too long.
///
/// The first lets a new replica take over at once. The second works when `renewTime` lies ahead. Both `now` and
/// `renewTime` are the API server's time, so a replica with a wrong clock neither takes nor loses the Lease by it.
fn is_vacant(lease: &LeaseSpec, unchanged_for: Duration, now: Timestamp) -> bool {
    let duration =
        Duration::from_secs(lease.lease_duration_seconds.unwrap_or(DURATION_SECONDS).unsigned_abs().into());
    let age = lease
        .renew_time
        .as_ref()
        .map(|time| Duration::try_from(now.duration_since(time.0)).unwrap_or_default());
    lease.holder_identity.as_deref().is_none_or(str::is_empty)
        || unchanged_for.max(age.unwrap_or_default()) >= duration
}

impl Candidate {
    pub fn new(client: &Client, namespace: &str) -> Result<Self> {
        let identity = format!("{}_{}", sysinfo::System::host_name().unwrap_or_default(), random_text(8)?);
        Ok(Self { client: client.clone(), leases: Api::namespaced(client.clone(), namespace), identity })
    }

    pub async fn acquire(&self) {
        let mut sighting = None;
        while self.try_to_hold(&mut sighting).await != Some(true) {
            sleep(POLL_EVERY).await;
        }
    }

    /// Returns when another holds the Lease, or it could not be renewed in time.
    pub async fn hold(&self) {
        let mut deadline = Instant::now() + GIVE_UP_AFTER;
        loop {
            sleep(RENEW_EVERY).await;
            match timeout_at(deadline, self.try_to_hold(&mut None)).await {
                Ok(Some(true)) => deadline = Instant::now() + GIVE_UP_AFTER,
                Ok(None) => {}
                Ok(Some(false)) | Err(_) => return,
            }
        }
    }

    /// Lets another replica take over at once. If this fails, the Lease runs out.
    pub async fn resign(&self) {
        let resign = async {
            let lease = self.leases.get_opt(HOSTGATE).await?;
            if let Some(lease) =
                lease.filter(|lease| lease.spec.as_ref().is_some_and(|spec| self.holds(spec)))
            {
                self.write(&lease, json!({ "holderIdentity": null })).await?;
            }
            kube::Result::<()>::Ok(())
        };
        let _ = timeout(RENEW_EVERY, resign).await;
    }

    fn holds(&self, lease: &LeaseSpec) -> bool {
        lease.holder_identity.as_ref() == Some(&self.identity)
    }

    /// `None` after an error.
    async fn try_to_hold(&self, sighting: &mut Sighting) -> Option<bool> {
        let outcome = self.take_or_renew(sighting).await.context("cannot take or renew the Lease");
        outcome.inspect_err(|error| note_failure("lease", &HOSTGATE, error)).ok()
    }

    async fn take_or_renew(&self, sighting: &mut Sighting) -> Result<bool> {
        let lease = self.leases.get_opt(HOSTGATE).await?;
        let now = clock::synced_now(&self.client).await?;
        let mut spec = LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(DURATION_SECONDS),
            acquire_time: Some(MicroTime(now)),
            renew_time: Some(MicroTime(now)),
            ..LeaseSpec::default()
        };
        let Some(lease) = lease else {
            let metadata = ObjectMeta { name: Some(HOSTGATE.into()), ..ObjectMeta::default() };
            self.leases.create(&PostParams::default(), &Lease { metadata, spec: Some(spec) }).await?;
            return Ok(true);
        };
        sighting.take_if(|(version, _)| *version != lease.metadata.resource_version);
        let (_, since) =
            sighting.get_or_insert_with(|| (lease.metadata.resource_version.clone(), Instant::now()));
        let stored = lease.spec.clone().unwrap_or_default();
        if self.holds(&stored) {
            spec.acquire_time = None;
        } else if is_vacant(&stored, since.elapsed(), now) {
            spec.lease_transitions = Some(stored.lease_transitions.unwrap_or(0).saturating_add(1));
        } else {
            return Ok(false);
        }
        self.write(&lease, json!(spec)).await?;
        Ok(true)
    }

    async fn write(&self, read: &Lease, spec: serde_json::Value) -> kube::Result<Lease> {
        let patch = Patch::Merge(
            json!({ "metadata": { "resourceVersion": read.metadata.resource_version }, "spec": spec }),
        );
        self.leases.patch(HOSTGATE, &written_by(HOSTGATE), &patch).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::fixtures::now;

    #[test]
    fn a_lease_is_vacant_once_either_clock_says_so() {
        for (holder, renewed, unchanged_for, expected) in [
            (Some("other"), "2030-01-01T11:59:55.000000Z", 5, false),
            (Some("other"), "2030-01-01T11:59:50.000000Z", 0, true),
            (Some("other"), "2099-01-01T00:00:00.000000Z", 9, false),
            (Some("other"), "2099-01-01T00:00:00.000000Z", 10, true),
            (None, "2030-01-01T12:00:00.000000Z", 0, true),
        ] {
            let lease =
                serde_json::from_value(json!({"holderIdentity": holder, "renewTime": renewed})).unwrap();
            assert_eq!(is_vacant(&lease, Duration::from_secs(unchanged_for), now()), expected, "{lease:?}");
        }
    }
}
