//! The bootstrap kubeconfig.

use std::path::Path;

use anyhow::{Context, Result};
use kube::Client;
use secrecy::ExposeSecret;

use crate::{
    api::identity::sha256_hex,
    k8s::{client, endpoint::Endpoint},
};

pub struct Bootstrap {
    pub client: Client,
    pub endpoint: Endpoint,
    pub namespace: String,
    /// Tells this token from another without storing it.
    pub digest: String,
}

impl Bootstrap {
    pub async fn read(path: &Path) -> Result<Self> {
        let config = client::load_kubeconfig(Some(path), None).await?;
        let token = config.auth_info.token.as_ref();
        let token = token.with_context(|| {
            format!("{} holds no token; make it with `hostgate token create`", path.display())
        })?;
        Ok(Self {
            digest: sha256_hex(token.expose_secret().as_bytes()),
            endpoint: Endpoint::of(&config)?,
            namespace: config.default_namespace.clone(),
            client: client::connect(config)?,
        })
    }
}
