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
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};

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

enum Holder {
    ThisReplica,
    Another {
        time_left: Duration,
    },
    /// After an error.
    Unknown,
}

/// A revision of the Lease, and when it was first seen.
type Sighting = Option<(Option<String>, Instant)>;

/// How long the Lease still runs, by its `renewTime` or by how long we have seen it unchanged, whichever is less.
///
/// The first lets a new replica take over at once. The second works when `renewTime` lies ahead. Both `now` and
/// `renewTime` are the API server's time, so a replica with a wrong clock neither takes nor loses the Lease by it.
fn time_left(lease: &LeaseSpec, unchanged_for: Duration, now: Timestamp) -> Duration {
    if lease.holder_identity.as_deref().is_none_or(str::is_empty) {
        return Duration::ZERO;
    }
    let duration =
        Duration::from_secs(lease.lease_duration_seconds.unwrap_or(DURATION_SECONDS).unsigned_abs().into());
    let age = lease
        .renew_time
        .as_ref()
        .map(|time| Duration::try_from(now.duration_since(time.0)).unwrap_or_default());
    duration.saturating_sub(unchanged_for.max(age.unwrap_or_default()))
}

impl Candidate {
    pub fn new(client: &Client, namespace: &str) -> Result<Self> {
        let identity = format!("{}_{}", sysinfo::System::host_name().unwrap_or_default(), random_text(8)?);
        Ok(Self { client: client.clone(), leases: Api::namespaced(client.clone(), namespace), identity })
    }

    /// Takes the Lease whenever it is free, and says so in `is_leading`.
    pub async fn campaign(&self, is_leading: &watch::Sender<bool>) {
        loop {
            self.acquire().await;
            is_leading.send_replace(true);
            self.hold().await;
            is_leading.send_replace(false);
            tracing::warn!("lost the Lease");
        }
    }

    async fn acquire(&self) {
        let mut sighting = None;
        loop {
            match self.try_to_hold(&mut sighting).await {
                Holder::ThisReplica => return,
                Holder::Another { time_left } => sleep(time_left.min(POLL_EVERY)).await,
                Holder::Unknown => sleep(POLL_EVERY).await,
            }
        }
    }

    /// Returns when another holds the Lease, or it could not be renewed in time.
    async fn hold(&self) {
        let mut deadline = Instant::now() + GIVE_UP_AFTER;
        loop {
            sleep(RENEW_EVERY).await;
            match timeout_at(deadline, self.try_to_hold(&mut None)).await {
                Ok(Holder::ThisReplica) => deadline = Instant::now() + GIVE_UP_AFTER,
                Ok(Holder::Unknown) => {}
                Ok(Holder::Another { .. }) | Err(_) => return,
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

    async fn try_to_hold(&self, sighting: &mut Sighting) -> Holder {
        let outcome = self.take_or_renew(sighting).await.context("cannot take or renew the Lease");
        outcome.inspect_err(|error| note_failure("lease", &HOSTGATE, error)).unwrap_or(Holder::Unknown)
    }

    async fn take_or_renew(&self, sighting: &mut Sighting) -> Result<Holder> {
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
            return Ok(Holder::ThisReplica);
        };
        sighting.take_if(|(version, _)| *version != lease.metadata.resource_version);
        let (_, since) =
            sighting.get_or_insert_with(|| (lease.metadata.resource_version.clone(), Instant::now()));
        let stored = lease.spec.clone().unwrap_or_default();
        let time_left = time_left(&stored, since.elapsed(), now);
        if self.holds(&stored) {
            spec.acquire_time = None;
        } else if time_left.is_zero() {
            spec.lease_transitions = Some(stored.lease_transitions.unwrap_or(0).saturating_add(1));
        } else {
            return Ok(Holder::Another { time_left });
        }
        self.write(&lease, json!(spec)).await?;
        Ok(Holder::ThisReplica)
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
            assert_eq!(
                time_left(&lease, Duration::from_secs(unchanged_for), now()).is_zero(),
                expected,
                "{lease:?}"
            );
        }
    }
}
