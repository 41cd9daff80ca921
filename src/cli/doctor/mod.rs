//! The checks of `hostgate doctor`. They try things for real, with a token and CSRs that are deleted afterwards.

mod access;
pub mod findings;
mod gates;
mod gateway;
mod gateway_only;
mod old_agents;
mod pods;
mod provider;
mod rights;
mod upgrades;
mod webhooks;

use anyhow::Result;
use kube::Config;

use self::{
    findings::{Finding, Findings},
    gates::Gates,
};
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
    let gates = Gates::find(&client).await?;
    if !gates.secure_access {
        let why = "SecureAccess is not installed, so tokens and certificates are not checked";
        return findings.0(Finding::Skipped(why));
    }
    if gates.gateway {
        gateway::check(&client, &gates, &mut findings).await?;
    }
    if gates.gateway_only {
        gateway_only::check(&client, &mut findings).await?;
    } else {
        access::check(&client, config, &mut findings).await?;
        rights::check(&client, &mut findings).await?;
        old_agents::check(&client, &mut findings).await?;
    }
    provider::check(&client, &gates, &mut findings).await
}
