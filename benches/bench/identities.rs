//! Certificates of the gateway's CA for Hosts that never joined. They share one key.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair, PKCS_ECDSA_P256_SHA256};
use rustls::{
    ClientConfig, RootCertStore,
    client::Resumption,
    crypto::aws_lc_rs::{default_provider, sign::any_ecdsa_type},
    pki_types::PrivateKeyDer,
    sign::{CertifiedKey, SigningKey, SingleCertAndKey},
};
use serde_json::{Value, json};
use testbed::{Api, text};

pub struct Identities {
    issuer: Issuer<'static, KeyPair>,
    key: KeyPair,
    signer: Arc<dyn SigningKey>,
    tls: ClientConfig,
}

impl Identities {
    pub fn new(admin: &Api) -> Self {
        let secret = admin.get("/api/v1/namespaces/hostgate-system/secrets/hostgate-ca");
        let [certificate, ca_key] = ["ca.crt", "ca.key"].map(|name| {
            String::from_utf8(BASE64_STANDARD.decode(text(&secret["data"][name])).unwrap()).unwrap()
        });
        let mut roots = RootCertStore::empty();
        roots.add(pem::parse(&certificate).unwrap().into_contents().into()).unwrap();
        let builder = ClientConfig::builder_with_provider(default_provider().into());
        let mut tls = builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        (tls.alpn_protocols, tls.resumption) = (vec![b"hostgate/1".into()], Resumption::disabled());
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap();
        Self {
            issuer: Issuer::from_ca_cert_pem(&certificate, KeyPair::from_pem(&ca_key).unwrap()).unwrap(),
            signer: any_ecdsa_type(&PrivateKeyDer::Pkcs8(key.serialize_der().into())).unwrap(),
            key,
            tls,
        }
    }

    /// Has the Host hold a new certificate, as if it had reported with it. Returns what its agent dials with.
    pub fn certify(&self, host: &mut Value) -> ClientConfig {
        let [namespace, name] = ["namespace", "name"].map(|field| text(&host["metadata"][field]));
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::OrganizationName, "hostgate:hosts");
        params.distinguished_name.push(DnType::CommonName, format!("hostgate:host:{namespace}:{name}"));
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        let der = params.signed_by(&self.key, &self.issuer).unwrap().der().clone();
        let id = json!(format!("X509SHA256={}", hex::encode(digest(&SHA256, &der))));
        host["spec"]["identity"]["current"]["certificates"][0]["credentialID"] = id.clone();
        host["status"]["report"]["credentialID"] = id;
        let mut tls = self.tls.clone();
        tls.client_auth_cert_resolver =
            Arc::new(SingleCertAndKey::from(CertifiedKey::new(vec![der], self.signer.clone())));
        tls
    }
}
