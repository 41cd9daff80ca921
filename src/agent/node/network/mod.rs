//! Takes a cluster's network off the box: what kube-proxy, the network plugin and a virtual address have left.

pub mod lasting;
mod leftovers;
mod snapshot;

use std::net::ToSocketAddrs;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use self::{
    leftovers::{Cluster, Removal, removals},
    snapshot::Snapshot,
};
use super::{route::main_address, system::System};
use crate::api::machine::ClusterNetwork;

/// The box's network before a bootstrap, and the cluster's that is about to come.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Baseline {
    before: Snapshot,
    cluster: ClusterNetwork,
}

impl Baseline {
    pub fn take(system: &System, cluster: ClusterNetwork) -> Result<Self> {
        Ok(Self { before: Snapshot::take(system)?, cluster })
    }
}

pub fn restore(system: &System, Baseline { before, cluster }: &Baseline) -> Result<()> {
    let main = main_address();
    let resolved = cluster.endpoint_host.iter().filter_map(|host| (host.as_str(), 0).to_socket_addrs().ok());
    let cluster = Cluster {
        ranges: cluster.ranges(),
        endpoint: resolved.flatten().map(|found| found.ip()).filter(|it| Some(*it) != main).collect(),
    };
    let mut failure = String::new();
    for Removal(program, arguments, input) in removals(before, &Snapshot::take(system)?, &cluster) {
        // One removal can take another's object with it, so only what is left in the end counts.
        if let Err(error) =
            system.feed(&program, &Vec::from_iter(arguments.iter().map(String::as_str)), &input)
        {
            failure = format!(": {error}");
        }
    }
    if let Some(Removal(program, arguments, _)) = removals(before, &Snapshot::take(system)?, &cluster).first()
    {
        bail!("the cluster's network is still on the box after `{program} {}`{failure}", arguments.join(" "));
    }
    Ok(())
}
