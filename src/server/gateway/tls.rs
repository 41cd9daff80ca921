//! The TLS of one replica, as long as the CA stays the same.

use std::sync::Arc;

use anyhow::Result;
use rustls::{
    DigitallySignedStruct, DistinguishedName, Error, PeerIncompatible, ServerConfig, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::{WebPkiSupportedAlgorithms, aws_lc_rs::default_provider, verify_tls13_signature},
    pki_types::{CertificateDer, UnixTime},
    server::danger::{ClientCertVerified, ClientCertVerifier},
    sign::SingleCertAndKey,
    version::TLS13,
};
use tokio_rustls::TlsAcceptor;

use super::ca::Ca;
use crate::api::{gateway::Origin, link};

pub struct Tls {
    pub ca: Ca,
    pub authorities: Vec<CertificateDer<'static>>,
    pub acceptor: TlsAcceptor,
}

impl Tls {
    pub fn new(ca: Ca, url: &Origin) -> Result<Self> {
        let provider = default_provider();
        let verifier = ProofOfKey(provider.signature_verification_algorithms);
        let mut config = ServerConfig::builder_with_provider(provider.into())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(Arc::new(verifier))
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(ca.certify_gateway(url.host())?)));
        config.alpn_protocols = vec![link::PROTOCOL.into(), b"http/1.1".into()];
        // A resumed session would need no key, and so no TPM.
        config.send_tls13_tickets = 0;
        Ok(Self { authorities: ca.authorities(), ca, acceptor: Arc::new(config).into() })
    }
}

/// Checks only that a client has the key of its certificate. Who signed that is asked after the handshake, so that a
/// box with the wrong one gets an answer that it can act on.
#[derive(Debug)]
struct ProofOfKey(WebPkiSupportedAlgorithms);

impl ClientCertVerifier for ProofOfKey {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
