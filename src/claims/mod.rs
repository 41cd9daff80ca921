//! The only writer of bindings: which Cluster and which Machine a Host belongs to.

mod allocate;
pub mod binding;
pub mod candidates;
pub mod clean;
pub mod controller;

use anyhow::{Result, bail};
use kube::Client;

pub use self::allocate::surplus;
use crate::{
    api::{host::Host, subject::ObjectKey},
    k8s::hosts,
};

/// Returns a Host to the pool for a person. Returns the Cluster that its machine may still run.
pub async fn unbind(client: &Client, key: &ObjectKey) -> Result<Option<String>> {
    let unbind = |host: Host| match &host.spec.machine {
        Some(claim) => bail!(
            "the Host {key} has the Machine {}; delete that Machine, or if it is gone, run `hostgate host clean`",
            claim.name
        ),
        None => Ok(binding::unbound(host)),
    };
    let old = hosts::edit(client, key, unbind).await?;
    Ok(old.spec.plan.and_then(|plan| plan.cluster_name.or(old.spec.cluster_name)))
}
