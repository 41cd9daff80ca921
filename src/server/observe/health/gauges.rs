//! Counts Clusters by health, Hosts by state and version, and Machines by reason, for the metrics.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use strum::IntoEnumIterator;
use tokio::time::sleep;

use super::{decide::Reason, host_counts::HostCounts, machine::MachineState};
use crate::{
    api::{Cluster, cluster::Phase, infrastructure::MachineReason},
    k8s::{
        cache::{Cache, Unlisted},
        clock,
    },
    server::{observe::metrics::METRICS, pool::state::State},
    store::caches::{Caches, MachineCaches},
};

/// How many versions have a series of their own.
const MAX_VERSIONS: usize = 20;
const WHILE_WAITING: [&str; 3] = ["WaitingForNodes", "WaitTimedOut", "ReleaseFailed"];
const UNKNOWN: &str = "Unknown";

/// Keeps the gauges up to date, until it is dropped.
pub async fn run(caches: &Caches, machines: Option<&MachineCaches>) {
    let mut gauges = FleetGauges::default();
    let counts = gauges.hosts.clone();
    caches.hosts.read(|index| index.all().for_each(|host| counts.lock().note(None, Some(&host))));
    let _subscription = caches.hosts.witness(move |old, new| counts.lock().note(old, new));
    loop {
        let started = Instant::now();
        gauges.take(caches, machines);
        // A large fleet is counted less often.
        sleep((100 * started.elapsed()).clamp(Duration::from_secs(2), Duration::from_secs(15))).await;
    }
}

#[derive(Default)]
struct FleetGauges {
    /// The versions that had a series last time. One that hosts still run keeps it when no plan names it any more.
    named: BTreeSet<String>,
    hosts: Arc<Mutex<HostCounts>>,
}

impl FleetGauges {
    /// What is not listed is not counted, since a zero would end its alerts.
    fn take(&mut self, caches: &Caches, machines: Option<&MachineCaches>) {
        if caches.clusters.listing().is_ok() {
            count_clusters(&caches.clusters);
        }
        let machines = machines.map_or(Some(Vec::new()), machine_states);
        if let Some(machines) = &machines {
            let reasons = machines.iter().map(|machine| machine.reason.map_or(UNKNOWN, Into::into));
            let labels = MachineReason::iter().map(Into::into).chain([UNKNOWN]);
            METRICS.machines_by_reason.set(tally(labels, reasons));
            let ending = machines.iter().filter(|machine| machine.certificate_warning.is_some()).count();
            METRICS.machines_with_ending_certificates.set(ending.try_into().unwrap_or(i64::MAX));
        }
        if caches.hosts.listing().is_ok() {
            self.count_hosts(machines.as_deref());
        }
    }

    fn count_hosts(&mut self, machines: Option<&[MachineState]>) {
        let hosts = self.hosts.clone();
        let HostCounts { states, running_versions, given_versions, ready } = &*hosts.lock();
        METRICS.hosts.set(states.total().try_into().unwrap_or(i64::MAX));
        METRICS.hosts_ready.set(ready.total().try_into().unwrap_or(i64::MAX));
        METRICS.host_certificate_expiry.set(ready.values().find_map(|end| *end).unwrap_or_default());
        METRICS.hosts_by_state.set(tally(State::iter().map(Into::into), states.values().copied()));

        let Some(machines) = machines else { return };
        let of_machines = || machines.iter().filter_map(MachineState::running_version);
        let running = running_versions.values().map(String::as_str).chain(of_machines());
        let given = given_versions.values().map(String::as_str).chain(of_machines());
        METRICS.hosts_by_version.set(self.versions(states.total(), running, given));
    }

