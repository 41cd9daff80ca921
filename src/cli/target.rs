//! Which cluster and namespace a command means.

use std::path::PathBuf;

use anyhow::{Context, Result};
use kube::{Client, Config, api::ListParams};

use crate::{
    api::{selector::Selector, syntax},
    k8s::client::{connect, load_kubeconfig},
};

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster options")]
pub struct Target {
    /// The kubeconfig file [default: KUBECONFIG, the in-cluster account, ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// The namespace [default: the context's; for `serve`, hostgate's own]
    #[arg(short, long, global = true, value_parser = syntax::namespace)]
    pub namespace: Option<String>,
}

impl Target {
    pub fn is_in_cluster(&self) -> bool {
        let is_set = |variable: &str| std::env::var_os(variable).is_some_and(|value| !value.is_empty());
        self.kubeconfig.is_none()
            && self.context.is_none()
            && !is_set("KUBECONFIG")
            && is_set("KUBERNETES_SERVICE_HOST")
    }

    pub async fn config(&self) -> Result<Config> {
        let mut config = if self.is_in_cluster() {
            Config::incluster().context("cannot use the in-cluster account; pass --kubeconfig")?
        } else {
            load_kubeconfig(self.kubeconfig.as_deref(), self.context.clone()).await?
        };
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        Ok(config)
    }

    /// Its default namespace is the one that is meant.
    pub async fn client(&self) -> Result<Client> {
        connect(self.config().await?)
    }
}

#[derive(clap::Args)]
pub struct Reach {
    /// Look in every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
}

impl Reach {
    /// `None` for all.
    pub fn namespace<'a>(&self, client: &'a Client) -> Option<&'a str> {
        (!self.all_namespaces).then(|| client.default_namespace())
    }
}

#[derive(clap::Args)]
pub struct Labels {
    /// Only those with these labels, in kubectl's syntax
    #[arg(short = 'l', long, value_parser = |text: &str| text.parse::<Selector>().map(|_| text.to_owned()))]
    selector: Option<String>,
}

impl Labels {
    pub fn params(&self) -> ListParams {
        ListParams { label_selector: self.selector.clone(), ..ListParams::default() }
    }
}
