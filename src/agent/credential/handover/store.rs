//! `handover.json`: the API server to go to when the own one is gone.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use kube::Api;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::outage::Outage;
use crate::{
    agent::{
        credential::request::PATIENCE,
        error::{AgentError, Kind},
        state::identity::Credential,
    },
    api::{csr::Csr, host::Host, syntax},
    crypto::{
        private_file::write_private,
        seal::{Key, Purpose},
    },
    k8s::{
        endpoint::{Destination, Endpoint, Login},
        error::explain,
    },
};

const FORMAT: u32 = 1;

/// It has no `Debug`, so that the token cannot be logged.
#[derive(Clone, Serialize, Deserialize)]
pub struct Handover {
    format: u32,
    pub id: String,
    /// The server that gave it.
    from: Endpoint,
    pub to: Destination,
    /// It leads to another cluster. A file that does not say is taken to.
    #[serde(rename = "isMove")]
    is_move: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    outage: Option<Outage>,
}

impl Handover {
    /// Whether it leads from this endpoint to the same cluster's other door. That is not a reserve, but an order.
    pub fn changes_the_door_of(&self, endpoint: &Endpoint) -> bool {
        self.is_move == Some(false) && self.to.cluster.is_gateway() != endpoint.is_gateway()
    }

    fn checked(self) -> Result<Self> {
        let Destination { cluster, namespace, token } = &self.to;
        let is_sound = cluster.server.starts_with("https://")
            && syntax::is_namespace(namespace)
            && token.bytes().all(|byte| byte.is_ascii_graphic());
        ensure!(self.format == FORMAT && is_sound, "it is damaged, or for a newer agent");
        Ok(self)
    }
}

pub struct Store {
    path: PathBuf,
    held: Option<Handover>,
}

impl Store {
    /// A file that cannot be read counts as none. The reports then confirm none, which holds a move.
    pub fn open(state_dir: &Path) -> Self {
        let path = state_dir.join("handover.json");
        let read = match fs::read(&path) {
            Ok(json) => parse::<Handover>(&json).and_then(Handover::checked).map(Some),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.into()),
        };
        let held = read.unwrap_or_else(|error| {
            tracing::warn!(
                "ignoring {}: {}; run `hostgate host handover` again",
                path.display(),
                explain(&error)
            );
            None
        });
        Self { path, held }
    }

    /// A host that has gone to a third server since, by a new token, must not be led back.
    pub fn for_credential(&self, credential: &Credential) -> Option<&Handover> {
        self.held.as_ref().filter(|held| [&held.from, &held.to.cluster].contains(&&credential.endpoint))
    }

    /// Stores the handover that the answer to a report holds. Returns it if it is new.
    pub async fn take(&mut self, host: &Host, key: &Key, current: &Credential) -> Result<Option<&Handover>> {
        let Some(offered) = &host.status.handover else { return Ok(None) };
        let Some(sealed) = offered.sealed.as_ref().filter(|it| it.recipient == key.public()) else {
            return Ok(None);
        };
        if self.for_credential(current).is_some_and(|held| held.id == sealed.id) {
            return Ok(None);
        }
        ensure!(syntax::is_label_value(&sealed.id), "its id is damaged");
        let plain = key.open(&current.host, Purpose::Handover { id: &sealed.id }, &sealed.ciphertext)?;
        let mut to: Destination = parse(&plain)?;
        to.cluster = to.cluster.with_proxy_of(&current.endpoint);
        let new = Handover {
            format: FORMAT,
            id: sealed.id.clone(),
            from: current.endpoint.clone(),
            to,
            is_move: Some(offered.is_move),
            outage: None,
        }
        .checked()?;
        // After a move, nobody can send a corrected one. A new address of this cluster need not work yet.
        if offered.is_move || new.changes_the_door_of(&current.endpoint) {
            let tried = try_out(&new.to).await.map_err(|error| AgentError::from(error).at(&new.to.cluster));
            tried.map_err(|failure| anyhow!("cannot use {}: {}", new.to.cluster.server, failure.message))?;
        }
        write(&self.path, &new)?;
        Ok(Some(self.held.insert(new)))
    }

    /// Notes that the own server has failed. Returns whether it is time to follow the handover.
    pub fn note_failure(&mut self, kind: Kind, now: Timestamp) -> bool {
        let Some(held) = &self.held else { return false };
        let (outage, is_move) = (Outage::after_a_failure(held.outage, now), held.is_move.unwrap_or(true));
        self.set_outage(Some(outage));
        outage.calls_for_the_handover(kind, is_move, now)
    }

    /// Keeps the handover valid when the own gateway's CA changes.
    pub fn follow_a_rotation(&mut self, old: &Endpoint, new: &Endpoint) {
        self.edit(|held| {
            for endpoint in [&mut held.from, &mut held.to.cluster] {
                if endpoint.authorities() == old.authorities() {
                    *endpoint = endpoint.with_authority_of(new);
                }
            }
        });
    }

    pub fn note_success(&mut self) {
        self.set_outage(None);
    }

    fn set_outage(&mut self, outage: Option<Outage>) {
        if self.held.as_ref().is_some_and(|held| held.outage != outage) {
            self.edit(|held| held.outage = outage);
        }
    }

    fn edit(&mut self, change: impl FnOnce(&mut Handover)) {
        let Some(held) = &mut self.held else { return };
        change(held);
        if let Err(error) = write(&self.path, held) {
            tracing::warn!("cannot update the stored handover: {}", explain(&error));
        }
    }

    pub fn remove(&mut self) {
        // If it stays, it only leads to where the host is.
        let _ = fs::remove_file(&self.path);
        self.held = None;
    }
}

fn write(path: &Path, handover: &Handover) -> Result<()> {
    write_private(path, &serde_json::to_vec_pretty(handover)?)
}

/// The parser's own message can quote the token.
fn parse<T: serde::de::DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|_| anyhow!("it is damaged, or for a newer agent"))
}

/// Fails unless the server can be reached, has a certificate of these CAs, and lets the token look for requests.
async fn try_out(to: &Destination) -> Result<()> {
    let api = Api::<Csr>::all(to.cluster.connect(&to.namespace, &Login::Token(&to.token)).await?);
    timeout(PATIENCE, api.get_opt("none")).await.context("no answer")??;
    Ok(())
}
