//! Whether a Machine could get a Host: the provider's kinds, Cluster API's, and a server that runs the provider.

use anyhow::{Context, Result, ensure};
use k8s_openapi::{
    api::{apps::v1::Deployment, rbac::v1::ClusterRole},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, Client, ResourceExt, api::ListParams};

use super::findings::{Finding, Findings};
use crate::{api::owner_machine, cli::install::Features, k8s::watch::is_served};

const PLURALS: [&str; 4] =
    ["hostgateclusters", "hostgateclustertemplates", "hostgatemachines", "hostgatemachinetemplates"];
const REINSTALL: &str = "apply `hostgate manifests --feature-gates SecureAccess=true,Provider=true`; \
                         with Helm, also apply the chart's crds folder";

pub async fn check(client: &Client, findings: &mut Findings<'_>) -> Result<()> {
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
    let ours = ListParams::default().labels("app.kubernetes.io/name=hostgate");
    for deployment in Api::<Deployment>::all(client.clone()).list(&ours).await? {
        let name = deployment.name_any();
        let runs = runs_the_provider(deployment).then(|| format!("the Deployment {name} runs the provider"));
        findings
            .check(runs.with_context(|| format!("the Deployment {name} lacks Provider=true")), REINSTALL)?;
    }
    Ok(())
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

fn runs_the_provider(deployment: Deployment) -> bool {
    let containers =
        deployment.spec.and_then(|spec| spec.template.spec).into_iter().flat_map(|pod| pod.containers);
    let arguments = containers.flat_map(|container| container.args.unwrap_or_default());
    let gates: Vec<Features> = arguments
        .filter_map(|argument| argument.trim_start_matches("--feature-gates=").parse().ok())
        .collect();
    Features::merged(&gates).provider()
}
