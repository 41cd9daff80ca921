//! The only writer of bindings: which Cluster a Host belongs to.

mod allocate;
pub mod binding;
pub mod controller;

use anyhow::Result;
use kube::Client;

pub use self::allocate::surplus;
use crate::{api::subject::ObjectKey, k8s::hosts};

/// Returns a Host to the pool for a person. Returns the Cluster that its machine may still run.
pub async fn unbind(client: &Client, key: &ObjectKey) -> Result<Option<String>> {
    let old = hosts::edit(client, key, |host| Ok(binding::unbound(host))).await?;
    Ok(old.spec.plan.and_then(|plan| plan.cluster_name.or(old.spec.cluster_name)))
}
