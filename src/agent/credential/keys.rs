//! Where private keys live: in the state folder, or in a TPM. The rest of the agent holds only handles to them.

use std::{path::Path, sync::Arc};

use kube::Client;
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256, SigningKey};
use rustls::sign::CertifiedKey;

use super::{background, tpm_key::TpmKey};
use crate::{
    agent::{
        error::{AgentError, Kind},
        state::identity::{Credential, HOW_TO_MEND, KeyHandle},
        tpm::{Tpm, WrappedKey},
    },
    k8s::{
        client::{Dialer, certificates},
        endpoint::Login,
        error::explain,
    },
};

/// With a TPM, every new key is made there. One in software, from before, serves until it is renewed.
#[derive(Clone, Default)]
pub struct Keys(Option<Arc<Tpm>>);

pub enum Key {
    Software(Box<KeyPair>),
    Tpm(TpmKey),
}

impl Key {
    pub fn signer(&self) -> &(dyn SigningKey + Send + Sync) {
        match self {
            Self::Software(key) => &**key,
            Self::Tpm(key) => key,
        }
    }

    /// Fails in plain words unless the key can sign. It blocks while a TPM works.
    pub fn check(&self) -> Result<(), AgentError> {
        match self {
            Self::Software(_) => Ok(()),
            Self::Tpm(TpmKey { tpm, key }) => tpm.check(key).map_err(tpm_trouble),
        }
    }
}

impl Keys {
    pub fn new(tpm: Option<&Path>) -> Self {
        Self(tpm.map(|path| Tpm::at(path).into()))
    }

    pub fn has_tpm(&self) -> bool {
        self.0.is_some()
    }

    /// It blocks while a TPM works.
    pub fn generate(&self) -> Result<KeyHandle, AgentError> {
        if let Some(tpm) = &self.0 {
            return Ok(KeyHandle::in_tpm(&tpm.create_key().map_err(tpm_trouble)?.to_text()));
        }
        // The kubelet's curve. rcgen's default, P-384, takes the API server ten times as long to verify.
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
            .map_err(|error| Kind::Transient.because(format!("cannot make a key: {error}")))?;
        Ok(KeyHandle(key.serialize_pem()))
    }

    /// It does not ask the TPM.
    pub fn open(&self, key: &KeyHandle) -> Result<Key, AgentError> {
        match (key.tpm_blob(), &self.0) {
            // The parser's own message can quote the key.
            (None, _) => Ok(Key::Software(KeyPair::from_pem(&key.0).map_err(|_| damaged("key"))?.into())),
            (Some(_), None) => {
                Err(Kind::Fatal.because("this host's key is in a TPM; start the agent with --tpm"))
            }
            (Some(text), Some(tpm)) => {
                let key = WrappedKey::from_text(text).ok_or_else(|| damaged("key"))?;
                Ok(Key::Tpm(TpmKey { tpm: tpm.clone(), key }))
            }
        }
    }
}

/// The DER SubjectPublicKeyInfo. It needs no TPM.
pub fn public_half(key: &KeyHandle) -> Option<Vec<u8>> {
    match key.tpm_blob() {
        Some(text) => Some(WrappedKey::from_text(text)?.public.der().into()),
        None => Some(Keys::default().open(key).ok()?.signer().subject_public_key_info()),
    }
}

fn login(credential: &Credential, key: Key) -> Result<Login<'_>, AgentError> {
    let login = match key {
        Key::Software(_) => credential.login(),
        Key::Tpm(key) => credential
            .certificate
            .as_ref()
            .map(|pem| Login::Signer(CertifiedKey::new(certificates(pem.as_bytes()), Arc::new(key)))),
    };
    login.ok_or_else(|| damaged("certificate"))
}

fn unusable(error: anyhow::Error) -> AgentError {
    Kind::Refused.because(format!("cannot connect to the API server: {}", explain(&error)))
}

/// A client that does its TLS with the credential's certificate and key.
pub async fn connect(credential: &Credential, key: Key) -> Result<Client, AgentError> {
    let is_in_tpm = matches!(key, Key::Tpm(_));
    let login = login(credential, key)?;
    let client = credential.endpoint.connect(&credential.host.namespace, &login).await.map_err(unusable)?;
    Ok(if is_in_tpm { background::on_own_thread(client).await? } else { client })
}

/// The same, for the link.
pub fn dialer(credential: &Credential, key: Key) -> Result<Dialer, AgentError> {
    credential.endpoint.dialer(&credential.host.namespace, &login(credential, key)?).map_err(unusable)
}

/// A TPM can come late at boot, or be mended, so the agent keeps trying. It never takes another key instead.
fn tpm_trouble(error: anyhow::Error) -> AgentError {
    Kind::Refused.because(explain(&error))
}

pub fn damaged(what: &str) -> AgentError {
    Kind::Refused.because(format!("the {what} in state.json is damaged; {HOW_TO_MEND}"))
}
