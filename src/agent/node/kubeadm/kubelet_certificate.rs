//! A kubelet renews its own certificate, but not one that has ended. That one is issued again, for the same key.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rcgen::{
    CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair, KeyUsagePurpose,
    SerialNumber, SubjectPublicKeyInfo,
};
use time::OffsetDateTime;
use x509_parser::parse_x509_certificate;

use super::certificates::{self, Life};
use crate::{
    agent::node::system::{System, names_in},
    crypto::{
        private_file::{remove_file, write_private},
        random::random_text,
    },
    k8s::client,
};

const FOLDER: &str = "/var/lib/kubelet/pki";
const CURRENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
/// The kubelet soon replaces it with one from the cluster.
const LIFETIME: Duration = Duration::from_hours(24);

/// Without its key.
pub fn current(system: &System) -> Option<Vec<u8>> {
    first_in(&system.read(CURRENT))
}

pub fn first_in(pem: &str) -> Option<Vec<u8>> {
    client::certificates(pem.as_bytes()).first().map(|der| der.to_vec())
}

pub fn as_pem(der: &[u8]) -> String {
    pem::encode(&pem::Pem::new("CERTIFICATE", der))
}

pub fn has_ended(der: &[u8], now: Timestamp) -> bool {
    Life::of(der).is_some_and(|life| life.end <= now)
}

pub fn node_name(der: &[u8]) -> Option<String> {
    let (_, certificate) = parse_x509_certificate(der).ok()?;
    let name = certificate.subject().iter_common_name().next()?.as_str().ok()?;
    name.strip_prefix("system:node:").map(Into::into)
}

fn public_key(der: &[u8]) -> Option<Vec<u8>> {
    Some(parse_x509_certificate(der).ok()?.1.public_key().raw.into())
}

/// On a control-plane box.
pub fn issue_again(system: &System, ended: &[u8], node: &str, now: Timestamp) -> Result<String> {
    let [certificate, key] =
        ["crt", "key"].map(|kind| system.read(format!("{}/ca.{kind}", certificates::folder(system))));
    sign(
        &certificate,
        &KeyPair::from_pem(&key).context("this box lacks the cluster's CA key")?,
        ended,
        node,
        now,
    )
}

/// Anyone who may write a Node can put a certificate there, so it must be one that this CA once gave that Node.
fn sign(authority: &str, key: &KeyPair, ended: &[u8], node: &str, now: Timestamp) -> Result<String> {
    let authority_der = first_in(authority).context("the cluster's CA cannot be read")?;
    let ((_, ca), (_, old)) = (parse_x509_certificate(&authority_der)?, parse_x509_certificate(ended)?);
    let is_a_client = old.extended_key_usage()?.is_some_and(|usage| usage.value.client_auth);
    let is_a_node = old.subject().iter_organization().any(|group| group.as_str() == Ok("system:nodes"));
    ensure!(
        old.verify_signature(Some(ca.public_key())).is_ok()
            && is_a_client
            && is_a_node
            && node_name(ended).as_deref() == Some(node),
        "it is not a certificate that this cluster has given that Node"
    );
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    params.distinguished_name.push(DnType::CommonName, format!("system:node:{node}"));
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    params.serial_number = Some(SerialNumber::from_slice(random_text(16)?.as_bytes()));
    // The box's clock may be far ahead, and be set right in a moment.
    params.not_before = ca.validity().not_before.to_datetime();
    params.not_after = OffsetDateTime::from_unix_timestamp(now.as_second())? + LIFETIME;
    let issuer = Issuer::from_ca_cert_pem(authority, key)?;
    Ok(params.signed_by(&SubjectPublicKeyInfo::from_der(old.public_key().raw)?, &issuer)?.pem())
}

/// Gives the kubelet this certificate. Its key may be that of an earlier one, which the kubelet keeps.
pub fn install(system: &System, certificate: &str) -> Result<()> {
    let wanted = first_in(certificate).and_then(|der| public_key(&der)).context("it is no certificate")?;
    let files = names_in(&system.path(FOLDER)).into_iter().filter(|name| name.starts_with("kubelet-client-"));
    let holder = files
        .map(|name| system.read(format!("{FOLDER}/{name}")))
        .find(|text| first_in(text).and_then(|der| public_key(&der)).as_ref() == Some(&wanted));
    let blocks = pem::parse_many(holder.context("the kubelet has no key for it")?)?;
    let key = blocks.iter().find(|block| block.tag().ends_with("PRIVATE KEY")).context("the key is gone")?;
    // Through the link: the kubelet rotates no certificate whose current file is not one.
    write_private(
        &system.path(CURRENT).canonicalize()?,
        (certificate.to_owned() + &pem::encode(key)).as_bytes(),
    )?;
    restart(system)
}

/// The kubelet signs its own serving certificate, and makes another only if it starts without one.
pub fn replace_an_ended_serving_certificate(system: &System, now: Timestamp) -> Result<()> {
    let [certificate, key] = ["crt", "key"].map(|kind| format!("{FOLDER}/kubelet.{kind}"));
    let chain = client::certificates(system.read(&certificate).as_bytes());
    let is_self_made = |der: &[u8]| {
        let issuer = parse_x509_certificate(der).map(|(_, it)| it.issuer().to_string());
        issuer.is_ok_and(|name| name.contains("-ca@"))
    };
    if chain.first().is_some_and(|der| has_ended(der, now) && is_self_made(der)) {
        // The certificate goes last, so that this is finished after a power cut.
        [key, certificate].iter().try_for_each(|file| remove_file(&system.path(file)))?;
        restart(system)?;
    }
    Ok(())
}

fn restart(system: &System) -> Result<()> {
    system.systemctl(&["restart", "--no-block", "kubelet"]).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::fixtures::now;

    fn authority() -> (String, KeyPair) {
        let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::default());
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        (params.self_signed(&key).unwrap().pem(), key)
    }

    fn issued_by((pem, key): &(String, KeyPair), group: &str, usage: ExtendedKeyUsagePurpose) -> Vec<u8> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::OrganizationName, group);
        params.distinguished_name.push(DnType::CommonName, "system:node:box-1");
        params.extended_key_usages = vec![usage];
        let issuer = Issuer::from_ca_cert_pem(pem, key).unwrap();
        params.signed_by(&KeyPair::generate().unwrap(), &issuer).unwrap().der().to_vec()
    }

    #[test]
    fn only_the_clusters_own_certificate_of_that_node_is_issued_again_for_its_key() {
        use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
        let ca = authority();
        let own = issued_by(&ca, "system:nodes", ClientAuth);
        let new = first_in(&sign(&ca.0, &ca.1, &own, "box-1", now()).unwrap()).unwrap();
        assert_eq!((public_key(&new), node_name(&new)), (public_key(&own), Some("box-1".into())));
        assert!(!has_ended(&new, now()) && has_ended(&new, now() + LIFETIME));
        for (ended, node) in [
            (own, "box-2"),
            (issued_by(&authority(), "system:nodes", ClientAuth), "box-1"),
            (issued_by(&ca, "others", ClientAuth), "box-1"),
            (issued_by(&ca, "system:nodes", ServerAuth), "box-1"),
        ] {
            let error = sign(&ca.0, &ca.1, &ended, node, now()).unwrap_err().to_string();
            assert!(error.contains("has given that Node"), "{error}");
        }
    }
}
