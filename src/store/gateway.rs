//! The ConfigMap in which the gateway says where it is.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::json;

use crate::api::{
    csr::Door,
    gateway::Published,
    names::{GATEWAY, SYSTEM_NAMESPACE},
};

/// `None` without the feature gate `Gateway`, which also brings the right to ask.
pub async fn published(client: &Client) -> Result<Option<Published>> {
    let map = match Api::<ConfigMap>::namespaced(client.clone(), SYSTEM_NAMESPACE).get(GATEWAY).await {
        Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => return Ok(None),
        found => found.context("cannot find out whether there is a gateway")?,
    };
    let published = Published::deserialize(json!(map.data)).ok();
    published
        .map(Some)
        .context("the gateway has not started yet; wait for hostgate's Pods, or run `hostgate doctor`")
}

/// For what only the gateway can do.
pub async fn require(client: &Client) -> Result<Published> {
    published(client).await?.context("agents come from the gateway; install hostgate with Gateway=true")
}

/// The doors that may be open. Whoever asks meets an error of the API server again at the next call.
pub async fn doors(client: &Client) -> &'static [Door] {
    match published(client).await {
        Ok(None) => &[Door::Direct],
        Ok(Some(Published { direct_access: false, .. })) => &[Door::Gateway],
        Ok(Some(_)) | Err(_) => &[Door::Gateway, Door::Direct],
    }
}

/// Whether the feature gate is on, even if no replica has started.
pub async fn is_on(client: &Client) -> bool {
    doors(client).await.contains(&Door::Gateway)
}
