//! Returning a Host to the pool, for `hostgate host unbind`.

use anyhow::{Result, bail};
use kube::Client;

use super::binding;
use crate::{
    api::{host::Host, subject::ObjectKey},
    store::hosts,
};

/// Returns a Host to the pool for a person. Returns the Cluster that its machine may still run.
pub async fn unbind(client: &Client, key: &ObjectKey) -> Result<Option<String>> {
    let unbind = |mut host: Host| match &host.spec.machine {
        Some(claim) => bail!(
            "the Host {key} has the Machine {}; delete that Machine, or if it is gone, run `hostgate host clean`",
            claim.name
        ),
        None => {
            host.spec.unbound_from =
                host.reported_plan().map(|plan| plan.hash.clone()).or(host.spec.unbound_from);
            // An order that the agent cannot carry out would keep it dirty for ever.
            host.spec.cleanup.take_if(|order| order.plan.is_some());
            Ok(binding::unbound(host))
        }
    };
    let old = hosts::edit(client, key, unbind).await?;
    Ok(old.spec.plan.and_then(|plan| plan.cluster_name.or(old.spec.cluster_name)))
}
