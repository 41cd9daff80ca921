//! What each stream has passed on and holds, for the metrics and the limits.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;

use crate::{
    api::subject::ObjectKey,
    link::{
        buffers::{Buffer, Buffers},
        pipe::Observer,
    },
    server::observe::metrics::METRICS,
};

pub struct Usage {
    buffers: Buffers<ObjectKey>,
    /// Each Cluster's bytes in this minute.
    by_cluster: Mutex<HashMap<ObjectKey, Arc<AtomicU64>>>,
    to_site: Counter,
    from_site: Counter,
}

/// That of one stream.
pub struct Meter<'a> {
    usage: &'a Usage,
    of_the_cluster: Arc<AtomicU64>,
    pub buffer: Buffer<'a, ObjectKey>,
}

impl Usage {
    pub fn new() -> Self {
        Self {
            buffers: Buffers::default(),
            by_cluster: Mutex::default(),
            to_site: METRICS.tunnel_bytes("to_site"),
            from_site: METRICS.tunnel_bytes("from_site"),
        }
    }

    pub fn meter(&self, cluster: ObjectKey) -> Meter<'_> {
        METRICS.tunnel_streams.inc();
        Meter {
            usage: self,
            of_the_cluster: self.by_cluster.lock().entry(cluster.clone()).or_default().clone(),
            buffer: self.buffers.add(cluster),
        }
    }

    /// A histogram shows a Cluster that takes far more than the others, without a series for each.
    pub async fn keep_sampling(&self) {
        loop {
            tokio::time::sleep(Duration::from_mins(1)).await;
            self.by_cluster.lock().retain(|_, bytes| {
                METRICS.tunnel_cluster_bytes.observe(bytes.swap(0, Relaxed) as f64);
                Arc::strong_count(bytes) > 1
            });
        }
    }
}

impl Meter<'_> {
    fn count(&self, direction: &Counter, bytes: usize) {
        direction.inc_by(bytes as u64);
        self.of_the_cluster.fetch_add(bytes as u64, Relaxed);
    }
}

impl Observer for Meter<'_> {
    fn sent(&self, bytes: usize) {
        self.count(&self.usage.to_site, bytes);
    }

    fn received(&self, bytes: usize) {
        self.count(&self.usage.from_site, bytes);
    }

    fn holds(&self, bytes: usize) {
        self.buffer.holds(bytes);
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        METRICS.tunnel_streams.dec();
    }
}
