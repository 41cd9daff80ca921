//! Prometheus metrics. Every label value is from a small set, and never an object's name.

use std::{collections::BTreeMap, sync::LazyLock};

use parking_lot::Mutex;
use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

use crate::k8s::queue;

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    registry: Registry,
    reviews: Family<Labels<2>, Counter>,
    review_seconds: Family<Labels<1>, Histogram>,
    verdicts: Family<Labels<2>, Counter>,
    gateway_refusals: Family<Labels<1>, Counter>,
    tunnel_bytes: Family<Labels<1>, Counter>,
    tunnel_refusals: Family<Labels<1>, Counter>,
    pub tunnel_streams: Gauge,
    pub tunnel_cluster_bytes: Histogram,
    pub links: Gauge,
    pub max_links: Gauge,
    pub links_opened: Counter,
    pub gateway_ca_expiry: Gauge,
    pub leader: Gauge,
    pub tls_expiry: Gauge,
    pub clusters_waiting: Gauge,
    pub oldest_wait: Gauge,
    pub hosts: Gauge,
    pub hosts_ready: Gauge,
    pub host_certificate_expiry: Gauge,
    pub machines_with_ending_certificates: Gauge,
    pub clusters_by_health: Breakdown,
    pub hosts_by_state: Breakdown,
    pub hosts_by_version: Breakdown,
    pub machines_by_reason: Breakdown,
}

/// Counts of objects by one label.
pub struct Breakdown {
    label: &'static str,
    series: Family<[(&'static str, String); 1], Gauge>,
    values: Mutex<Vec<String>>,
}

impl Breakdown {
    fn new(registry: &mut Registry, name: &str, help: &str, label: &'static str) -> Self {
        Self { label, series: register(registry, name, help, Family::default()), values: Mutex::default() }
    }

    /// Replaces all counts. A series that stays is never absent from a scrape in between.
    pub fn set(&self, counts: BTreeMap<String, usize>) {
        let before = std::mem::replace(&mut *self.values.lock(), counts.keys().cloned().collect());
        for gone in before.into_iter().filter(|value| !counts.contains_key(value)) {
            self.series.remove(&[(self.label, gone)]);
        }
        for (value, count) in counts {
            self.series.get_or_create(&[(self.label, value)]).set(count.try_into().unwrap_or(i64::MAX));
        }
    }
}

fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    fn new() -> Self {
        let mut registry = Registry::with_prefix("hostgate");
        let r = &mut registry;
        r.register("reconcile_errors", "Failures that will be retried", queue::ERRORS.clone());
        let latency: Family<Labels<1>, Histogram> =
            Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.0001, 4.0, 9)));
        let gauge = |r: &mut Registry, name: &str, help: &str| register(r, name, help, Gauge::default());
        Self {
            reviews: register(r, "admission_reviews", "Admission reviews answered", Family::default()),
            review_seconds: register(
                r,
                "admission_review_duration_seconds",
                "Time to answer a review",
                latency,
            ),
            verdicts: register(
                r,
                "csr_verdicts",
                "Certificate requests approved or denied",
                Family::default(),
            ),
            gateway_refusals: register(
                r,
                "gateway_refusals",
                "Connections and requests that the gateway refused",
                Family::default(),
            ),
            tunnel_bytes: register(
                r,
                "tunnel_bytes",
                "Bytes through the tunnels of all Clusters",
                Family::default(),
            ),
            tunnel_refusals: register(
                r,
                "tunnel_refusals",
                "Connections that a tunnel refused or cut",
                Family::default(),
            ),
            tunnel_streams: gauge(r, "tunnel_streams", "Connections that go down this replica's links"),
            tunnel_cluster_bytes: register(
                r,
                "tunnel_cluster_minute_bytes",
                "Bytes through one Cluster's tunnel in one minute",
                Histogram::new(exponential_buckets(16_384.0, 4.0, 9)),
            ),
            links: gauge(r, "gateway_links", "Links that this replica holds"),
            max_links: gauge(r, "gateway_max_links", "Links that this replica may hold"),
            links_opened: register(r, "gateway_links_opened", "Links opened", Counter::default()),
            gateway_ca_expiry: gauge(r, "gateway_ca_expiry_timestamp_seconds", "End of the gateway's CA"),
            leader: gauge(r, "leader", "1 on the replica that runs the controllers"),
            tls_expiry: gauge(
                r,
                "tls_certificate_expiry_timestamp_seconds",
                "End of the serving certificate",
            ),
            clusters_waiting: gauge(r, "clusters_waiting", "Clusters that wait for hosts"),
            oldest_wait: gauge(r, "cluster_oldest_wait_seconds", "Age of the oldest waiting Cluster"),
            hosts: gauge(r, "hosts", "Hosts in all namespaces"),
            hosts_ready: gauge(r, "hosts_ready", "Hosts that are Ready"),
            host_certificate_expiry: gauge(
                r,
                "host_certificate_expiry_timestamp_seconds",
                "Earliest end of a certificate that a ready Host uses",
            ),
            machines_with_ending_certificates: gauge(
                r,
                "machines_with_ending_certificates",
                "Control-plane Machines whose boxes have not renewed their certificates in time",
            ),
            clusters_by_health: Breakdown::new(r, "clusters_by_health", "Gated Clusters by health", "health"),
            hosts_by_state: Breakdown::new(r, "hosts_by_state", "Hosts by state", "state"),
            hosts_by_version: Breakdown::new(r, "hosts_by_version", "Hosts by running version", "version"),
            machines_by_reason: Breakdown::new(
                r,
                "machines_by_reason",
                "HostgateMachines by reason",
                "reason",
            ),
            registry,
        }
    }

    pub fn reviews(&self, webhook: &'static str, outcome: &'static str) -> Counter {
        self.reviews.get_or_create(&[("webhook", webhook), ("outcome", outcome)]).clone()
    }

    pub fn review_seconds(&self, webhook: &'static str) -> Histogram {
        self.review_seconds.get_or_create(&[("webhook", webhook)]).clone()
    }

    pub fn verdicts(&self, verdict: &'static str, reason: &'static str) -> Counter {
        self.verdicts.get_or_create(&[("verdict", verdict), ("reason", reason)]).clone()
    }

    pub fn gateway_refusals(&self, reason: &'static str) -> Counter {
        self.gateway_refusals.get_or_create(&[("reason", reason)]).clone()
    }

    pub fn tunnel_bytes(&self, direction: &'static str) -> Counter {
        self.tunnel_bytes.get_or_create(&[("direction", direction)]).clone()
    }

    pub fn tunnel_refusals(&self, reason: &'static str) -> Counter {
        self.tunnel_refusals.get_or_create(&[("reason", reason)]).clone()
    }

    /// A replica that has stopped leading no longer knows these.
    pub fn clear_fleet_gauges(&self) {
        let gauges = [
            &self.clusters_waiting,
            &self.oldest_wait,
            &self.hosts,
            &self.hosts_ready,
            &self.host_certificate_expiry,
            &self.machines_with_ending_certificates,
        ];
        gauges.iter().for_each(|gauge| _ = gauge.set(0));
        self.breakdowns().iter().for_each(|breakdown| breakdown.set(BTreeMap::new()));
    }

    pub fn breakdowns(&self) -> [&Breakdown; 4] {
        [&self.clusters_by_health, &self.hosts_by_state, &self.hosts_by_version, &self.machines_by_reason]
    }

    pub fn encode(&self) -> String {
        let mut page = String::new();
        // Writing to a String cannot fail.
        let _ = text::encode(&mut page, &self.registry);
        page
    }
}
