//! Brings back a kubelet whose certificate has ended while its box was off, with nothing but the site.
//!
//! A worker has no CA key, and by then no login either. So it keeps its certificate, which is no secret, on its Node.
//! A control-plane box issues that again for the same key, into the ConfigMap that anyone may read.

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch},
};
use serde_json::{Map, Value, json};

use crate::{
    agent::{
        machine::site_api::{SiteApi, is_ready},
        node::{
            kubeadm::kubelet_certificate::{self, as_pem, first_in, has_ended, issue_again, node_name},
            system::System,
        },
    },
    api::{
        identity::sha256_hex,
        names::{HOSTGATE, annotation::KUBELET_CERTIFICATE},
    },
    k8s::written_by,
};

const CLUSTER_INFO: &str = "cluster-info";
const PREFIX: &str = "hostgate-kubelet-";

fn public(api: &SiteApi) -> Api<ConfigMap> {
    Api::namespaced(api.client.clone(), "kube-public")
}

/// A Node's name can be longer than a key may be.
fn key_of(node: &str) -> String {
    format!("{PREFIX}{}", &sha256_hex(node.as_bytes())[..32])
}

pub async fn mend_own_kubelet(system: &System, is_control_plane: bool) -> Result<()> {
    let now = Timestamp::now();
    kubelet_certificate::replace_an_ended_serving_certificate(system, now)?;
    let Some(ended) = kubelet_certificate::current(system).filter(|der| has_ended(der, now)) else {
        return Ok(());
    };
    let node = node_name(&ended).context("the kubelet's certificate is not a Node's")?;
    let new = if is_control_plane {
        issue_again(system, &ended, &node, now)?
    } else {
        let info = public(&SiteApi::as_a_stranger(system).await?).get(CLUSTER_INFO).await?;
        let new = info.data.unwrap_or_default().remove(&key_of(&node));
        new.filter(|pem| first_in(pem).is_some_and(|der| !has_ended(&der, now)))
            .context("the kubelet's certificate has ended, and no control-plane box has issued another yet")?
    };
    tracing::warn!("the kubelet's certificate had ended, and is replaced");
    kubelet_certificate::install(system, &new)
}

/// On a worker.
pub async fn deposit(system: &System, api: &SiteApi, node: &Node) -> Result<()> {
    let own = kubelet_certificate::current(system).map(|der| as_pem(&der));
    if own.is_some() && node.annotations().get(KUBELET_CERTIFICATE) != own.as_ref() {
        let change = Patch::Merge(json!({ "metadata": { "annotations": { KUBELET_CERTIFICATE: own } } }));
        api.nodes().patch(&node.name_any(), &written_by(HOSTGATE), &change).await?;
    }
    Ok(())
}

/// On a control-plane box. A Node that is deleted gets nothing, and neither does an old key of one that works.
pub async fn serve_workers(system: &System) -> Result<()> {
    let (api, now) = (SiteApi::own_server(system).await?, Timestamp::now());
    let mut published = public(&api).get(CLUSTER_INFO).await?.data.unwrap_or_default();
    let mut changes = Map::new();
    let workers = ListParams::default().labels("!node-role.kubernetes.io/control-plane").match_any();
    for node in api.nodes().list_metadata(&workers).await? {
        let (name, deposited) = (node.name_any(), node.annotations().get(KUBELET_CERTIFICATE));
        let Some(ended) = deposited.and_then(|pem| first_in(pem)).filter(|der| has_ended(der, now)) else {
            continue;
        };
        let standing = published.remove(&key_of(&name)).and_then(|pem| first_in(&pem));
        if standing.is_none_or(|der| has_ended(&der, now)) && !is_ready(&api.nodes().get(&name).await?) {
            match issue_again(system, &ended, &name, now) {
                Ok(new) => _ = changes.insert(key_of(&name), new.into()),
                Err(error) => tracing::debug!(name, "no certificate for this Node: {error:#}"),
            }
        }
    }
    changes.extend(published.into_keys().filter(|key| key.starts_with(PREFIX)).map(|key| (key, Value::Null)));
    if !changes.is_empty() {
        public(&api)
            .patch(CLUSTER_INFO, &written_by(HOSTGATE), &Patch::Merge(json!({ "data": changes })))
            .await?;
    }
    Ok(())
}
