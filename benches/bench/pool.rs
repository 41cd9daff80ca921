//! Many Clusters or Machines that wait in one namespace, beside as many free Hosts that are of no use to them.

use std::thread;

use serde_json::json;
use testbed::{Installation, Site, condition, merged};

use crate::{
    binary,
    measure::{Arrivals, Samples, for_each, judge, milliseconds, show},
    serving,
    usage::{await_rest, cpu_milliseconds, resident_mebibytes},
};

/// One object after another, as `kubectl apply` sends them. That leaves hostgate no changes to take together.
type Fill = fn(&Site<'_>, usize, Selectors);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Selectors {
    /// Each selects one Host.
    Own,
    /// All select all.
    Shared,
}

fn add_free_host(site: &Site<'_>, number: usize) {
    let labels = json!({"pool": "edge", "site": number.to_string()});
    site.add_ready_host(&format!("box-{number:04}"), json!({"metadata": {"labels": labels}}));
}

/// Each needs more Hosts than it selects.
fn waiting_clusters(site: &Site<'_>, count: usize, selectors: Selectors) {
    for number in 0..count {
        let (selector, needed) = match selectors {
            Selectors::Own => (format!("pool=edge,site={number}"), "2"),
            Selectors::Shared => ("pool=edge".into(), "2000"),
        };
        site.add_cluster(&format!("edge-{number}"), &[("min-hosts", needed), ("host-selector", &selector)]);
        add_free_host(site, number);
    }
    site.await_cluster(&format!("edge-{}", count - 1), "WaitingForNodes", "0 of 2");
}

/// Ten to a Cluster. No Host has consented.
fn waiting_machines(site: &Site<'_>, count: usize, selectors: Selectors) {
    for number in 0..count {
        let cluster = format!("edge-{}", number / 10);
        if number % 10 == 0 {
            site.add_provisioned_cluster(&cluster);
        }
        let own = (selectors == Selectors::Own).then(|| number.to_string());
        let selector =
            merged(json!({"matchLabels": {"pool": "edge"}}), json!({"matchLabels": {"site": own}}));
        site.add_machine(&format!("node-{number}"), &cluster, json!({"hostSelector": selector}));
        add_free_host(site, number);
    }
    let last = format!("{}/node-{}", site.hostgate_machines(), count - 1);
    let why = "has an agent without --run-bootstrap";
    site.admin.await_object(&last, why, |machine| condition(machine, "Ready").to_string().contains(why));
}

fn compare(kind: &str, fill: Fill, selectors: Selectors) {
    let hostgate = Installation::with_the_provider(binary());
    let server = serving::serve(&hostgate, 0);
    let [_warm_up, few, many] = [50, 150, 1500].map(|count| {
        let before = cpu_milliseconds(server.process.id());
        fill(&hostgate.site(), count, selectors);
        await_rest(&server);
        (cpu_milliseconds(server.process.id()) - before) / count as f64
    });
    show(
        &format!("CPU a {kind}, {selectors:?} selectors: of 150, of 1,500"),
        format!("{few:.2} ms, {many:.2} ms"),
    );
    judge("1,500 / 150", many / few, ..=1.5);
}

pub fn cost() {
    for selectors in [Selectors::Own, Selectors::Shared] {
        compare("Cluster", waiting_clusters, selectors);
        compare("Machine", waiting_machines, selectors);
    }
}

/// From the creation of a Cluster whose Host is ready to its release.
fn release(site: &Site<'_>) -> f64 {
    let name = site.sandbox.fresh("edge");
    site.add_ready_host(&name, json!({"spec": {"clusterName": name}}));
    site.await_host(&name, "Reporting");
    let released = Arrivals::of(site.admin, &site.clusters(), |cluster| cluster["spec"]["paused"] == false);
    let elapsed = milliseconds(|| {
        site.add_cluster(&name, &[]);
        released.wait_for(1);
    });
    site.await_health(&name, "PlanPending", "");
    thread::sleep(std::time::Duration::from_millis(300));
    elapsed
}

pub fn neighbour() {
    let hostgate = Installation::with_the_provider(binary());
    let (server, crowded, other) = (serving::serve(&hostgate, 0), hostgate.site(), hostgate.site());
    let mut idle = Vec::from_iter((0..25).map(|_| release(&other))).split_off(5);
    let busy: Samples = thread::scope(|scope| {
        let filling = scope.spawn(|| waiting_clusters(&crowded, 1500, Selectors::Own));
        Vec::from_iter(std::iter::from_fn(|| (!filling.is_finished()).then(|| release(&other)))).into()
    });
    await_rest(&server);
    idle.extend((0..20).map(|_| release(&other)));
    let idle = Samples::from(idle);
    for (when, times) in [("idle", &idle), ("while 1,500 arrive next door", &busy)] {
        show(
            &format!("a release, {when}"),
            format!("median {:.0} ms, slowest {:.0} ms", times.median(), times.quantile(1.0)),
        );
    }
    judge("meanwhile / idle", busy.median() / idle.median(), ..=3.0);
}

pub fn annotations() {
    let hostgate = Installation::with_the_provider(binary());
    let site = hostgate.site();
    let [few, many] = [0..500, 500..1500].map(|added| {
        let (server, count) = (serving::serve(&hostgate, 0), added.end);
        for_each(added, async |number| {
            let note: String = std::iter::repeat_with(fastrand::alphanumeric).take(100_000).collect();
            let annotated = json!({"metadata": {"annotations": {"example.com/note": note}}});
            site.admin
                .exchange("POST", &site.clusters(), &site.manifest(&format!("edge-{number}"), annotated))
                .await
                .ok();
        });
        await_rest(&server);
        drop(server);
        let server = serving::serve(&hostgate, 0);
        server.await_metric("clusters_waiting", count as u64);
        resident_mebibytes(server.process.id())
    });
    show("resident with 500 Clusters of 100 KB, with 1,500", format!("{few:.0} MiB, {many:.0} MiB"));
    judge("KB for each further Cluster", (many - few) * 1024.0 / 1000.0, ..=10.0);
}
