//! What a linked fleet costs: at rest, beside the direct way, and when its replica is killed.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use testbed::{Installation, Server, Site, free_port, merged, text, within};

use crate::{
    agent::Traffic,
    creates,
    crowd::Crowd,
    identities::Identities,
    measure::{Samples, judge, milliseconds, setting, show},
    reviews,
    serving::with_both_doors,
    sites::{HOSTS_IN_A_SITE, Sites},
    usage::{Profile, await_rest, cpu_milliseconds, peak_mebibytes, resident_mebibytes, writes_to},
};

const LEASES: &str =
    "/apis/coordination.k8s.io/v1/namespaces/hostgate-system/leases?labelSelector=hostgate.dev/gateway";
/// The agent's default.
const INTERVAL_SECONDS: f64 = 30.0;
const PATIENCE: Duration = Duration::from_mins(5);

struct Bench<'a> {
    site: &'a Site<'a>,
    crowd: Crowd,
    count: usize,
    /// By default, a whole `--host-timeout`.
    idle: Duration,
}

pub fn run() {
    let count = setting("BENCH_LINKS", 10_000).next_multiple_of(HOSTS_IN_A_SITE);
    let idle = Duration::from_secs(setting("BENCH_IDLE_SECONDS", 120) as u64);
    let hostgate = with_both_doors();
    let (site, port) = (hostgate.site(), free_port());
    let (sites, identities) = (Sites::prepare(&site), Identities::new(site.admin));
    let mut agents = Vec::new();
    sites.add_with(0..count / HOSTS_IN_A_SITE, |host| agents.push((identities.certify(host), host.clone())));

    // Only this replica has a long timeout, since the Hosts are silent until they link.
    let first = hostgate.serve(&format!("--host-timeout=2h --gateway-listen=127.0.0.1:{port}"));
    await_counted(&first, count);
    await_rest(&first);
    let direct =
        direct_cores(&hostgate, &first, &sites, &Vec::from_iter(agents.iter().map(|(_, host)| host)));

    let (bench, before) =
        (Bench { site: &site, crowd: Crowd::new(port), count, idle }, resident_mebibytes(first.process.id()));
    for (added, (tls, host)) in agents.into_iter().enumerate() {
        while added > bench.crowd.links() + 100 {
            assert!(bench.crowd.failures() < count, "the gateway refuses the links");
            sleep(Duration::from_millis(10));
        }
        bench.crowd.add(tls, &merged(host["status"]["report"].clone(), json!({"agent": {"isLinked": null}})));
    }
    within(PATIENCE, "all are linked", || (bench.crowd.links() == count).then_some(()));

    let second = bench.standby(hostgate.gateway_port);
    let (review, url) = (reviews::write_review(&site, creates::cluster(&site)), reviews::own_urls(&second));
    let straight = || reviews::paced_for_a_second(&site, &review, &url[0]);
    let usual = bench.usual(straight);
    // By now most links have pinged.
    let after = resident_mebibytes(first.process.id());
    show(&format!("resident, MiB: {count} Hosts; with their links"), format!("{before:.0}; {after:.0}"));
    judge("for each link, KiB", (after - before) * 1024.0 / count as f64, ..=64.0);
    bench.kill(first, &second, hostgate.gateway_port, "a review", &usual, straight);

    bench.rest(&second, direct);

    let (port, dry_run, cluster) =
        (free_port(), format!("{}?dryRun=All", site.clusters()), creates::cluster(&site));
    let third = bench.standby(port);
    let create = || vec![milliseconds(|| drop(site.admin.create(&dry_run, &cluster).ok()))];
    bench.kill(second, &third, port, "a Cluster's dry run", &bench.usual(create), create);
}

fn await_counted(server: &Server, count: usize) {
    within(PATIENCE, "all are counted", || {
        (server.metric("leader") == 1.0 && server.metric("hosts_ready") >= count as f64).then_some(())
    });
}

/// The cores that these Hosts would take by the direct way. Two cores cannot carry that, so it is scaled.
fn direct_cores(hostgate: &Installation, server: &Server, sites: &Sites<'_>, hosts: &[&Value]) -> f64 {
    let unlinked = json!({"status": {"report": {"agent": {"isLinked": null}}}});
    let some = Vec::from_iter(hosts.iter().step_by(20).map(|host| merged((*host).clone(), unlinked.clone())));
    // The first round changes their door, and warms up.
    sites.report_all(some.iter());
    let reports = 3 * some.len();
    let profile =
        Profile::of(&hostgate.plane, server, || sites.report_all(some.iter().cycle().take(reports)));
    await_rest(server);
    let rate = hosts.len() as f64 / INTERVAL_SECONDS;
    let cores = profile.per(reports).without_the_controllers() * rate / 1000.0;
    show("direct: CPU a report", profile.per(reports).to_string());
    show(&format!("direct: cores, scaled to {rate:.0} reports a second"), format!("{cores:.2}"));
    cores
}

