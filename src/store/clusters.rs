//! Reaching Clusters at whichever version the API server serves.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result};
use kube::{
    Api, Client,
    api::{ApiResource, ListParams},
};
use tokio::time::sleep;

pub use crate::k8s::watch::is_served;
use crate::{
    api::{Cluster, cluster, subject::ObjectKey},
    k8s::{cache::Cache, error::explain, lenient::Lenient, watch},
};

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
    list_at(client, &require(client).await?, namespace, params).await
}

async fn require(client: &Client) -> Result<ApiResource> {
    discover(client).await?.context("the Cluster CRD is not installed; install Cluster API")
}

/// Only their names.
pub async fn keys(
    client: &Client,
    namespace: Option<&str>,
    params: ListParams,
) -> Result<BTreeSet<ObjectKey>> {
    let (api, mut keys) = (watch::within(client, namespace, &require(client).await?), BTreeSet::new());
    let listed =
        watch::for_each(&api, params, |cluster: Lenient<Cluster>| _ = keys.insert(ObjectKey::of(&cluster)));
    listed.await.context("cannot list Clusters")?;
    Ok(keys)
}

/// As `list`, for a caller that has looked the version up.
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

/// Keeps `cache` filled at the preferred version, from whenever the CRD is installed.
pub async fn follow(cache: &Cache<Cluster>, client: &Client, selectors: ListParams) {
    let mut served = None;
    loop {
        let Some(resource) = served.clone() else {
            served = next_version(client, None).await;
            continue;
        };
        tracing::info!(version = resource.version, "watching Clusters");
        tokio::select! {
            () = cache.follow(Api::all_with(client.clone(), &resource), selectors.clone()) => {}
            next = next_version(client, Some(&resource)) => served = next,
        }
        if served.is_none() {
            cache.mark_absent("the Cluster CRD is not installed");
        }
    }
}

/// Waits until the served version is no longer `current`.
async fn next_version(client: &Client, current: Option<&ApiResource>) -> Option<ApiResource> {
    let mut has_said_so = false;
    loop {
        match discover(client).await {
            Ok(served) if served.as_ref() != current => return served,
            Ok(None) if !std::mem::replace(&mut has_said_so, true) => {
                tracing::info!("the Cluster CRD is not installed; waiting for it");
            }
            Ok(_) => {}
            Err(error) => tracing::warn!(error = explain(&error), "failed; will try again"),
        }
        sleep(Duration::from_secs(if current.is_some() { 5 } else { 1 })).await;
    }
}
