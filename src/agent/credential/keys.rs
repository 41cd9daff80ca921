//! Where private keys live. The rest of the agent holds only handles to them.

use kube::Client;
use rcgen::{KeyPair, SigningKey};

use crate::{
    BoxFuture,
    agent::{
        state::{Credential, HOW_TO_MEND, KeyHandle},
        trouble::{Kind, Trouble},
    },
    k8s::error::explain,
};

pub trait KeyStore: Send + Sync {
    fn generate(&self) -> Result<KeyHandle, Trouble>;

    /// The key, which gives its public half and signs.
    fn open(&self, key: &KeyHandle) -> Result<Box<dyn SigningKey + Send + Sync>, Trouble>;

    /// A client that does its TLS with the credential's key and certificate.
    fn connect<'a>(&'a self, credential: &'a Credential) -> BoxFuture<'a, Result<Client, Trouble>>;
}

/// Keys that are kept in the state folder.
pub struct SoftwareKeys;

impl KeyStore for SoftwareKeys {
    fn generate(&self) -> Result<KeyHandle, Trouble> {
        let key = KeyPair::generate()
            .map_err(|error| Kind::Transient.because(format!("cannot make a key: {error}")))?;
        Ok(KeyHandle(key.serialize_pem()))
    }

    fn open(&self, key: &KeyHandle) -> Result<Box<dyn SigningKey + Send + Sync>, Trouble> {
        // The parser's own message can quote the key.
        Ok(Box::new(KeyPair::from_pem(&key.0).map_err(|_| damaged("key"))?))
    }

    fn connect<'a>(&'a self, credential: &'a Credential) -> BoxFuture<'a, Result<Client, Trouble>> {
        Box::pin(async {
            let login = credential.login().ok_or_else(|| damaged("certificate"))?;
            credential.endpoint.connect(&credential.host.namespace, &login).await.map_err(|error| {
                Kind::Refused.because(format!("cannot connect to the API server: {}", explain(&error)))
            })
        })
    }
}

pub fn damaged(what: &str) -> Trouble {
    Kind::Refused.because(format!("the {what} in state.json is damaged; {HOW_TO_MEND}"))
}
