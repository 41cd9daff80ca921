//! Reading Machines and HostgateMachines, for commands.

use anyhow::{Context, Result};
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource,
    api::{ApiResource, ListParams},
};

use crate::{
    api::owner_machine::{self, Machine},
    k8s::watch::{self, Watched},
};

/// HostgateMachines or HostgateClusters, of one namespace or of all; none if the provider is not installed.
pub async fn list<K>(client: &Client, namespace: Option<&str>, params: ListParams) -> Result<Vec<K>>
where
    K: Watched + Resource<DynamicType = (), Scope = NamespaceResourceScope>,
{
    if !watch::is_served(client, &ApiResource::erase::<K>(&())).await? {
        return Ok(Vec::new());
    }
    let api = namespace
        .map_or_else(|| Api::all(client.clone()), |namespace| Api::namespaced(client.clone(), namespace));
    watch::list(&api, params).await.with_context(|| format!("cannot list {}s", K::kind(&())))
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
