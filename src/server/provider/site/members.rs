//! Tells each box of a site with a tunnel where the site's control planes are.

use anyhow::Result;
use serde_json::json;

use super::routes::ControlPlane;
use crate::{api::subject::ObjectKey, server::provider::context::Provider, store::hosts};

pub async fn tell(provider: &Provider, cluster: &ObjectKey, control_planes: &[ControlPlane]) -> Result<()> {
    let mut addresses =
        Vec::from_iter(control_planes.iter().filter_map(|it| Some(it.address()?.to_string())));
    addresses.sort();
    // As in the middle of a restore. The boxes are better off with what they have.
    if addresses.is_empty() {
        return Ok(());
    }
    let (cache, mut outcome) = (&provider.caches.hosts, Ok(()));
    for host in cache.children_of(cluster) {
        let is_member = host.spec.machine.as_ref().is_some_and(|claim| claim.disk.is_some());
        if is_member && host.status.control_planes != addresses {
            // One Host that cannot be written must not keep the news from the others.
            match hosts::patch_status_of(&provider.client, &host, json!({ "controlPlanes": addresses })).await
            {
                Ok(written) => _ = cache.refresh(written),
                Err(error) => outcome = Err(error),
            }
        }
    }
    outcome
}
