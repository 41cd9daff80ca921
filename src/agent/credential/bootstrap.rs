//! The bootstrap kubeconfig.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use kube::Client;
use secrecy::{ExposeSecret, SecretString};

use crate::{
    api::{identity::sha256_hex, syntax, text::quoted},
    k8s::{
        client,
        endpoint::{Endpoint, Login},
    },
};

pub struct Bootstrap {
    pub endpoint: Endpoint,
    /// The namespace to join.
    pub namespace: String,
    /// Tells this token from another without storing it.
    pub digest: String,
    token: SecretString,
}

impl Bootstrap {
    pub fn new(endpoint: Endpoint, namespace: &str, token: &str) -> Self {
        Self {
            endpoint,
            namespace: namespace.into(),
            digest: sha256_hex(token.as_bytes()),
            token: token.into(),
        }
    }

    /// `namespace` overrides the file's.
    pub async fn read(path: &Path, namespace: Option<&str>) -> Result<Self> {
        let (config, shown) = (client::load_kubeconfig(Some(path), None).await?, path.display());
        let token = config.auth_info.token.as_ref().map(|token| token.expose_secret().trim());
        let token = token
            .filter(|token| !token.is_empty())
            .with_context(|| format!("{shown} holds no token; make it with `hostgate token create`"))?;
        ensure!(
            token.bytes().all(|byte| byte.is_ascii_graphic()),
            "the token in {shown} is damaged; make another with `hostgate token create`"
        );
        let namespace = namespace.unwrap_or(&config.default_namespace);
        ensure!(
            syntax::is_namespace(namespace),
            "{} is not the name of a namespace; correct it in {shown}, or give --namespace",
            quoted(namespace)
        );
        Ok(Self::new(Endpoint::of(&config)?, namespace, token))
    }

    /// Tells this file from one with another server or token.
    pub fn fingerprint(&self) -> String {
        sha256_hex(serde_json::json!([self.endpoint, self.namespace, self.digest]).to_string().as_bytes())
    }

    pub async fn connect(&self) -> Result<Client> {
        self.endpoint.connect(&self.namespace, &Login::Token(self.token.expose_secret())).await
    }
}
