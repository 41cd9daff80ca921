//! The certificate that new connections get. Connections that are open keep the one they have.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use parking_lot::RwLock;
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::{ClientHello, ParsedCertificate, ResolvesServerCert},
    sign::CertifiedKey,
};

use crate::{api::time, k8s::clock, server::observe::metrics::METRICS};

/// A certificate and its key, known to belong together.
#[derive(Clone, Debug)]
pub struct Pair {
    certified: Arc<CertifiedKey>,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

impl Pair {
    pub fn read(certificate: &[u8], key: &[u8]) -> Result<Self> {
        let chain: Result<Vec<CertificateDer<'static>>, _> =
            CertificateDer::pem_slice_iter(certificate).collect();
        // PEM errors can quote a line of the file.
        let chain = chain.map_err(|_| anyhow!("the certificate is not valid PEM"))?;
        let key =
            PrivateKeyDer::from_pem_slice(key).map_err(|_| anyhow!("the key is not a private key in PEM"))?;
        let leaf = chain.first().context("there is no certificate in PEM")?;
        let (_, leaf) =
            x509_parser::parse_x509_certificate(leaf).context("the certificate cannot be read")?;
        let not_before = time::from_second(leaf.validity().not_before.timestamp());
        let not_after = time::from_second(leaf.validity().not_after.timestamp());
        let certified = CertifiedKey::from_der(chain, key, &default_provider());
        Ok(Self {
            certified: certified.context("the key is not the certificate's")?.into(),
            not_before,
            not_after,
        })
    }

    pub fn is_for(&self, name: &str) -> bool {
        let leaf = self.certified.end_entity_cert().and_then(ParsedCertificate::try_from);
        let name = ServerName::try_from(name);
        leaf.ok()
            .zip(name.ok())
            .is_some_and(|(leaf, name)| rustls::client::verify_server_name(&leaf, &name).is_ok())
    }
}

#[derive(Debug, Default)]
pub struct Resolver(RwLock<Option<Pair>>);

impl Resolver {
    pub fn serve(&self, pair: Pair) -> Result<()> {
        ensure!(pair.not_after > clock::now(), "the certificate ended at {}", pair.not_after);
        let mut served = self.0.write();
        if served.as_ref().is_none_or(|served| served.certified.cert != pair.certified.cert) {
            tracing::info!(not_after = %pair.not_after, "serving a new certificate");
            METRICS.tls_expiry.set(pair.not_after.as_second());
            *served = Some(pair);
        }
        Ok(())
    }

    pub fn has_live_certificate(&self) -> bool {
        self.0.read().as_ref().is_some_and(|pair| pair.not_after > clock::now())
    }

    pub fn server_config(self: Arc<Self>) -> Result<ServerConfig> {
        let builder = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?;
        Ok(builder.with_no_client_auth().with_cert_resolver(self))
    }
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.read().as_ref().map(|pair| pair.certified.clone())
    }
}
