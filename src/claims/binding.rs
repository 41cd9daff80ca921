//! Every way in which a Host's binding changes.

use kube::ResourceExt;

use crate::api::{host::Host, names::annotation::CLAIMED_BY};

/// Bound for good, as a token or the agent's `--cluster` asks.
pub fn bound(mut host: Host, cluster: &str) -> Host {
    host.spec.cluster_name = Some(cluster.into());
    host
}

/// Bound by a Cluster's selector, which can be undone.
pub fn claimed(host: Host, cluster: &str) -> Host {
    let mut host = bound(host, cluster);
    host.annotations_mut().insert(CLAIMED_BY.into(), cluster.into());
    host
}

/// No longer a claim that can be undone, because the machine may now run the Cluster.
pub fn committed(mut host: Host) -> Host {
    host.annotations_mut().remove(CLAIMED_BY);
    host
}

/// Back in the pool, without a plan.
pub fn unbound(host: Host) -> Host {
    let mut host = committed(host);
    (host.spec.cluster_name, host.spec.plan) = (None, None);
    host
}

/// Bound by a selector, and free to go back to the pool because it was given nothing to run.
pub fn is_only_claimed(host: &Host) -> bool {
    let claimed_by = host.annotations().get(CLAIMED_BY).map(String::as_str);
    host.spec.plan.is_none() && claimed_by.is_some() && claimed_by == host.cluster_name()
}
