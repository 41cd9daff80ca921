//! `hostgate manifests`.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{
    cli::{
        install::{Features, Installation, WebhookUrl},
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
    /// Call a server outside the cluster, and leave out the Deployment and the Service
    #[arg(long, value_name = "https://HOST:PORT")]
    webhook_url: Option<WebhookUrl>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct FeatureGates {
    /// SecureAccess=true, Provider=true and BYOH=true, separated by commas; all are off by default
    #[arg(long, value_name = "GATE=true|false")]
    feature_gates: Vec<Features>,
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
        Ok(features)
    }
}

pub fn run(Args { gates, image, opt_in, webhook_url, format }: Args) -> Result<()> {
    let objects = Installation { features: gates.features()?, image, opt_in, webhook_url }.objects()?;
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": objects });
    print(
        &format.render(&list, |_| {
            Ok(objects.iter().map(yaml::write).collect::<Result<Vec<_>>>()?.join("---\n"))
        })?,
    )
}
