//! A steady stream of creates, through the API server and over new connections.

use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    thread,
    time::Duration,
};

use serde_json::json;
use testbed::{Site, until};

use super::{WAITING, gate, wire::Dialer};

#[derive(Default)]
pub struct Traffic {
    is_over: AtomicBool,
    creates: AtomicUsize,
}

struct Ending<'a>(&'a Traffic);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, Relaxed);
    }
}

impl Traffic {
    /// Fails if any request does while `upkeep` runs.
    pub fn during(site: &Site<'_>, upkeep: impl FnOnce(&Self)) {
        let traffic = &Self::default();
        let repeat = |request: &dyn Fn()| {
            let _ending = Ending(traffic);
            while !traffic.is_over.load(Relaxed) {
                request();
                thread::sleep(Duration::from_millis(20));
            }
        };
        let create = || {
            let created = site
                .admin
                .create(&format!("{}?dryRun=All", site.clusters()), &site.manifest("traffic", json!({})));
            assert_eq!(gate(&created.ok()), WAITING);
            traffic.creates.fetch_add(1, Relaxed);
        };
        thread::scope(|scope| {
            let _ending = Ending(traffic);
            scope.spawn(|| repeat(&create));
            scope.spawn(|| repeat(&create));
            // The API server keeps its connections, so this stands in for one that has just started.
            scope.spawn(|| repeat(&|| drop(Dialer::new(site.hostgate).dial().check().unwrap())));
            traffic.flow();
            upkeep(traffic);
            traffic.flow();
        });
    }

    /// Returns after some more requests.
    pub fn flow(&self) {
        let start = self.creates.load(Relaxed);
        until("requests flow", || {
            assert!(!self.is_over.load(Relaxed), "a request has failed");
            self.creates.load(Relaxed) > start + 20
        });
    }
}
