//! The API of the box's own cluster.

use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::Request;
use k8s_openapi::api::core::v1::{Node, NodeCondition};
use kube::{Api, Client, Config, config::AuthInfo};
use tokio::time::timeout;

use crate::{
    agent::node::{
        kubeadm::{
            ADMIN_KUBECONFIG, KUBELET_KUBECONFIG, kubelet_certificate,
            static_pod::{API_SERVER, StaticPod},
        },
        system::System,
    },
    api::{owner_machine::NO_NETWORK_PLUGIN, syntax::is_same_release},
    k8s::{client, whoami},
};

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct SiteApi {
    pub client: Client,
}

impl SiteApi {
    /// At the cluster's endpoint.
    pub async fn as_the_administrator(system: &System) -> Result<Self> {
        Self::with(load(system, ADMIN_KUBECONFIG).await?)
    }

    /// With the rights of this box's Node.
    pub async fn as_the_kubelet(system: &System) -> Result<Self> {
        Self::with(load(system, KUBELET_KUBECONFIG).await?)
    }

    /// At the cluster's endpoint, as anyone.
    pub async fn as_a_stranger(system: &System) -> Result<Self> {
        let mut config = load(system, KUBELET_KUBECONFIG).await?;
        config.auth_info = AuthInfo::default();
        Self::with(config)
    }

    /// At this box's own API server, as the administrator.
    pub async fn own_server(system: &System) -> Result<Self> {
        let pod = StaticPod::read(system, API_SERVER).context("the API server's manifest cannot be read")?;
        let mut config = load(system, ADMIN_KUBECONFIG).await?;
        config.cluster_url =
            format!("https://{}", pod.endpoint().context("its manifest has no address")?).parse()?;
        Self::with(config)
    }

    fn with(config: Config) -> Result<Self> {
        Ok(Self { client: client::connect_directly(config)? })
    }

    pub async fn is_ready(&self) -> bool {
        let asked =
            async { anyhow::Ok(self.client.request_text(Request::get("/readyz").body(Vec::new())?).await?) };
        matches!(timeout(PROBE_TIMEOUT, asked).await, Ok(Ok(_)))
    }

    pub async fn has_version(&self, version: &str) -> bool {
        let asked = timeout(PROBE_TIMEOUT, self.client.apiserver_version()).await;
        matches!(asked, Ok(Ok(found)) if is_same_release(&found.git_version, version))
    }

    pub fn nodes(&self) -> Api<Node> {
        Api::all(self.client.clone())
    }
}

async fn load(system: &System, kubeconfig: &str) -> Result<Config> {
    client::load_kubeconfig(Some(&system.path(kubeconfig)), None).await
}

pub async fn is_own_server_ready(system: &System) -> bool {
    matches!(SiteApi::own_server(system).await, Ok(api) if api.is_ready().await)
}

pub async fn node_name(system: &System) -> Result<String> {
    if let Some(name) =
        kubelet_certificate::current(system).and_then(|der| kubelet_certificate::node_name(&der))
    {
        return Ok(name);
    }
    let api = SiteApi::as_the_kubelet(system).await?;
    let user = whoami::username(&api.client).await.context("the site's API server does not answer")?;
    user.strip_prefix("system:node:").map(Into::into).context("the kubelet's kubeconfig is not a Node's")
}

pub async fn own_node(system: &System) -> Result<(SiteApi, Node)> {
    let (api, name) = (SiteApi::as_the_kubelet(system).await?, node_name(system).await?);
    let node = api.nodes().get(&name).await.context("cannot read this box's Node")?;
    Ok((api, node))
}

fn readiness(node: &Node) -> Option<&NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|it| it.type_ == "Ready")
}

pub fn is_ready(node: &Node) -> bool {
    readiness(node).is_some_and(|it| it.status == "True")
}

/// A cluster may have no network plugin yet.
pub fn is_sound(node: &Node) -> bool {
    is_ready(node)
        || readiness(node).and_then(|it| it.message.as_ref()).is_some_and(|it| it.contains(NO_NETWORK_PLUGIN))
}
