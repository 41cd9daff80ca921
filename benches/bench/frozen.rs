//! An ordinary user's `kubectl get`, while 300 hosts wait for a hostgate that does not answer.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread::{self, sleep},
    time::{Duration, Instant},
};

use futures::future::join_all;
use testbed::{Installation, RUNTIME, Site};

use crate::{
    binary,
    measure::{Samples, judge, milliseconds, show},
    serving,
    sites::Sites,
};

const SITES: usize = 30;
/// Longer than the webhooks' timeout, and than the API server takes to lend seats between its levels.
const SPAN: Duration = Duration::from_secs(25);

fn gets(site: &Site<'_>, span: Duration) -> Samples {
    let (started, mut times) = (Instant::now(), Vec::new());
    while started.elapsed() < span {
        times.push(milliseconds(|| {
            drop(site.kubectl("get configmaps --as=alice --as-group=people").run().ok())
        }));
        sleep(Duration::from_millis(200));
    }
    times.into()
}

pub fn run() {
    let hostgate = Installation::with_the_provider(binary());
    let site = hostgate.site();
    hostgate.plane.grant("people", "list", "configmaps");
    let sites = Sites::prepare(&site);
    sites.add(0..SITES);
    let hosts = sites.hosts_of(0..SITES);
    let server = serving::serve(&hostgate, hosts.len());
    sites.report_all(hosts.iter());
    let while_frozen = || {
        let is_over = AtomicBool::new(false);
        let keep_reporting = async |host| {
            while !is_over.load(Relaxed) {
                drop(sites.report(host).await);
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        };
        server.process.freeze();
        thread::scope(|scope| {
            scope.spawn(|| RUNTIME.block_on(join_all(hosts.iter().map(keep_reporting))));
            sleep(Duration::from_secs(3));
            let times = gets(&site, SPAN);
            is_over.store(true, Relaxed);
            server.process.thaw();
            times
        })
    };
    let (idle, guarded) = (gets(&site, SPAN / 2), while_frozen());
    hostgate.plane.kubectl("delete flowschema hostgate-hosts").run().ok();
    let unguarded = while_frozen();
    for (when, times) in
        [("idle", &idle), ("frozen", &guarded), ("frozen, without the FlowSchema", &unguarded)]
    {
        show(when, format!("median {:.0} ms, slowest {:.0} ms", times.median(), times.quantile(1.0)));
    }
    judge("frozen / idle, medians", guarded.median() / idle.median(), ..=2.0);
    judge("frozen / idle, 95th percentiles", guarded.quantile(0.95) / idle.quantile(0.95), ..=2.0);
}
