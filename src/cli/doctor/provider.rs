//! Whether a Machine could get a Host: the provider's kinds, Cluster API's, and a server that runs the provider.

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::{
    api::rbac::v1::ClusterRole,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, Client, ResourceExt};

use super::{
    findings::{Finding, Findings},
    gates::Gates,
    upgrades,
};
use crate::{api::owner_machine, k8s::watch::is_served};

const PLURALS: [&str; 4] =
    ["hostgateclusters", "hostgateclustertemplates", "hostgatemachines", "hostgatemachinetemplates"];
const REINSTALL: &str = "apply `hostgate manifests --feature-gates SecureAccess=true,Provider=true`; \
                         with Helm, also apply the chart's crds folder";

pub async fn check(client: &Client, gates: &Gates, findings: &mut Findings<'_>) -> Result<()> {
    if Api::<ClusterRole>::all(client.clone()).get_opt("hostgate-provider").await?.is_none() {
        return findings.0(Finding::Skipped("Provider is not installed, so no Machine can get a Host"));
    }
    findings.check(crds(client).await, REINSTALL)?;
    let machines = is_served(client, &owner_machine::resource())
        .await?
        .then_some("Cluster API serves Machines at v1beta2");
    findings.check(
        machines.context("Cluster API serves no Machines at v1beta2"),
        "install Cluster API 1.11 or later",
    )?;
    if gates.gateway_only
        && Api::<ClusterRole>::all(client.clone()).get_opt("hostgate-secrets").await?.is_none()
    {
        let problem =
            anyhow!("the ClusterRole hostgate-secrets is missing, so the provider can read no Secret");
        let fix = "apply the manifests again; with kustomize, add the component gateway-only-provider";
        findings.check(Err::<&str, _>(problem), fix)?;
    }
    for (name, features) in &gates.deployments {
        let runs = features.provider().then(|| format!("the Deployment {name} runs the provider"));
        findings
            .check(runs.with_context(|| format!("the Deployment {name} lacks Provider=true")), REINSTALL)?;
    }
    upgrades::check(client, gates, findings).await
}

async fn crds(client: &Client) -> Result<&'static str> {
    let api = Api::<CustomResourceDefinition>::all(client.clone());
    for name in PLURALS.map(|plural| format!("{plural}.infrastructure.cluster.x-k8s.io")) {
        let crd = api.get_opt(&name).await?.with_context(|| format!("the CRD {name} is not installed"))?;
        ensure!(
            crd.labels().contains_key("cluster.x-k8s.io/v1beta2"),
            "the CRD {name} lacks Cluster API's contract label"
        );
    }
    Ok("the provider's CRDs are installed")
}
