//! Reading Machines and HostgateMachines, for commands.

use anyhow::{Context, Result};
use kube::{
    Api, Client,
    api::{ApiResource, ListParams},
};

use super::watch;
use crate::api::{
    infrastructure::HostgateMachine,
    owner_machine::{self, Machine},
};

/// Of one namespace or of all; none if the provider is not installed.
pub async fn list(
    client: &Client,
    namespace: Option<&str>,
    params: ListParams,
) -> Result<Vec<HostgateMachine>> {
    if !watch::is_served(client, &ApiResource::erase::<HostgateMachine>(&())).await? {
        return Ok(Vec::new());
    }
    let api = namespace
        .map_or_else(|| Api::all(client.clone()), |namespace| Api::namespaced(client.clone(), namespace));
    watch::list(&api, params).await.context("cannot list HostgateMachines")
}

/// Cluster API's own; none if it is not installed.
pub async fn list_owners(
    client: &Client,
    namespace: Option<&str>,
    params: ListParams,
) -> Result<Vec<Machine>> {
    let resource = owner_machine::resource();
    if !watch::is_served(client, &resource).await? {
        return Ok(Vec::new());
    }
    watch::list(&watch::within(client, namespace, &resource), params).await.context("cannot list Machines")
}
