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

/// None if the provider is not installed.
pub async fn list(client: &Client, namespace: &str, params: ListParams) -> Result<Vec<HostgateMachine>> {
    if !watch::is_served(client, &ApiResource::erase::<HostgateMachine>(&())).await? {
        return Ok(Vec::new());
    }
    watch::list(&Api::namespaced(client.clone(), namespace), params)
        .await
        .context("cannot list HostgateMachines")
}

/// Cluster API's own; none if it is not installed.
pub async fn list_owners(client: &Client, namespace: &str) -> Result<Vec<Machine>> {
    let resource = owner_machine::resource();
    if !watch::is_served(client, &resource).await? {
        return Ok(Vec::new());
    }
    let api = watch::within(client, Some(namespace), &resource);
    watch::list(&api, ListParams::default()).await.context("cannot list Machines")
}
