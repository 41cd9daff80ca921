//! Writes a signed certificate onto the Host that expects it. Until then, the certificate cannot report.

use anyhow::Result;
use kube::Client;

use crate::{
    api::{
        gateway,
        identity::{Certificate, credential_id, sha256_hex},
        subject::ObjectKey,
        time,
    },
    store::hosts,
};

pub struct Signed {
    host: ObjectKey,
    key: String,
    certificate: Certificate,
}

impl Signed {
    /// `None` unless the first certificate in `pem` is a host's.
    pub fn read(request_uid: &str, pem: &[u8]) -> Option<Self> {
        let block = pem::parse(pem).ok()?;
        let (_, parsed) = x509_parser::parse_x509_certificate(block.contents()).ok()?;
        let host = ObjectKey::from_common_name(parsed.subject().iter_common_name().next()?.as_str().ok()?)?;
        let certificate = Certificate {
            request_uid: request_uid.into(),
            credential_id: Some(credential_id(block.contents())),
            not_after: Some(time::from_second(parsed.validity().not_after.timestamp())),
            authority: gateway::authority_name(parsed.issuer()).map(Into::into),
        };
        Some(Self { host, key: sha256_hex(parsed.public_key().raw), certificate })
    }

    pub async fn record(&self, client: &Client) -> Result<()> {
        let Some(old) = hosts::get(client, &self.host).await? else { return Ok(()) };
        let mut new = old.clone();
        if let Some(identity) = &mut new.spec.identity {
            identity.record(&self.key, self.certificate.clone());
        }
        if new != old {
            hosts::save(client, Some(&old), &new).await?;
        }
        Ok(())
    }
}
