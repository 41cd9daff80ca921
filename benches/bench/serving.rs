//! Starting the server that most arms measure.

use std::time::Duration;

use testbed::{Installation, Server, within};

use crate::usage::await_rest;

/// Two cores cannot carry a report from each Host every 30 s.
pub const FLAGS: &str = "--host-timeout=2h --leader-elect=false";

/// A server that has listed this many Hosts, and has looked at each.
pub fn serve(hostgate: &Installation, hosts: usize) -> Server {
    let server = hostgate.serve(FLAGS);
    within(Duration::from_mins(10), "all are listed", || {
        (server.metric("hosts_ready") == hosts as f64).then_some(())
    });
    await_rest(&server);
    server
}
