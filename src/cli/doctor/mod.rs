//! The checks of `hostgate doctor`. They try things for real, with a token and CSRs that are deleted afterwards.

mod access;
pub mod findings;
mod old_agents;
mod pods;
mod provider;
mod rights;
mod webhooks;

use anyhow::Result;
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::{Api, Config};

use self::findings::{Finding, Findings};
use crate::k8s::client::connect;

pub async fn examine(config: &Config, show: &mut dyn FnMut(Finding<'_>) -> Result<()>) -> Result<()> {
    let (client, mut findings) = (connect(config.clone())?, Findings(show));
    let version = client
        .apiserver_version()
        .await
        .map(|version| format!("the API server answers ({})", version.git_version));
    if !findings.check(version.map_err(Into::into), "check --kubeconfig, and the network")? {
        return Ok(());
    }
    pods::check(&client, &mut findings).await?;
    webhooks::check(&client, &mut findings).await?;
    if Api::<ClusterRole>::all(client.clone()).get_opt("hostgate-approver").await?.is_none() {
        let why = "SecureAccess is not installed, so tokens and certificates are not checked";
        return findings.0(Finding::Skipped(why));
    }
    access::check(&client, config, &mut findings).await?;
    rights::check(&client, &mut findings).await?;
    old_agents::check(&client, &mut findings).await?;
    provider::check(&client, &mut findings).await
}