impl Bench<'_> {
    /// A replica with the default settings that has read all Hosts, and that the API server calls from now on.
    fn standby(&self, gateway_port: u16) -> Server {
        let leases =
            || self.site.admin.list(LEASES).into_iter().map(|lease| text(&lease["metadata"]["name"]));
        let known = Vec::from_iter(leases());
        let server = self.site.hostgate.replica(&format!("--gateway-listen=127.0.0.1:{gateway_port}"));
        within(PATIENCE, "it has a Lease", || leases().find(|name| !known.contains(name)));
        self.site.hostgate.edit_webhooks(|client| {
            let url = text(&client["url"]);
            client["url"] =
                json!(format!("https://127.0.0.1:{}/{}", server.port, url.splitn(4, '/').last().unwrap()));
        });
        await_rest(&server);
        server
    }

    fn usual(&self, sample: impl Fn() -> Vec<f64>) -> Samples {
        let (started, _warm_up) = (Instant::now(), sample());
        samples_until(sample, || started.elapsed() > self.idle / 6)
    }

    /// Kills the replica that leads and holds every link.
    fn kill(
        &self,
        holder: Server,
        standby: &Server,
        port: u16,
        work: &str,
        usual: &Samples,
        sample: impl Fn() -> Vec<f64> + Send,
    ) {
        let (crowd, plane) = (&self.crowd, &self.site.hostgate.plane);
        let (written, failures) = (writes_to(plane, "hosts"), crowd.failures());
        let read_cpu = || [standby.process.id(), std::process::id()].map(cpu_milliseconds);
        let cpu = read_cpu();
        crowd.route_to(port);
        let started = Instant::now();
        drop(holder);
        let is_over = || crowd.links() == self.count || started.elapsed() > PATIENCE;
        let (meanwhile, seconds) = std::thread::scope(|scope| {
            let samples = scope.spawn(|| samples_until(sample, is_over));
            while !is_over() {
                sleep(Duration::from_millis(50));
            }
            let seconds = started.elapsed().as_secs_f64();
            (samples.join().unwrap(), seconds)
        });
        judge(&format!("from kill -9 until {} links are back, s", crowd.links()), seconds, ..=60.0);
        let [server, own] = [0, 1].map(|process| (read_cpu()[process] - cpu[process]) / 1000.0);
        show("CPU meanwhile, s: the standby; this benchmark", format!("{server:.1}; {own:.1}"));
        await_counted(standby, self.count);
        show("failed tries at the standby", (crowd.failures() - failures).to_string());
        judge("writes to Hosts, until it leads", (writes_to(plane, "hosts") - written) as f64, ..=0.0);
        for (when, taken) in [("before", usual), ("meanwhile", &meanwhile)] {
            let (median, p99, count) = (taken.median(), taken.quantile(0.99), taken.count());
            show(&format!("{work}, {when}"), format!("median {median:.2} ms, p99 {p99:.2} ms, of {count}"));
        }
        judge("p99, meanwhile / before", meanwhile.quantile(0.99) / usual.quantile(0.99), ..=2.0);
    }

    /// Nothing happens, while a real agent idles at each door.
    fn rest(&self, server: &Server, direct_cores: f64) {
        let (site, plane) = (self.site.hostgate.site(), &self.site.hostgate.plane);
        site.admin
            .create(
                &site.clusters(),
                &merged(creates::cluster(&site), Site::annotated(&[("min-hosts", "2")])),
            )
            .ok();
        let agents = [("linked", ""), ("direct", "--direct")]
            .map(|(name, flag)| site.agent(name, &site.token(&format!("--cluster=edge {flag}")), "").spawn());
        site.await_health("edge", "Healthy", "");
        // For the joins' last writes, and the new leader's first look at each Cluster.
        sleep(self.idle / 12);

        let changes = site.admin.record(&[&site.hosts()]);
        let writes = || ["hosts", "leases", ""].map(|resource| writes_to(plane, resource));
        let (before, failures, started, mut traffic) =
            (writes(), self.crowd.failures(), Instant::now(), None);
        let read = || agents.each_ref().map(|agent| Traffic::of(&site, agent));
        let profile = Profile::of(plane, server, || {
            sleep(self.idle / 4);
            traffic = Some(read());
            sleep(self.idle * 3 / 4);
        });
        let (seconds, after) = (started.elapsed().as_secs_f64(), writes());
        let reports = changes.history().iter().filter(|host| host["metadata"]["name"] == "direct").count();
        let [hosts, leases, all] = std::array::from_fn(|kind| after[kind] - before[kind]);
        let [hosts, all] = [hosts, all].map(|writes| writes.saturating_sub(reports));
        show(
            &format!("writes in {seconds:.0} idle s: Hosts; Leases; all"),
            format!("{hosts}; {leases}; {all}"),
        );
        judge("all writes, for each Host an hour", all as f64 / self.count as f64 * 3600.0 / seconds, ..=1.0);
        judge("links lost", (self.crowd.failures() - failures) as f64, ..=0.0);
        let cores = profile.without_the_controllers() / 1000.0 / seconds;
        show("linked: CPU a second", profile.per(seconds.round() as usize).to_string());
        show("linked: cores", format!("{cores:.3}"));
        judge("direct (scaled) / linked", direct_cores / cores, 20.0..);
        let [resident, peak] = [resident_mebibytes, peak_mebibytes].map(|read| read(server.process.id()));
        show("the replica that took over, MiB: resident; peak", format!("{resident:.0}; {peak:.0}"));

        let (earlier, later) = (traffic.unwrap(), read());
        let [linked, direct] = [0, 1].map(|door| later[door].megabytes_a_day_since(&earlier[door]));
        show("a direct agent's MB a day, with headers", format!("{direct:.2}"));
        judge("a linked agent's MB a day, with headers", linked, ..=2.0);
    }
}

fn samples_until(sample: impl Fn() -> Vec<f64>, is_over: impl Fn() -> bool) -> Samples {
    let mut samples = sample();
    while !is_over() {
        samples.extend(sample());
    }
    samples.into()
}
