//! Reaching Clusters at whichever version the API server serves.

use anyhow::{Context, Result};
use kube::{
    Api, Client,
    api::{ApiResource, ListParams},
};

use super::watch;
use crate::api::{Cluster, cluster};

/// Whether the API server serves this kind at this version.
pub async fn is_served(client: &Client, resource: &ApiResource) -> kube::Result<bool> {
    match client.list_api_group_resources(&resource.api_version).await {
        Ok(list) => Ok(list.resources.iter().any(|served| served.name == resource.plural)),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
        Err(error) => Err(error),
    }
}

/// The preferred version that is served, or `None` if the Cluster CRD is not installed.
pub async fn discover(client: &Client) -> Result<Option<ApiResource>> {
    for resource in cluster::VERSIONS.map(cluster::resource) {
        if is_served(client, &resource).await.context("cannot look up the Cluster API")? {
            return Ok(Some(resource));
        }
    }
    Ok(None)
}

/// The API that `cluster` was read from.
pub fn api(client: &Client, cluster: &Cluster) -> Api<Cluster> {
    Api::namespaced_with(client.clone(), cluster.namespace(), &cluster.resource())
}

/// The Clusters of one namespace, or of all.
pub async fn list(client: &Client, namespace: Option<&str>, params: ListParams) -> Result<Vec<Cluster>> {
    let resource =
        discover(client).await?.context("the Cluster CRD is not installed; install Cluster API")?;
    list_at(client, &resource, namespace, params).await
}

/// The same, for a caller that has looked the version up.
pub async fn list_at(
    client: &Client,
    resource: &ApiResource,
    namespace: Option<&str>,
    params: ListParams,
) -> Result<Vec<Cluster>> {
    watch::list(&watch::within(client, namespace, resource), params).await.context("cannot list Clusters")
}

/// The Cluster of this name in the client's namespace.
pub async fn get(client: &Client, name: &str) -> Result<Cluster> {
    let namespace = client.default_namespace();
    let found =
        list(client, Some(namespace), ListParams::default().fields(&format!("metadata.name={name}"))).await?;
    found
        .into_iter()
        .next()
        .with_context(|| format!("there is no Cluster {namespace}/{name}; see `hostgate status -A`"))
}
