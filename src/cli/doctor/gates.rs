//! Which feature gates an installation has. The server may run outside the cluster, so its RBAC counts too.

use anyhow::Result;
use k8s_openapi::api::{
    apps::v1::Deployment,
    rbac::v1::{ClusterRole, ClusterRoleBinding},
};
use kube::{Api, Client, ResourceExt, api::ListParams};

use crate::{api::names::GATEWAY, cli::install::Features};

const APPROVER: &str = "hostgate-approver";

pub struct Gates {
    pub secure_access: bool,
    pub gateway: bool,
    /// `DirectAccess=false`.
    pub gateway_only: bool,
    /// The name of each Deployment, and the gates in its arguments.
    pub deployments: Vec<(String, Features)>,
}

impl Gates {
    pub async fn find(client: &Client) -> Result<Self> {
        let roles = Api::<ClusterRole>::all(client.clone());
        if roles.get_opt(APPROVER).await?.is_none() {
            return Ok(Self {
                secure_access: false,
                gateway: false,
                gateway_only: false,
                deployments: Vec::new(),
            });
        }
        let ours = ListParams::default().labels("app.kubernetes.io/name=hostgate");
        let deployments = Api::<Deployment>::all(client.clone()).list(&ours).await?;
        let deployments = Vec::from_iter(deployments.into_iter().map(|it| (it.name_any(), features(it))));
        let any_has = |gate: fn(Features) -> bool| deployments.iter().any(|(_, features)| gate(*features));
        let approver = Api::<ClusterRoleBinding>::all(client.clone()).get_opt(APPROVER).await?;
        let is_unbound = approver.and_then(|binding| binding.subjects).unwrap_or_default().is_empty();
        let gateway = any_has(Features::gateway) || roles.get_opt(GATEWAY).await?.is_some();
        let gateway_only = gateway && (is_unbound || any_has(Features::gateway_only));
        Ok(Self { secure_access: true, gateway, gateway_only, deployments })
    }
}

fn features(deployment: Deployment) -> Features {
    let containers =
        deployment.spec.and_then(|spec| spec.template.spec).into_iter().flat_map(|pod| pod.containers);
    let arguments = containers.flat_map(|container| container.args.unwrap_or_default());
    let gates: Vec<Features> = arguments
        .filter_map(|argument| argument.trim_start_matches("--feature-gates=").parse().ok())
        .collect();
    Features::merged(&gates)
}
