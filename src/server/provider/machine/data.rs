//! A Machine's bootstrap data. It is read when it is needed and never kept, logged or put in an error.

use std::io::Read;

use anyhow::{Context, Result};
use flate2::read::GzDecoder;
use kube::Client;

use crate::{
    api::{
        host::Host, infrastructure::MachineReason as Reason, machine::provider_id, sealed::Sealed,
        subject::ObjectKey, text::quoted,
    },
    crypto::seal::{self, Purpose},
    server::provider::secrets,
};

/// Why the data cannot be delivered.
pub type Obstacle = (Reason, String);

/// It has no `Debug`, so that it cannot be logged.
pub struct Data(Vec<u8>);

impl Data {
    pub async fn read(client: &Client, key: &ObjectKey) -> Result<Result<Self, Obstacle>> {
        let secret = secrets::get(client, &key.namespace, &key.name).await;
        let mut fields =
            secret.context("cannot read the bootstrap Secret")?.and_then(|it| it.data).unwrap_or_default();
        let format = fields.get("format").map(|format| String::from_utf8_lossy(&format.0).into_owned());
        Ok(match (fields.remove("value"), format.as_deref()) {
            (None, _) => Err((
                Reason::WaitingForBootstrapData,
                format!("the Secret {} is missing, or has no key `value`", key.name),
            )),
            (Some(value), None | Some("" | "cloud-config")) => Ok(Self(value.0)),
            (Some(_), Some(other)) => Err((
                Reason::BootstrapFailed,
                format!(
                    "the bootstrap data has the format {}; hostgate runs only cloud-config",
                    quoted(other)
                ),
            )),
        })
    }

    pub fn seal(&self, host: &Host, id: &str) -> Result<Sealed, Obstacle> {
        let recipient = host.sealing_key().unwrap_or_default().to_owned();
        match seal::seal(&recipient, &ObjectKey::of(host), Purpose::Bootstrap { id }, &self.0) {
            Ok(ciphertext) => Ok(Sealed { id: id.into(), recipient, ciphertext }),
            Err(error @ seal::Error::TooLarge) => Err((Reason::BootstrapFailed, error.to_string())),
            Err(error) => {
                Err((Reason::Bootstrapping, format!("cannot seal to the Host {}: {error}", host.name())))
            }
        }
    }

    /// Without the provider id on its Node, Cluster API cannot match the Node to the Machine.
    pub fn mentions_provider_id(&self, host: &ObjectKey) -> bool {
        let mut unzipped = Vec::new();
        let is_gzip =
            GzDecoder::new(&self.0[..]).take(seal::MAX_PLAIN_BYTES as u64).read_to_end(&mut unzipped).is_ok();
        let text = String::from_utf8_lossy(if is_gzip { &unzipped } else { &self.0 });
        ["provider_id", "providerid", &provider_id(host)].iter().any(|mention| text.contains(mention))
    }
}
