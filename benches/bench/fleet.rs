//! What a reporting fleet costs hostgate, the control plane and the commands.

use std::time::{Duration, Instant};

use testbed::{Installation, Site, within};

use crate::{
    binary,
    measure::{judge, milliseconds, show},
    serving::{FLAGS, serve},
    sites::{HOSTS_IN_A_SITE, Sites, cluster_name},
    usage::{Profile, await_rest, peak_mebibytes, resident_mebibytes, writes},
};

const REPORTS: usize = 5000;
pub fn run() {
    let hostgate = Installation::with_the_provider(binary());
    let (site, plane) = (hostgate.site(), &hostgate.plane);
    judge("resident when idle, MiB", resident_mebibytes(serve(&hostgate, 0).process.id()), ..=24.0);
    let sites = Sites::prepare(&site);
    let [small, large] = [0..100, 100..1000].map(|added| {
        let (count, hosts) = (added.end * HOSTS_IN_A_SITE, sites.hosts_of(0..added.end));
        sites.add(added);
        let server = serve(&hostgate, count);
        let before = writes(plane);
        let profile = Profile::of(plane, &server, || {
            sites.report_all((0..REPORTS).map(|n| &hosts[n * 7 % count]));
            await_rest(&server);
        });
        show(&format!("{count} Hosts: CPU a report"), profile.per(REPORTS).to_string());
        show("resident, MiB", format!("{:.0}", resident_mebibytes(server.process.id())));
        judge(
            &format!("own writes for {REPORTS} heartbeats"),
            (writes(plane) - before - REPORTS) as f64,
            ..=0.0,
        );
        profile.hostgate()
    });
    judge("CPU a report, 10,000 / 1,000", large / small, ..=1.5);
    show(
        "bytes of a Host, which each report stores anew",
        site.host("box-00000-0").to_string().len().to_string(),
    );
}

/// The peak memory of a command in MiB, and its time in seconds.
fn command(site: &Site<'_>, arguments: &str, lines: usize) -> (f64, f64) {
    let timed = site.hostgate.plane.as_admin("time", "-f %M -o peak").arg(binary());
    let timed = arguments.split(' ').chain(["-n", &site.name]).fold(timed, |task, word| task.arg(word));
    let seconds = milliseconds(|| assert!(timed.run().ok().lines().count() >= lines)) / 1000.0;
    (site.sandbox.read("peak").trim().parse::<f64>().unwrap() / 1024.0, seconds)
}

pub fn commands() {
    let hostgate = Installation::with_the_provider(binary());
    let site = hostgate.site();
    let sites = Sites::prepare(&site);
    let server = serve(&hostgate, 0);
    site.add_cluster("waiting", &[("host-selector", "rack=a")]);
    site.await_cluster("waiting", "WaitingForNodes", "");
    drop(server);
    let statuses = [format!("status {}", cluster_name(0)), "status waiting".into()];
    let [alone, among] = [0..1, 1..3000].map(|added| {
        sites.add(added.clone());
        // Once it has listed them, so has the API server's cache.
        let _server = serve(&hostgate, added.end * HOSTS_IN_A_SITE);
        statuses.each_ref().map(|status| command(&site, status, 3))
    });
    for ((status, alone), among) in statuses.iter().zip(alone).zip(among) {
        let [one, all] =
            [alone, among].map(|(mebibytes, seconds)| format!("{mebibytes:.0} MiB, {seconds:.2} s"));
        show(&format!("`{status}` among 10 Hosts; 30,000"), format!("{one}; {all}"));
        judge("its memory, 30,000 / 10", among.0 / alone.0, ..=1.5);
    }
    for list in ["host list", "host list -o wide", "host list -o json"] {
        let (mebibytes, seconds) = command(&site, list, 30_000);
        judge(&format!("`{list}` of 30,000 in {seconds:.1} s, MiB"), mebibytes, ..=64.0);
    }
}

pub fn large() {
    const SITES: usize = 10_000;
    let hostgate = Installation::with_the_provider(binary());
    let site = hostgate.site();
    let sites = Sites::prepare(&site);
    sites.add(0..SITES);
    let reporting = sites.hosts_of((0..SITES).step_by(5));
    let (started, server) = (Instant::now(), hostgate.serve(FLAGS));
    std::thread::scope(|scope| {
        scope.spawn(|| sites.report_all(reporting.iter()));
        within(Duration::from_mins(15), "all are listed", || {
            (server.metric("hosts_ready") == (SITES * HOSTS_IN_A_SITE) as f64).then_some(())
        });
        show("100,000 Hosts listed, while they report", format!("{:.0} s", started.elapsed().as_secs_f64()));
    });
    await_rest(&server);
    let before = writes(&hostgate.plane);
    let profile = Profile::of(&hostgate.plane, &server, || sites.report_all(reporting.iter().take(REPORTS)));
    show("CPU a report", profile.per(REPORTS).to_string());
    judge("own writes", (writes(&hostgate.plane) - before - REPORTS) as f64, ..=0.0);
    judge("peak resident, MiB", peak_mebibytes(server.process.id()), ..=256.0);
    let api_server = resident_mebibytes(hostgate.plane.process_id(testbed::Part::ApiServer));
    show("the API server's resident memory, MiB", format!("{api_server:.0}"));
}
