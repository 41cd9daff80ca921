//! The gateway's CA. It signs each replica's own certificate, and those of the hosts.
//!
//! A rotation has the old CA sign the new one. The gateway shows that chain, so a box that was off, or a token in an
//! image, still recognises it.

pub mod store;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PublicKeyData, SubjectPublicKeyInfo,
};
use rustls::{
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer},
    sign::CertifiedKey,
};
use time::OffsetDateTime;
use x509_parser::{certificate::X509Certificate, parse_x509_certificate};

use crate::{
    api::{
        gateway::{CA_ORGANIZATION, authority_name},
        names::HOST_GROUP,
        subject::ObjectKey,
        time::from_second,
    },
    crypto::random::{random_bytes, random_text},
    k8s::client::certificates,
};

const LIFETIME: Duration = Duration::from_hours(30 * 365 * 24);
/// As Kubernetes' signer does it, which the agent counts on.
const BACKDATING: Duration = Duration::from_mins(5);
/// Each leaves two certificates in `earlier`. rustls follows no chain of more than six.
const ROTATIONS_KEPT: usize = 4;

/// As its Secret has it, all in PEM. It has no `Debug`, so that the key cannot be logged.
#[derive(Clone, PartialEq)]
pub struct Ca {
    pub certificate: String,
    key: String,
    /// The earlier CAs, newest first, each after the certificate by which it vouches for its successor.
    earlier: String,
}

/// A client certificate that one of the gateway's CAs has signed.
#[derive(Debug, PartialEq)]
pub struct HostCertificate {
    pub host: ObjectKey,
    pub not_after: Timestamp,
    pub is_by_the_present_ca: bool,
}

fn params(organization: &str, common_name: &str, not_after: Timestamp) -> Result<CertificateParams> {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, organization);
    params.distinguished_name.push(DnType::CommonName, common_name);
    // A box without a battery starts in 1970.
    params.not_before = OffsetDateTime::UNIX_EPOCH;
    params.not_after = OffsetDateTime::from_unix_timestamp(not_after.as_second())?;
    params.serial_number = Some(random_bytes::<16>()?.to_vec().into());
    params.use_authority_key_identifier_extension = true;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(params)
}

fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)
}

fn parsed<'a>(der: &'a CertificateDer<'_>) -> Option<X509Certificate<'a>> {
    parse_x509_certificate(der).ok().map(|(_, certificate)| certificate)
}

fn is_self_signed(der: &CertificateDer<'_>) -> bool {
    parsed(der).is_some_and(|certificate| certificate.subject() == certificate.issuer())
}

impl Ca {
    /// A new CA, which succeeds `predecessor` if there is one.
    pub fn generate(predecessor: Option<&Self>, now: Timestamp) -> Result<Self> {
        let name = format!("hostgate-ca-{}", random_text(10)?);
        let (mut params, key) = (params(CA_ORGANIZATION, &name, now.checked_add(LIFETIME)?)?, new_key()?);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let mut earlier = Vec::new();
        if let Some(old) = predecessor {
            let voucher = params.signed_by(&key, &old.issuer()?)?.pem();
            earlier = pem::parse_many([voucher.as_str(), &old.certificate, &old.earlier].join("\n"))?;
            earlier.truncate(2 * ROTATIONS_KEPT);
        }
        let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        Ok(Self {
            certificate: params.self_signed(&key)?.pem(),
            key: key.serialize_pem(),
            earlier: pem::encode_many_config(&earlier, unix),
        })
    }

    fn checked(self) -> Result<Self> {
        let [der] = &certificates(self.certificate.as_bytes())[..] else {
            anyhow::bail!("its ca.crt must hold one certificate")
        };
        let certificate = parsed(der).filter(|certificate| authority_name(certificate.subject()).is_some());
        let certificate = certificate.context("its ca.crt is not a CA that hostgate has made")?;
        let public_key = self.issuer()?.key().subject_public_key_info();
        ensure!(certificate.public_key().raw == public_key, "its ca.key is not the key of its ca.crt");
        Ok(self)
    }

    fn issuer(&self) -> Result<Issuer<'static, KeyPair>> {
        // The parser's own message can quote the key.
        let key =
            KeyPair::from_pem(&self.key).map_err(|_| anyhow!("its ca.key is not a private key in PEM"))?;
        Issuer::from_ca_cert_pem(&self.certificate, key).context("its ca.crt cannot be read")
    }

    /// The present CA first.
    pub fn authorities(&self) -> Vec<CertificateDer<'static>> {
        let mut all = certificates(format!("{}\n{}", self.certificate, self.earlier).as_bytes());
        all.retain(is_self_signed);
        all
    }

    /// Their names, as Hosts record them.
    pub fn names(&self) -> Vec<String> {
        let name = |der| Some(authority_name(parsed(der)?.subject())?.to_owned());
        self.authorities().iter().filter_map(name).collect()
    }

    pub fn not_after(&self) -> Timestamp {
        let end = |der| Some(from_second(parsed(der)?.validity().not_after.timestamp()));
        self.authorities().first().and_then(end).unwrap_or_default()
    }

    /// The certificate of one replica. Its key is never stored, so it may last as long as the CA.
    pub fn certify_gateway(&self, host: &str) -> Result<CertifiedKey> {
        let (mut params, key) = (params("hostgate", "gateway", self.not_after())?, new_key()?);
        let named = CertificateParams::new([host.to_owned()]).context("--gateway-url has no usable host")?;
        params.subject_alt_names = named.subject_alt_names;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let mut chain = vec![params.signed_by(&key, &self.issuer()?)?.der().clone()];
        chain.extend(certificates(self.earlier.as_bytes()).into_iter().filter(|der| !is_self_signed(der)));
        Ok(CertifiedKey::from_der(
            chain,
            PrivateKeyDer::Pkcs8(key.serialize_der().into()),
            &default_provider(),
        )?)
    }

    /// In PEM. Nothing but the key comes from the request, and the certificate cannot pose as the gateway.
    pub fn certify_host(
        &self,
        host: &ObjectKey,
        public_key: &[u8],
        now: Timestamp,
        lifetime: Duration,
    ) -> Result<String> {
        let mut params = params(HOST_GROUP, &host.common_name(), now.checked_add(lifetime)?)?;
        params.not_before = OffsetDateTime::from_unix_timestamp(now.as_second())? - BACKDATING;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        Ok(params.signed_by(&SubjectPublicKeyInfo::from_der(public_key)?, &self.issuer()?)?.pem())
    }
}

/// `authorities` are those of [`Ca::authorities`].
pub fn recognise(authorities: &[CertificateDer<'_>], der: &CertificateDer<'_>) -> Option<HostCertificate> {
    let certificate = parsed(der)?;
    let has_signed = |authority: X509Certificate<'_>| {
        authority.subject() == certificate.issuer()
            && certificate.verify_signature(Some(authority.public_key())).is_ok()
    };
    let place = authorities.iter().position(|authority| parsed(authority).is_some_and(has_signed))?;
    Some(HostCertificate {
        host: ObjectKey::from_common_name(certificate.subject().iter_common_name().next()?.as_str().ok()?)?,
        not_after: from_second(certificate.validity().not_after.timestamp()),
        is_by_the_present_ca: place == 0,
    })
}
