//! For whom the gateway has filed a CertificateSigningRequest.
//!
//! That is a line of `spec.request`, before the PEM block. An annotation would not do: any signer may change those.

use k8s_openapi::api::certificates::v1::CertificateSigningRequest as Csr;
use serde::{Deserialize, Serialize};

use super::{names::GATEWAY_SIGNER, subject::ObjectKey};

const PREFIX: &str = "Filed by hostgate for ";

/// Someone who has proved to the gateway who they are.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Caller {
    /// The holder of this JoinToken.
    Token(ObjectKey),
    /// The holder of a certificate that the gateway's CA has signed. Its Host may no longer hold it.
    Host { host: ObjectKey, credential_id: String },
}

impl Caller {
    /// The `spec.request` for this caller's PEM.
    pub fn filed(&self, pem: &[u8]) -> Vec<u8> {
        [format!("{PREFIX}{}\n", serde_json::json!(self)).as_bytes(), pem].concat()
    }

    /// The caller that a request names, and their PEM. It is true only if hostgate's own account filed the request.
    pub fn of(csr: &Csr) -> Option<(Self, &[u8])> {
        let request = csr.spec.request.0.strip_prefix(PREFIX.as_bytes())?;
        let (line, pem) = request.split_at(memchr::memchr(b'\n', request)? + 1);
        Some((serde_json::from_slice(line).ok()?, pem)).filter(|_| csr.spec.signer_name == GATEWAY_SIGNER)
    }
}
