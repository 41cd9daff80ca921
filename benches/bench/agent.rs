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

/// What has passed on the agent's connection so far, both ways, as the kernel counts it.
pub struct Traffic {
    bytes: f64,
    packets: f64,
    last_sent: Instant,
}

impl Traffic {
    pub fn of(site: &Site<'_>, agent: &Process) -> Self {
        let sockets = |filter: &str| site.sandbox.task("ss", filter).run().ok();
        let all = sockets("-OHtnp");
        let own = all.lines().find(|line| line.contains(&format!("pid={},", agent.id()))).unwrap();
        let [local, peer] = [3, 4].map(|column| own.split_whitespace().nth(column).unwrap());
        // Among many sockets the search takes too long to tell the time by.
        let (socket, now) = (sockets(&format!("-OHtin src {local} dst {peer}")), Instant::now());
        let count = |name: &str| -> f64 {
            socket
                .split_whitespace()
                .find_map(|it| it.strip_prefix(name))
                .map_or(0.0, |it| it.parse().unwrap())
        };
        Self {
            bytes: count("bytes_sent:") + count("bytes_received:"),
            packets: count("segs_out:") + count("segs_in:"),
            last_sent: now - Duration::from_secs_f64(count("lastsnd:") / 1000.0),
        }
    }

    /// With headers. The time runs from one message to another, so it has only whole intervals.
    pub fn megabytes_a_day_since(&self, earlier: &Self) -> f64 {
        let bytes = self.bytes - earlier.bytes + (self.packets - earlier.packets) * HEADER_BYTES;
        bytes / (self.last_sent - earlier.last_sent).as_secs_f64() * 86_400.0 / 1e6
    }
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
    let [before, after] = [1, REPORTS].map(|count| {
        reports.wait_for(count);
        // For the answer, and its acknowledgement.
        sleep(Duration::from_secs(1));
        Traffic::of(&site, &agent)
    });
    let [bytes, packets] = [after.bytes - before.bytes, after.packets - before.packets];
    show("peak resident, MiB", format!("{:.1}", peak_mebibytes(agent.id())));
    show(
        "an interval, on a kept connection",
        format!("{:.0} bytes, {:.0} packets", bytes / REPORTS as f64, packets / REPORTS as f64),
    );
    show("MB a day, with headers", format!("{:.1}", after.megabytes_a_day_since(&before)));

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
