//! A key in the TPM, as requests and TLS use it.

use std::{collections::BTreeMap, fmt, sync::Arc};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{SignatureAlgorithm, SignatureScheme, sign};

use crate::{
    agent::tpm::{Tpm, WrappedKey},
    api::names::annotation,
    crypto::tpm::challenge::Challenge,
    k8s::error::explain,
};

#[derive(Clone)]
pub struct TpmKey {
    pub tpm: Arc<Tpm>,
    pub key: WrappedKey,
}

impl TpmKey {
    /// The annotations of a first request.
    pub fn evidence(&self) -> Result<BTreeMap<String, String>> {
        let parts = [
            (annotation::TPM_ENDORSEMENT_KEY, self.tpm.endorsement_key()?.der()),
            (annotation::TPM_PUBLIC_AREA, self.key.public.bytes()),
        ];
        Ok(parts.map(|(name, bytes)| (name.into(), BASE64_STANDARD.encode(bytes))).into())
    }

    /// Those of the request that answers the one named `first`, which was closed with this message.
    pub fn proof(&self, first: &str, message: &str) -> Result<BTreeMap<String, String>> {
        let challenge = Challenge::from_message(message).context("the challenge is damaged")?;
        let secret = BASE64_STANDARD.encode(self.tpm.activate(&self.key, &challenge)?);
        let answer =
            [(annotation::TPM_CHALLENGE.into(), first.into()), (annotation::TPM_SECRET.into(), secret)];
        Ok(self.evidence()?.into_iter().chain(answer).collect())
    }
}

impl rcgen::PublicKeyData for TpmKey {
    fn der_bytes(&self) -> &[u8] {
        self.key.public.point().unwrap_or_default()
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}

impl rcgen::SigningKey for TpmKey {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        self.tpm.sign(&self.key, message).map_err(|error| {
            // rcgen's error has no room for the cause.
            tracing::warn!("{}", explain(&error));
            rcgen::Error::RemoteKeyError
        })
    }
}

impl sign::SigningKey for TpmKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn sign::Signer>> {
        offered.contains(&sign::Signer::scheme(self)).then(|| Box::new(self.clone()) as _)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl sign::Signer for TpmKey {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        self.tpm.sign(&self.key, message).map_err(|error| rustls::Error::General(explain(&error)))
    }

    fn scheme(&self) -> SignatureScheme {
        SignatureScheme::ECDSA_NISTP256_SHA256
    }
}

impl fmt::Debug for TpmKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TpmKey")
    }
}
