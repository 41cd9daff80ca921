//! TLS to the API server, with two things that Go accepts and rustls by default does not: a client certificate of
//! X.509 version 1, and the server's own certificate in place of a CA.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use kube::{Config, client::ConfigExt, config::AuthInfo};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};
use secrecy::ExposeSecret;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::api::gateway::is_its_authority;

pub struct Tls {
    config: ClientConfig,
    server_name: Option<ServerName<'static>>,
}

impl Tls {
    pub fn new(config: &Config, given: Option<CertifiedKey>) -> Result<Self> {
        // kube still covers the system's CAs, a Pod's CA file and a plugin's certificate.
        let mut rest = config.clone();
        rest.auth_info.client_certificate_data = None;
        rest.auth_info.client_key_data = None;
        if config.root_cert.is_some() || config.accept_invalid_certs {
            rest.root_cert = Some(Vec::new());
        }
        let mut tls = rest.rustls_client_config().context("cannot use the kubeconfig's certificates")?;
        if let Some(identity) = identity(&config.auth_info, tls.crypto_provider())?.or(given)
            && !tls.client_auth_cert_resolver.has_certs()
        {
            tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
        }
        if let Some(trusted) = &config.root_cert
            && config.root_cert_file.is_none()
            && !config.accept_invalid_certs
        {
            let verifier = Verifier::new(trusted, tls.crypto_provider().clone())
                .context("the kubeconfig's `certificate-authority` holds no usable certificate")?;
            tls.dangerous().set_certificate_verifier(Arc::new(verifier));
        }
        let server_name = config.tls_server_name.clone().map(ServerName::try_from).transpose();
        let server_name = server_name.context("`tls-server-name` must be a DNS name or an IP address")?;
        Ok(Self { config: tls, server_name })
    }

    /// For a stream that speaks `protocol`, and not HTTP.
    pub async fn start<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        host: &str,
        protocol: &[u8],
        stream: S,
    ) -> Result<TlsStream<S>> {
        let name = self
            .server_name
            .clone()
            .map_or_else(|| host.trim_matches(['[', ']']).to_owned().try_into(), Ok)?;
        let mut config = self.config.clone();
        config.alpn_protocols = vec![protocol.into()];
        Ok(TlsConnector::from(Arc::new(config)).connect(name, stream).await?)
    }

    pub fn over<C>(&self, connector: C) -> HttpsConnector<C> {
        let mut builder = HttpsConnectorBuilder::new().with_tls_config(self.config.clone()).https_or_http();
        if let Some(name) = &self.server_name {
            builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name.clone()));
        }
        builder.enable_http1().wrap_connector(connector)
    }
}

/// The certificates in a PEM file, which may hold other blocks too.
pub fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).filter_map(Result::ok).collect()
}

fn identity(user: &AuthInfo, provider: &CryptoProvider) -> Result<Option<CertifiedKey>> {
    let (chain, key) = match (&user.client_certificate_data, &user.client_key_data) {
        (Some(chain), Some(key)) => {
            (BASE64_STANDARD.decode(chain)?, BASE64_STANDARD.decode(key.expose_secret())?)
        }
        (Some(_), None) => bail!("the kubeconfig has a client certificate without its `client-key`"),
        (None, _) => return Ok(None),
    };
    let chain = certificates(&chain);
    let leaf = chain.first().and_then(|leaf| x509_parser::parse_x509_certificate(leaf).ok());
    let (_, leaf) = leaf.context("the kubeconfig's `client-certificate` is not a PEM certificate")?;
    let key = PrivateKeyDer::from_pem_slice(&key)
        .ok()
        .and_then(|key| provider.key_provider.load_private_key(key).ok());
    let key = key.context(
        "the kubeconfig's `client-key` must be an unencrypted PEM key: RSA of 2048 bits or more, ECDSA or Ed25519",
    )?;
    // rustls would check this itself, but with a parser that refuses version 1.
    ensure!(
        key.public_key().is_none_or(|public| public.as_ref() == leaf.public_key().raw),
        "the kubeconfig's `client-key` is not the key of its `client-certificate`"
    );
    Ok(Some(CertifiedKey::new(chain.clone(), key)))
}

