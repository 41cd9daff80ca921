//! Starting the server that most arms measure.

use std::time::Duration;

use testbed::{Crd, Installation, Plane, Server, within};

use crate::{binary, usage::await_rest};

/// Two cores cannot carry a report from each Host every 30 s.
pub const FLAGS: &str = "--host-timeout=2h --leader-elect=false";

pub const BOTH_DOORS: &str = "SecureAccess=true,Provider=true,Gateway=true";
pub const MACHINE_CRD: &str = include_str!("../../tests/testbed/crds/machines.yaml");

/// As `Installation::with_the_provider`, and with the gateway.
pub fn with_both_doors() -> Installation {
    let plane = Plane::start();
    plane.install(Crd::Clusters);
    plane.apply(MACHINE_CRD);
    Installation::by_url(plane, binary(), BOTH_DOORS, "")
}

/// A server that has listed this many Hosts, and has looked at each.
pub fn serve(hostgate: &Installation, hosts: usize) -> Server {
    let server = hostgate.serve(FLAGS);
    within(Duration::from_mins(10), "all are listed", || {
        (server.metric("hosts_ready") == hosts as f64).then_some(())
    });
    await_rest(&server);
    server
}
