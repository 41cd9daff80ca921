//! What the agent costs its box and its link.

use testbed::{Installation, Relay, free_port};

use crate::{
    binary, creates,
    measure::{Arrivals, show},
    usage::{await_rest, peak_mebibytes},
};

const REPORTS: usize = 200;
/// At the default `--interval`, which the agent shortens by up to a tenth.
const REPORTS_A_DAY: f64 = 86_400.0 / 28.5;

pub fn run() {
    let hostgate = Installation::with_the_provider(binary());
    let (server, site) = (hostgate.serve(""), hostgate.site());
    site.admin
        .create(
            &site.clusters(),
            &testbed::merged(creates::cluster(&site), testbed::Site::annotated(&[("min-hosts", "1")])),
        )
        .ok();
    let (relay, token) = (Relay::start(free_port(), &[hostgate.plane.port]), site.token("--cluster=edge"));
    let [direct, relayed] = [hostgate.plane.port, relay.port].map(|port| format!("127.0.0.1:{port}"));
    site.sandbox.write(&token.file, site.sandbox.read(&token.file).replace(&direct, &relayed));
    let bytes_of_one_run = || {
        let before = relay.bytes();
        site.agent("box", &token, "--once").run().ok();
        await_rest(&server);
        relay.bytes() - before
    };
    let [join, _plan, alone] = [(); 3].map(|()| bytes_of_one_run());
    site.await_health("edge", "Healthy", "");

    let (reports, agent) = (
        Arrivals::of(site.admin, &site.hosts(), |_| true),
        site.agent("box", &token, "--interval=50ms").spawn(),
    );
    reports.wait_for(10);
    let before = relay.bytes();
    reports.wait_for(REPORTS);
    let kept = (relay.bytes() - before) as f64 / REPORTS as f64;
    show("peak resident, MiB", format!("{:.1}", peak_mebibytes(agent.id())));
    show("bytes of a join, with its first report", join.to_string());
    show("bytes of a report: on a kept connection, a new one", format!("{kept:.0}, {alone}"));
    show("MB a day, at the default interval", format!("{:.1}", kept * REPORTS_A_DAY / 1e6));
}
