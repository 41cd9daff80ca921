//! Where an API server is and how to recognise it, in a form that can be handed to another machine.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{Client, Config};
use rustls::{pki_types::CertificateDer, sign::CertifiedKey};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::client::{
    self, Dialer,
    kubeconfig::{self, Document},
};

/// The `cluster` stanza of a kubeconfig, with nothing that points at a local file.
///
/// It has no `Debug`, since the proxy's URL may hold a password.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Endpoint {
    pub server: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    certificate_authority_data: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls_server_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    proxy_url: Option<String>,
}

/// What a handover seals: all that a host needs to get a certificate from another API server.
#[derive(Clone, Serialize, Deserialize)]
pub struct Destination {
    pub cluster: Endpoint,
    pub namespace: String,
    pub token: String,
}

pub enum Login<'a> {
    Token(&'a str),
    Certificate {
        certificate: &'a str,
        key: &'a str,
    },
    /// A certificate with a key that cannot be written down.
    Signer(CertifiedKey),
}

fn encode_authorities(roots: &[Vec<u8>]) -> String {
    let blocks: Vec<pem::Pem> = roots.iter().map(|der| pem::Pem::new("CERTIFICATE", der.clone())).collect();
    let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    BASE64_STANDARD.encode(pem::encode_many_config(&blocks, unix))
}

impl Endpoint {
    /// The server as this machine reaches it, through the kubeconfig's `proxy-url` if it has one.
    pub fn of(config: &Config) -> Result<Self> {
        ensure!(
            !config.accept_invalid_certs && config.cluster_url.scheme_str() == Some("https"),
            "the kubeconfig does not verify its server, so a host's token could go to anyone; \
             give it an https server and its certificate-authority, without insecure-skip-tls-verify"
        );
        Ok(Self {
            server: config.cluster_url.to_string().trim_end_matches('/').into(),
            certificate_authority_data: config.root_cert.as_deref().map(encode_authorities),
            tls_server_name: config.tls_server_name.clone(),
            proxy_url: config.proxy_url.as_ref().map(|url| url.to_string().trim_end_matches('/').into()),
        })
    }

    /// The server as hosts reach it: at `server` if that is given, and never through the operator's own proxy.
    pub fn for_hosts(config: &Config, server: Option<&str>) -> Result<Self> {
        let mut config = config.clone();
        config.proxy_url = None;
        if let Some(server) = server {
            config.cluster_url = client::url::server(server).context("cannot use --server")?;
            config.tls_server_name = None;
        }
        Self::of(&config)
    }

    /// The gateway at this address, exactly as [`Self::of`] reads it back from a kubeconfig.
    pub fn of_the_gateway(url: &str, ca_pem: &str) -> Result<Self> {
        let blocks = pem::parse_many(ca_pem).context("cannot read the gateway's CA")?;
        let certificates = blocks.into_iter().filter(|block| block.tag() == "CERTIFICATE");
        let roots: Vec<Vec<u8>> = certificates.map(pem::Pem::into_contents).collect();
        ensure!(!roots.is_empty(), "the gateway has published no CA; run `hostgate doctor`");
        let mut config = Config::new(client::url::server(url).context("cannot use the gateway's address")?);
        config.root_cert = Some(roots);
        config.proxy_url = None;
        Self::of(&config)
    }

    /// The same server, through the proxy of `other`: that belongs to the site, and not to the server.
    pub fn with_proxy_of(&self, other: &Self) -> Self {
        Self { proxy_url: other.proxy_url.clone(), ..self.clone() }
    }

    /// The same server, recognised by the CA of `other`.
    pub fn with_authority_of(&self, other: &Self) -> Self {
        Self { certificate_authority_data: other.certificate_authority_data.clone(), ..self.clone() }
    }

    pub fn authorities(&self) -> Vec<CertificateDer<'static>> {
        let pem = self.certificate_authority_data.as_ref().and_then(|data| BASE64_STANDARD.decode(data).ok());
        client::certificates(&pem.unwrap_or_default())
    }

    /// Whether it is hostgate's gateway, and not an API server.
    pub fn is_gateway(&self) -> bool {
        client::is_for_a_gateway(&self.authorities())
    }

    fn document(&self, namespace: &str, login: &Login<'_>) -> Value {
        let user = match login {
            Login::Signer(_) => json!({}),
            Login::Token(token) => json!({ "token": token }),
            Login::Certificate { certificate, key } => json!({
                "client-certificate-data": BASE64_STANDARD.encode(certificate),
                "client-key-data": BASE64_STANDARD.encode(key),
            }),
        };
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{ "name": "hostgate", "cluster": self }],
            "users": [{ "name": "hostgate", "user": user }],
            "contexts": [{
                "name": "hostgate",
                "context": { "cluster": "hostgate", "user": "hostgate", "namespace": namespace },
            }],
            "current-context": "hostgate",
        })
    }

    pub fn kubeconfig(&self, namespace: &str, login: &Login<'_>) -> Result<String> {
        crate::k8s::yaml::write(&self.document(namespace, login))
    }

    pub async fn connect(&self, namespace: &str, login: &Login<'_>) -> Result<Client> {
        let (config, identity) = self.resolve(namespace, login)?;
        client::connect_as(config, identity)
    }

    pub fn dialer(&self, namespace: &str, login: &Login<'_>) -> Result<Dialer> {
        let (config, identity) = self.resolve(namespace, login)?;
        Dialer::new(&config, identity)
    }

    fn resolve(&self, namespace: &str, login: &Login<'_>) -> Result<(Config, Option<CertifiedKey>)> {
        let document = Document { content: self.document(namespace, login), folder: PathBuf::new() };
        let identity = if let Login::Signer(identity) = login { Some(identity.clone()) } else { None };
        Ok((kubeconfig::resolve(&[document], None)?, identity))
    }
}