    /// A host could invent a version for each report, so only one that hostgate has `given` out gets a series.
    fn versions<'a>(
        &mut self,
        hosts: usize,
        running: impl Iterator<Item = &'a str>,
        given: impl Iterator<Item = &'a str>,
    ) -> BTreeMap<String, usize> {
        let bare = |version: &'a str| version.trim_start_matches('v');
        let given = tally([].into_iter(), given.map(bare));
        let mut counts = Vec::from_iter(tally([].into_iter(), running.map(bare)));
        let with_a_version: usize = counts.iter().map(|(_, count)| count).sum();
        counts.retain(|(version, _)| given.contains_key(version) || self.named.contains(version));
        counts.sort_by_key(|(_, count)| Reverse(*count));
        counts.truncate(MAX_VERSIONS);
        self.named = counts.iter().map(|(version, _)| version.clone()).collect();
        let other = with_a_version - counts.iter().map(|(_, count)| count).sum::<usize>();
        let rest = [("other".into(), other), ("none".into(), hosts.saturating_sub(with_a_version))];
        counts.into_iter().map(|(version, count)| (format!("v{version}"), count)).chain(rest).collect()
    }
}

fn count_clusters(clusters: &Cache<Cluster>) {
    let healths = Reason::iter().map(Into::into).chain(WHILE_WAITING).chain([UNKNOWN]);
    clusters.read(|index| {
        let gated =
            index.all().filter(|cluster| cluster.phase() != Phase::Unmanaged && !cluster.is_deleting());
        METRICS.clusters_by_health.set(tally(healths, gated.map(|cluster| health_of(&cluster))));
        let waiting = index.all().filter(|cluster| cluster.phase() == Phase::Waiting);
        let waits = Vec::from_iter(waiting.map(|cluster| cluster.age(clock::now()).as_secs()));
        METRICS.clusters_waiting.set(waits.len().try_into().unwrap_or(i64::MAX));
        METRICS.oldest_wait.set(waits.into_iter().max().unwrap_or(0).try_into().unwrap_or(i64::MAX));
    });
}

/// `None` while they cannot be listed.
fn machine_states(caches: &MachineCaches) -> Option<Vec<MachineState>> {
    if matches!(caches.listing(), Err(Unlisted::Failed(_))) {
        return None;
    }
    let all: Vec<_> = caches.machines.read(|index| index.all().collect());
    Some(caches.owners.read(|owners| all.iter().map(|machine| MachineState::of(machine, owners)).collect()))
}

/// Anyone who may write a Cluster's status can put any reason there, so only known ones pass.
fn health_of(cluster: &Cluster) -> &'static str {
    let known = match cluster.phase() {
        Phase::Waiting => cluster
            .hosts_ready
            .as_ref()
            .and_then(|it| WHILE_WAITING.into_iter().find(|known| it.reason == *known)),
        _ => cluster.hosts_healthy.as_ref().and_then(|it| it.reason.parse::<Reason>().ok()).map(Into::into),
    };
    known.unwrap_or(UNKNOWN)
}

/// Each of `labels` has a count, if only zero, so that an alert on it can end.
fn tally<'a>(
    labels: impl Iterator<Item = &'a str>,
    seen: impl Iterator<Item = &'a str>,
) -> BTreeMap<String, usize> {
    let mut counts: BTreeMap<&str, usize> = labels.map(|label| (label, 0)).collect();
    seen.for_each(|label| *counts.entry(label).or_default() += 1);
    counts.into_iter().map(|(label, count)| (label.into(), count)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_version_has_a_series_only_if_hostgate_gave_it_out_and_while_it_runs() {
        let mut gauges = FleetGauges::default();
        let mut count =
            |running: &str, given: &str| json!(gauges.versions(4, running.split(' '), given.split(' ')));
        assert_eq!(count("v1.0.0 1.0.0 6.6.6", "1.0.0"), json!({"v1.0.0": 2, "other": 1, "none": 1}));
        assert_eq!(count("1.0.0 2.0.0", "2.0.0"), json!({"v1.0.0": 1, "v2.0.0": 1, "other": 0, "none": 2}));
        assert_eq!(count("2.0.0", "2.0.0"), json!({"v2.0.0": 1, "other": 0, "none": 3}));
    }

    #[test]
    fn the_rarest_of_many_versions_share_a_series() {
        let versions: Vec<String> = (0..100).chain([99]).map(|minor| format!("1.{minor}.0")).collect();
        let all = || versions.iter().map(String::as_str);
        let counts = FleetGauges::default().versions(101, all(), all());
        assert_eq!((counts.len(), counts["v1.99.0"], counts["other"]), (MAX_VERSIONS + 2, 2, 80));
    }
}
