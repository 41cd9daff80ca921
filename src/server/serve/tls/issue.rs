//! Makes a CA and the one certificate that it will ever sign. The CA's key is never stored.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose,
    IsCa, KeyPair, KeyUsagePurpose,
};
use time::OffsetDateTime;

/// For an API server whose clock is behind.
pub const BACKDATING: Duration = Duration::from_mins(5);

/// All in PEM. It has no `Debug`, so that the key cannot be logged.
#[derive(Clone, PartialEq)]
pub struct Issued {
    pub ca: String,
    pub certificate: String,
    pub key: String,
}

pub fn issue(names: &[String], lifetime: Duration, now: Timestamp) -> Result<Issued> {
    let start = OffsetDateTime::from_unix_timestamp(now.as_second())?;
    let params = |common_name: &str, names: &[String]| -> Result<CertificateParams> {
        let mut params =
            CertificateParams::new(names).context("a name is neither a DNS name nor an address")?;
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, common_name);
        params.not_before = start - BACKDATING;
        params.not_after = start + lifetime;
        Ok(params)
    };
    // Some clients look a CA up by name alone, and a bundle holds several.
    let mut ca = params(&format!("hostgate CA {now}"), &[])?;
    ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;

    let mut leaf = params("hostgate", names)?;
    leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    leaf.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    Ok(Issued { ca: ca.pem(), certificate: leaf.signed_by(&key, &ca)?.pem(), key: key.serialize_pem() })
}
