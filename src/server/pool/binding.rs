//! Every way in which a Host's binding changes.

use super::state::Dirt;
use crate::api::{
    host::Host,
    machine::{CleanupOrder, MachineClaim},
};

/// Bound for good, as a token or the agent's `--cluster` asks.
pub fn bound(mut host: Host, cluster: &str) -> Host {
    host.spec.cluster_name = Some(cluster.into());
    host
}

/// Bound by a Cluster's selector, which can be undone.
pub fn claimed(host: Host, cluster: &str) -> Host {
    let mut host = bound(host, cluster);
    host.spec.selected_by = Some(cluster.into());
    host
}

/// No longer a claim that can be undone, because the machine may now run the Cluster.
pub fn committed(mut host: Host) -> Host {
    host.spec.selected_by = None;
    host
}

/// Back in the pool, without a plan.
pub fn unbound(host: Host) -> Host {
    let mut host = committed(host);
    (host.spec.cluster_name, host.spec.plan, host.spec.plan_context) = (None, None, None);
    host
}

/// Bound by a selector, and free to go back to the pool because it was given nothing to run.
pub fn is_only_claimed(host: &Host) -> bool {
    let claimed_by = host.spec.selected_by.as_deref();
    let is_idle = host.spec.plan.is_none() && host.spec.machine.is_none() && Dirt::of(host).is_none();
    is_idle && claimed_by.is_some() && claimed_by == host.cluster_name()
}

/// Held by a Machine of `cluster`, in place of any earlier one. With a `disk`, the Host needs cleaning afterwards.
pub fn held_by(host: Host, cluster: &str, name: &str, id: &str, disk: Option<&str>) -> Host {
    let from_pool = host.spec.machine.as_ref().map_or(host.cluster_name().is_none(), |claim| claim.from_pool);
    let mut host = bound(host, cluster);
    host.spec.machine =
        Some(MachineClaim { name: name.into(), id: id.into(), disk: disk.map(Into::into), from_pool });
    host.spec.cleanup.take_if(|order| order.id != id);
    host
}

/// With the order to clean, which makes it dirty until that is done.
pub fn ordered_to_clean(mut host: Host, order: CleanupOrder) -> Host {
    // A record from an older backup gives way to what the machine really ran.
    if let Some(claim) = &mut host.spec.machine {
        claim.id.clone_from(&order.id);
    }
    if host.spec.cleanup.as_ref().is_none_or(|standing| standing.id != order.id) {
        host.spec.cleanup = Some(order);
    }
    host
}

/// Without Machine or order. It goes back to the pool if it came from there, or has cleaned up a plan.
pub fn freed(mut host: Host) -> Host {
    let (claim, order) = (host.spec.machine.take(), host.spec.cleanup.take());
    let goes_back =
        claim.is_some_and(|claim| claim.from_pool) || order.is_some_and(|order| order.plan.is_some());
    if goes_back { unbound(host) } else { host }
}
