//! What a request claims of a TPM, and the challenge that tests it.

use anyhow::Result;

use crate::{
    api::identity::sha256_hex,
    crypto::{
        random::random_bytes,
        tpm::{
            challenge::{Challenge, SECRET_BYTES, make_credential},
            public::{EndorsementKey, PublicArea},
        },
    },
};

/// What a request shows of a TPM.
#[derive(Clone, Debug, Default)]
pub enum Attestation {
    #[default]
    Absent,
    /// Completes the sentence "the request ...".
    Faulty(&'static str),
    /// It is sound, and only a claim so far.
    Offered(Box<Evidence>),
    Proved(Box<Evidence>),
}

#[derive(Clone, Debug)]
pub struct Evidence {
    pub(super) tpm: EndorsementKey,
    pub(super) key: PublicArea,
    /// The sender, the Host, the key, the public area and the endorsement key.
    pub(super) claims: String,
}

impl Evidence {
    pub fn tpm_id(&self) -> String {
        self.tpm.id()
    }

    pub fn challenge(&self) -> Result<Challenge> {
        let secret = random_bytes::<SECRET_BYTES>()?;
        Ok(Challenge {
            credential: make_credential(&self.tpm, &self.key, &secret)?,
            digest: self.digest(&secret),
        })
    }

    /// The message of the condition that records the proof. It holds for no other evidence.
    pub fn receipt(&self) -> String {
        format!("the key is in the TPM {}; evidence {}", self.tpm_id(), self.digest(&[]))
    }

    pub(super) fn digest(&self, secret: &[u8]) -> String {
        sha256_hex(&[secret, self.claims.as_bytes()].concat())
    }
}
