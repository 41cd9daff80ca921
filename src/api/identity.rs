//! The keys and certificates that a Host holds.
//!
//! Certificates form one line: the current key's, then the pending key's, each in the order of their requests.
//! Once one has reported, those before it are dead. The stamp on the last report says which one that is, so
//! [`Identity::after_report`] gives the truth before any controller has written it down.

use aws_lc_rs::digest;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Anyone with a token can resend a host's request, so the list needs a bound.
const MAX_CERTIFICATES_PER_KEY: usize = 8;

pub fn sha256_hex(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes))
}

/// The name by which the API server knows a client certificate.
pub fn credential_id(certificate_der: &[u8]) -> String {
    format!("X509SHA256={}", sha256_hex(certificate_der))
}

/// Who may report as this Host. Written by hostgate.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Identity {
    /// The public part of the token that admitted the host.
    #[serde(rename = "tokenID", default)]
    pub token_id: String,
    /// When the token admitted it.
    #[serde(rename = "joinedAt", default, deserialize_with = "super::time::optional")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub joined_at: Option<Timestamp>,
    /// The last other token that asked for a certificate for a held key, as a host does to recover.
    #[serde(rename = "recoveryTokenID", skip_serializing_if = "Option::is_none")]
    pub recovery_token_id: Option<String>,
    /// The key in use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current: Option<Key>,
    /// The key of a renewal that has not reported yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending: Option<Key>,
}

/// A public key and the certificates approved for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Key {
    /// The SHA-256 of the DER SubjectPublicKeyInfo, in hex.
    pub fingerprint: String,
    #[serde(default)]
    pub certificates: Vec<Certificate>,
    /// The id of the TPM that the key is proved to be in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tpm: Option<String>,
}

/// An approved request and, once it is signed, its certificate.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Certificate {
    #[serde(rename = "requestUID")]
    pub request_uid: String,
    #[serde(rename = "credentialID", skip_serializing_if = "Option::is_none")]
    pub credential_id: Option<String>,
    #[serde(default, deserialize_with = "super::time::optional", skip_serializing_if = "Option::is_none")]
    pub not_after: Option<Timestamp>,
    /// The name of the gateway's CA, if that has signed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authority: Option<String>,
}

impl Key {
    pub fn new(fingerprint: &str) -> Self {
        Self { fingerprint: fingerprint.into(), certificates: Vec::new(), tpm: None }
    }

    fn position(&self, credential_id: &str) -> Option<usize> {
        self.certificates.iter().position(|held| held.credential_id.as_deref() == Some(credential_id))
    }

    pub fn has_certificate(&self) -> bool {
        self.certificates.iter().any(|held| held.credential_id.is_some())
    }
}

impl Identity {
    /// This identity without what a report by `credential_id` has retired.
    pub fn after_report(mut self, credential_id: &str) -> Self {
        if let Some(key) = self.pending.take_if(|key| key.position(credential_id).is_some()) {
            self.current = Some(key);
        }
        if let Some(key) = &mut self.current {
            key.certificates.drain(..key.position(credential_id).unwrap_or(0));
        }
        self
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.current.iter().chain(&self.pending)
    }

    pub fn key(&self, fingerprint: &str) -> Option<&Key> {
        self.keys().find(|key| key.fingerprint == fingerprint)
    }

    pub fn key_mut(&mut self, fingerprint: &str) -> Option<&mut Key> {
        self.current.iter_mut().chain(&mut self.pending).find(|key| key.fingerprint == fingerprint)
    }

    pub fn certificate(&self, credential_id: &str) -> Option<&Certificate> {
        self.keys().find_map(|key| key.certificates.get(key.position(credential_id)?))
    }

    pub fn key_of(&self, credential_id: &str) -> Option<&Key> {
        self.keys().find(|key| key.position(credential_id).is_some())
    }

    /// The names of the gateway's CAs that have signed any of its certificates.
    pub fn authorities(&self) -> impl Iterator<Item = &str> {
        self.keys().flat_map(|key| &key.certificates).filter_map(|held| held.authority.as_deref())
    }

    pub fn awaits_a_certificate(&self) -> bool {
        self.keys().flat_map(|key| &key.certificates).any(|held| held.credential_id.is_none())
    }

    /// Notes an approved request. A new key becomes the current one if there is none, else the pending one.
    pub fn expect(&mut self, fingerprint: &str, request_uid: &str) {
        let expected = Certificate { request_uid: request_uid.into(), ..Certificate::default() };
        match self.key_mut(fingerprint) {
            Some(key) if key.certificates.iter().any(|held| held.request_uid == request_uid) => {}
            Some(key) => {
                if key.certificates.len() >= MAX_CERTIFICATES_PER_KEY {
                    // The first is the one in use, which only a report may displace.
                    key.certificates.remove(1);
                }
                key.certificates.push(expected);
            }
            None => {
                let slot = if self.current.is_none() { &mut self.current } else { &mut self.pending };
                *slot = Some(Key { certificates: vec![expected], ..Key::new(fingerprint) });
            }
        }
    }

    /// Fills in the certificate of an expected request. Any other is ignored, so an old CSR revives nothing.
    pub fn record(&mut self, fingerprint: &str, signed: Certificate) {
        let mut held = self.key_mut(fingerprint).into_iter().flat_map(|key| &mut key.certificates);
        if let Some(slot) =
            held.find(|slot| slot.request_uid == signed.request_uid && slot.credential_id.is_none())
        {
            *slot = signed;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::fixtures::issue;

    fn identity(issued: &[(&str, &str)]) -> Identity {
        let mut identity = Identity::default();
        issued.iter().for_each(|(key, certificate)| issue(&mut identity, key, certificate));
        identity
    }

    #[test]
    fn both_keys_work_until_the_new_one_has_reported() {
        let renewing = identity(&[("old", "c1"), ("new", "c2")]).after_report("c1");
        assert!(renewing.certificate("c1").is_some() && renewing.certificate("c2").is_some());
        let renewed = renewing.after_report("c2");
        assert_eq!(renewed, identity(&[("new", "c2")]));
    }

    #[test]
    fn a_later_certificate_of_the_same_key_retires_the_earlier_by_reporting() {
        assert_eq!(identity(&[("k", "c1"), ("k", "c2")]).after_report("c2"), identity(&[("k", "c2")]));
    }

    #[test]
    fn a_second_renewal_replaces_the_pending_key() {
        assert_eq!(identity(&[("a", "c1"), ("b", "c2"), ("c", "c3")]), identity(&[("a", "c1"), ("c", "c3")]));
    }

    #[test]
    fn resent_requests_never_displace_the_certificate_in_use() {
        let mut identity = identity(&[("k", "in-use")]);
        (0..50).for_each(|n| issue(&mut identity, "k", &format!("resent-{n}")));
        assert!(identity.certificate("in-use").is_some());
        assert_eq!(identity.current.unwrap().certificates.len(), MAX_CERTIFICATES_PER_KEY);
    }

    #[test]
    fn a_certificate_that_was_not_expected_is_not_recorded() {
        let mut held = identity(&[("k", "c2")]);
        held.record(
            "k",
            Certificate {
                request_uid: "old".into(),
                credential_id: Some("c1".into()),
                ..Certificate::default()
            },
        );
        assert_eq!(held, identity(&[("k", "c2")]));
    }
}
