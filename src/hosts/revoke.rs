//! Banning a Host.

use anyhow::Result;
use kube::Client;

use crate::{
    api::{host::Host, identity::Identity, subject::ObjectKey},
    k8s::hosts,
};

/// Returns the ids of the tokens that the machine is known to have held.
pub async fn revoke(client: &Client, key: &ObjectKey) -> Result<Vec<String>> {
    let identity = hosts::edit(client, key, |host| Ok(revoked(host))).await?.spec.identity;
    Ok(identity
        .into_iter()
        .flat_map(|held| [Some(held.token_id), held.recovery_token_id])
        .flatten()
        .collect())
}

fn revoked(mut host: Host) -> Host {
    host.spec.revoked = Some(true);
    // Without its keys, the old certificate stays dead even if the ban is lifted.
    host.spec.identity = host.spec.identity.map(|held| Identity { current: None, pending: None, ..held });
    host
}
