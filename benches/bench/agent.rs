//! What the agent costs its box and its link. It needs `ss`, from iproute2.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use testbed::{Installation, Process, Relay, Site, free_port, merged};

use crate::{
    binary, creates,
    measure::{Arrivals, show},
    usage::peak_mebibytes,
};

const REPORTS: usize = 3;
/// Of IPv4 and TCP, with timestamps.
const HEADER_BYTES: f64 = 52.0;

/// The bytes of data and the packets on the agent's connection so far, both ways, as the kernel counts them.
fn traffic(site: &Site<'_>, agent: &Process) -> [f64; 2] {
    let sockets = site.sandbox.task("ss", "-OHtinp").run().ok();
    let socket = sockets.lines().find(|line| line.contains(&format!("pid={},", agent.id()))).unwrap();
    let count = |name: &str| -> f64 {
        socket.split(' ').find_map(|it| it.strip_prefix(name)).unwrap().parse().unwrap()
    };
    [count("bytes_sent:") + count("bytes_received:"), count("segs_out:") + count("segs_in:")]
}

pub fn run() {
    let hostgate = Installation::with_the_provider(binary());
    let (_server, site) = (hostgate.serve(""), hostgate.site());
    site.admin
        .create(&site.clusters(), &merged(creates::cluster(&site), Site::annotated(&[("min-hosts", "1")])))
        .ok();
    let token = site.token("--cluster=edge --uses=2");
    let agent = site.agent("box", &token, "").spawn();
    site.await_health("edge", "Healthy", "");
    let reports = Arrivals::of(site.admin, &site.hosts(), |_| true);
    let [(started, before), (ended, after)] = [1, REPORTS].map(|count| {
        reports.wait_for(count);
        // For the answer, and its acknowledgement.
        sleep(Duration::from_secs(1));
        (Instant::now(), traffic(&site, &agent))
    });
    let [bytes, packets] = [0, 1].map(|kind| after[kind] - before[kind]);
    let a_day = (bytes + packets * HEADER_BYTES) / (ended - started).as_secs_f64() * 86_400.0;
    show("peak resident, MiB", format!("{:.1}", peak_mebibytes(agent.id())));
    show(
        "an interval, on a kept connection",
        format!("{:.0} bytes, {:.0} packets", bytes / REPORTS as f64, packets / REPORTS as f64),
    );
    show("MB a day, with headers", format!("{:.1}", a_day / 1e6));

    let relay = Relay::start(free_port(), &[hostgate.plane.port]);
    let [direct, relayed] = [hostgate.plane.port, relay.port].map(|port| format!("127.0.0.1:{port}"));
    site.sandbox.write(&token.file, site.sandbox.read(&token.file).replace(&direct, &relayed));
    let [join, _plan, alone] = [(); 3].map(|()| {
        let before = relay.bytes();
        site.agent("other", &token, "--once").run().ok();
        sleep(Duration::from_secs(1));
        relay.bytes() - before
    });
    show("bytes of a join; of a report on a new connection", format!("{join}; {alone}"));
}
