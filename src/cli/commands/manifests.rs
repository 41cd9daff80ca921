//! `hostgate manifests`.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{
    api::gateway::Origin,
    cli::{
        install::{Features, Installation},
        output::{Format, print},
        process::Usage,
    },
    k8s::yaml,
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    gates: FeatureGates,
    /// The image of the Deployment
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    image: Option<String>,
    /// Gate only Namespaces labelled hostgate.dev/enabled=true
    #[arg(long)]
    opt_in: bool,
    /// Call a server outside the cluster, and leave out the Deployment and the Services
    #[arg(long, value_name = "https://HOST:PORT")]
    webhook_url: Option<Origin>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct FeatureGates {
    /// SecureAccess, Gateway, DirectAccess, Provider, InPlaceUpgrades and BYOH, separated by commas; only DirectAccess is on by default
    #[arg(long, value_name = "GATE=true|false")]
    feature_gates: Vec<Features>,
    /// The address at which boxes reach the gateway; for Gateway=true
    #[arg(long, value_name = "https://HOST[:PORT]")]
    pub gateway_url: Option<Origin>,
}

impl FeatureGates {
    pub fn features(&self) -> Result<Features> {
        let features = Features::merged(&self.feature_gates);
        if features.byoh() && !features.secure_access() {
            tracing::warn!("without SecureAccess=true, BYOH=true counts ByoHosts but approves no request");
        }
        ensure!(
            features.secure_access() || !features.provider(),
            Usage(
                "Provider=true needs SecureAccess=true: bootstrap data goes only to hosts with an identity"
            )
        );
        ensure!(
            features.secure_access() || !features.gateway(),
            Usage("Gateway=true needs SecureAccess=true: the gateway admits only hosts with an identity")
        );
        ensure!(
            features.provider() || !features.in_place_upgrades(),
            Usage("InPlaceUpgrades=true needs Provider=true: only Machines are upgraded in place")
        );
        ensure!(
            self.gateway_url.is_some() || !features.gateway(),
            Usage("Gateway=true needs --gateway-url, the address that boxes dial")
        );
        ensure!(
            features.gateway() || self.gateway_url.is_none(),
            Usage("--gateway-url needs --feature-gates=Gateway=true")
        );
        ensure!(
            features.gateway() || !features.gateway_only(),
            Usage("DirectAccess=false needs Gateway=true: hosts would have no way in")
        );
        ensure!(
            !(features.byoh() && features.gateway_only()),
            Usage("BYOH=true needs DirectAccess=true: BYOH's agents are clients of the API server")
        );
        Ok(features)
    }
}

pub fn run(Args { gates, image, opt_in, webhook_url, format }: Args) -> Result<()> {
    let features = gates.features()?;
    let objects =
        Installation { features, image, opt_in, webhook_url, gateway_url: gates.gateway_url }.objects()?;
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": objects });
    print(
        &format.render(&list, |_| {
            Ok(objects.iter().map(yaml::write).collect::<Result<Vec<_>>>()?.join("---\n"))
        })?,
    )
}
