//! Reading a Cluster's control plane, of whichever provider.

use anyhow::{Context, Result};
use kube::{Api, Client, api::DynamicObject, discovery};

use crate::api::Cluster;

/// `None` if the Cluster names none, or it does not exist.
pub async fn of(client: &Client, cluster: &Cluster) -> Result<Option<DynamicObject>> {
    let named = cluster.control_plane.as_ref().and_then(|reference| {
        Some((
            reference.api_group.as_ref()?.split('/').next()?,
            reference.kind.as_ref()?,
            reference.name.as_ref()?,
        ))
    });
    let Some((group, kind, name)) = named else { return Ok(None) };
    let group = match discovery::group(client, group).await {
        Err(kube::Error::Discovery(_)) => return Ok(None),
        group => group.with_context(|| format!("cannot look up the kind {kind}"))?,
    };
    // Providers share the group, and each has versions of its own.
    let resources = group.resources_by_stability();
    let Some((resource, _)) = resources.iter().find(|(resource, _)| resource.kind == *kind) else {
        return Ok(None);
    };
    let api: Api<DynamicObject> = Api::namespaced_with(client.clone(), cluster.namespace(), resource);
    api.get_opt(name).await.with_context(|| format!("cannot read the {kind} {name}"))
}

/// Whether it runs on Machines of the Cluster. One that does not is hosted elsewhere.
pub fn has_machines(control_plane: &DynamicObject) -> bool {
    // The first is Cluster API's contract, and the others are from before that.
    let fields = ["machineTemplate", "infrastructureTemplate", "infrastructureRef"];
    fields.iter().any(|field| control_plane.data["spec"][field].is_object())
}
