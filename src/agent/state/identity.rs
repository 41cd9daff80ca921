//! `state.json`: who this box is. No type here has `Debug`, so that a key cannot be logged.

use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    agent::job::journal::AppliedPlan,
    api::{subject::ObjectKey, syntax},
    k8s::endpoint::{Endpoint, Login},
};

const FORMAT: u32 = 1;
pub const HOW_TO_MEND: &str = "restore it, or remove it and run `hostgate host reset`";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    format: u32,
    // These four are described in `Credentials`.
    current: Option<Credential>,
    next: Option<Credential>,
    ejected: Option<String>,
    #[serde(default)]
    seen_tokens: Vec<String>,
    /// Read only to migrate a journal of format 1.
    #[serde(flatten)]
    pub applied_before_the_journal: AppliedPlan,
    /// A hash of the bootstrap kubeconfig at the last `host handover`. While it matches, that file's server is not used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outdated_bootstrap: Option<String>,
}

/// The part of the state that joining, renewal and recovery work on.
#[derive(Clone, Default, PartialEq)]
pub struct Credentials {
    /// The credential that last reported.
    pub current: Option<Credential>,
    /// The one that is being obtained. It becomes current by reporting.
    pub next: Option<Credential>,
    /// Why its certificate was rejected: the Host was deleted or revoked, or does not list it. Only a new token may follow.
    pub ejected: Option<String>,
    /// Digests of the tokens that it has used, or had on disk while joined. They cannot bring back a removed Host.
    pub seen_tokens: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Credential {
    pub endpoint: Endpoint,
    pub host: ObjectKey,
    pub key: KeyHandle,
    pub request: Option<PendingRequest>,
    pub certificate: Option<String>,
    /// When the certificate was issued, by the server's clock. Its own start is usually backdated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issued_at: Option<Timestamp>,
}

/// A key in software, in PEM; or `tpm:` and what its TPM needs to load it again.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct KeyHandle(pub String);

impl KeyHandle {
    const IN_TPM: &str = "tpm:";

    pub fn in_tpm(wrapped: &str) -> Self {
        Self(format!("{}{wrapped}", Self::IN_TPM))
    }

    pub fn tpm_blob(&self) -> Option<&str> {
        self.0.strip_prefix(Self::IN_TPM)
    }
}

/// A CSR that may have been sent, so that a restart follows it and does not send another.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PendingRequest {
    pub name: String,
    /// The digest of the token that sent it; `None` for a renewal.
    pub token: Option<String>,
}

impl Credential {
    pub fn new(endpoint: Endpoint, host: ObjectKey, key: KeyHandle) -> Self {
        Self { endpoint, host, key, request: None, certificate: None, issued_at: None }
    }

    /// The user of a kubeconfig, for a key in software.
    pub fn login(&self) -> Option<Login<'_>> {
        let certificate = self.certificate.as_deref().filter(|_| self.key.tpm_blob().is_none())?;
        Some(Login::Certificate { certificate, key: &self.key.0 })
    }

    /// These names go into URLs and messages.
    fn has_valid_names(&self) -> bool {
        syntax::is_namespace(&self.host.namespace)
            && syntax::is_subdomain(&self.host.name)
            && self.request.as_ref().is_none_or(|request| syntax::is_subdomain(&request.name))
    }
}

impl Credentials {
    pub fn has_seen(&self, token_digest: &str) -> bool {
        self.seen_tokens.iter().any(|seen| seen == token_digest)
    }

    /// For an agent that has been given a TPM. A key stays if it may be the only one that the Host holds.
    pub fn drop_unused_software_key(&mut self) {
        self.next.take_if(|next| {
            let may_be_held =
                next.certificate.is_some() || (self.current.is_none() && next.request.is_some());
            next.key.tpm_blob().is_none() && !may_be_held
        });
    }

    pub fn note_token(&mut self, digest: &str) {
        if !self.has_seen(digest) {
            self.seen_tokens.push(digest.into());
        }
    }
}

impl State {
    pub fn new() -> Self {
        Self { format: FORMAT, ..Self::default() }
    }

    /// Never starts afresh on a damaged file: that would lose the identity, and provision the machine again.
    pub fn parse(json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        // The parser's own message can quote a key.
        let damaged =
            |error: serde_json::Error| anyhow!("it is damaged at line {}; {HOW_TO_MEND}", error.line());
        let Header { format } = serde_json::from_slice(json).map_err(damaged)?;
        ensure!(
            format == FORMAT,
            "it has the format {format}, and this agent knows {FORMAT}; upgrade the agent"
        );
        let state: Self = serde_json::from_slice(json).map_err(damaged)?;
        ensure!(
            state.current.iter().chain(&state.next).all(Credential::has_valid_names),
            "the name of its Host or of its request is damaged; {HOW_TO_MEND}"
        );
        Ok(state)
    }

    pub fn credentials(&self) -> Credentials {
        let Self { current, next, ejected, seen_tokens, .. } = self.clone();
        Credentials { current, next, ejected, seen_tokens }
    }

    pub fn set_credentials(&mut self, credentials: &Credentials) {
        Credentials {
            current: self.current,
            next: self.next,
            ejected: self.ejected,
            seen_tokens: self.seen_tokens,
        } = credentials.clone();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every later release must open this.
    const FORMAT_1: &str = r#"{
        "format": 1,
        "current": {
            "endpoint": {"server": "https://127.0.0.1:6443", "certificate-authority-data": "Y2E="},
            "host": {"namespace": "default", "name": "box"}, "key": "k1", "request": null, "certificate": "c1"
        },
        "next": {
            "endpoint": {"server": "https://127.0.0.1:6443", "tls-server-name": "kubernetes"},
            "host": {"namespace": "default", "name": "box"}, "key": "k2",
            "request": {"name": "hostgate-box-1", "token": "digest"}, "certificate": null
        },
        "ejected": "why", "seenTokens": ["digest"], "appliedPlan": "hash", "adopts": true
    }"#;

    #[test]
    fn format_1_opens_whole() {
        for saved in [FORMAT_1.to_owned(), format!("\u{feff}{}", FORMAT_1.replace('\n', "\r\n"))] {
            let reread = serde_json::to_value(State::parse(saved.as_bytes()).unwrap()).unwrap();
            assert_eq!(reread, serde_json::from_str::<serde_json::Value>(FORMAT_1).unwrap());
        }
    }

    #[test]
    fn a_damaged_or_newer_file_is_an_error_that_quotes_nothing() {
        let error = |json: &str| State::parse(json.as_bytes()).err().unwrap().to_string();
        assert!(error(r#"{"format": 2}"#).contains("upgrade the agent"));
        for json in [r#"{"format": 1, "current": "PRIVATE"}"#, &FORMAT_1.replace("\"box\"", "\"PRIVATE\"")] {
            assert!(error(json).contains("damaged") && !error(json).contains("PRIVATE"));
        }
    }
}