/// Whether these CAs are those of hostgate's gateway.
pub fn is_for_a_gateway(trusted: &[impl AsRef<[u8]>]) -> bool {
    !trusted.is_empty() && trusted.iter().all(|der| is_its_authority(der.as_ref()))
}

/// Accepts a certificate that is itself trusted, or that a trusted one has signed. Name and time count, but for a
/// gateway: its CA signs no other server, and a box whose clock is wrong must still reach it.
#[derive(Debug)]
struct Verifier {
    trusted: Vec<Vec<u8>>,
    by_authority: Arc<WebPkiServerVerifier>,
    gateway: Option<(RootCertStore, WebPkiSupportedAlgorithms)>,
}

impl Verifier {
    fn new(trusted: &[Vec<u8>], provider: Arc<CryptoProvider>) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().map(|der| der.as_slice().into()));
        Ok(Self {
            trusted: trusted.into(),
            gateway: is_for_a_gateway(trusted)
                .then(|| (roots.clone(), provider.signature_verification_algorithms)),
            by_authority: WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build()?,
        })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some((roots, algorithms)) = &self.gateway {
            // The gateway's certificates start then.
            let (leaf, start) =
                (ParsedCertificate::try_from(leaf)?, UnixTime::since_unix_epoch(Duration::ZERO));
            verify_server_cert_signed_by_trust_anchor(&leaf, roots, intermediates, start, algorithms.all)
                // Another server's certificate fails on its start first, which is not the cause.
                .map_err(|_| CertificateError::UnknownIssuer)?;
            return Ok(ServerCertVerified::assertion());
        }
        if !self.trusted.iter().any(|trusted| trusted == leaf.as_ref()) {
            return self.by_authority.verify_server_cert(leaf, intermediates, name, ocsp, now);
        }
        let (_, parsed) =
            x509_parser::parse_x509_certificate(leaf).map_err(|_| CertificateError::BadEncoding)?;
        let now = now.as_secs().cast_signed();
        if now < parsed.validity().not_before.timestamp() {
            return Err(CertificateError::NotValidYet.into());
        }
        if now > parsed.validity().not_after.timestamp() {
            return Err(CertificateError::Expired.into());
        }
        verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.by_authority.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.by_authority.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.by_authority.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};

    use super::*;

    #[test]
    fn a_trusted_server_certificate_still_needs_its_name_and_its_time() {
        let issue = || {
            let mut params = CertificateParams::new(["mgmt.test".into()]).unwrap();
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.self_signed(&KeyPair::generate().unwrap()).unwrap().der().clone()
        };
        let (own, other) = (issue(), issue());
        let verifier =
            Verifier::new(&[own.to_vec()], rustls::crypto::aws_lc_rs::default_provider().into()).unwrap();
        let verdict = |leaf, name: &str, year: u64| {
            let now = UnixTime::since_unix_epoch(Duration::from_secs((year - 1970) * 31_557_600));
            format!("{:?}", verifier.verify_server_cert(leaf, &[], &name.try_into().unwrap(), &[], now))
        };
        // rcgen's certificates last from 1975 to 4096.
        for (found, expected) in [
            (verdict(&own, "mgmt.test", 2030), "Ok("),
            (verdict(&own, "other.test", 2030), "NotValidForName"),
            (verdict(&own, "mgmt.test", 1971), "NotValidYet"),
            (verdict(&own, "mgmt.test", 5000), "Expired"),
            (verdict(&other, "mgmt.test", 2030), "CaUsedAsEndEntity"),
        ] {
            assert!(found.contains(expected), "{found}");
        }
    }
}
