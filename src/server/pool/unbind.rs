//! Returning a Host to the pool, for `hostgate host unbind`.

use anyhow::{Result, bail};
use kube::Client;

use crate::{
    api::{host::Host, subject::ObjectKey},
    server::pool::life::{self, Transition},
    store::hosts,
};

/// Returns a Host to the pool for a person. Returns the Cluster that its machine may still run.
pub async fn unbind(client: &Client, key: &ObjectKey) -> Result<Option<String>> {
    let unbind = |host: Host| match &host.spec.machine {
        Some(claim) => bail!(
            "the Host {key} has the Machine {}; delete that Machine, or if it is gone, run `hostgate host clean`",
            claim.name
        ),
        None => Ok(life::apply(&host, Transition::Unbind)?),
    };
    let old = hosts::edit(client, key, unbind).await?;
    Ok(old.spec.plan.and_then(|plan| plan.cluster_name.or(old.spec.cluster_name)))
}
