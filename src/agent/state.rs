//! The state folder. `state.json` is the truth and is replaced in one step; `kubeconfig` is derived from it.

use std::{
    fs::{
        DirBuilder, File, {self},
    },
    io::ErrorKind,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    api::subject::ObjectKey,
    k8s::endpoint::{Endpoint, Login},
    private_file::write_private,
};

const FORMAT: u32 = 1;
const STATE: &str = "state.json";

/// No type here has `Debug`, so that a key cannot be logged.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    format: u32,
    /// The credential that last reported.
    pub current: Option<Credential>,
    /// The one that is being obtained. It becomes current by reporting.
    pub next: Option<Credential>,
    /// Why the Host last refused this machine. While it is set, only a token not seen before may be used.
    pub ejected: Option<String>,
    /// Digests of the tokens that this machine has had.
    #[serde(default)]
    pub seen_tokens: Vec<String>,
    pub applied_plan: Option<String>,
    /// `--adopt` was given, perhaps to a run that ended before there was a plan.
    #[serde(default)]
    pub adopts: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Credential {
    pub endpoint: Endpoint,
    pub host: ObjectKey,
    pub key: String,
    pub request: Option<Asked>,
    pub certificate: Option<String>,
}

/// A CSR that may have been sent, so that a restart follows it and does not send another.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Asked {
    pub name: String,
    /// The digest of the token that sent it; `None` for a renewal.
    pub token: Option<String>,
}

impl Credential {
    pub fn login(&self) -> Option<Login<'_>> {
        Some(Login::Certificate { certificate: self.certificate.as_deref()?, key: &self.key })
    }
}

impl State {
    pub fn note_token(&mut self, digest: &str) {
        if !self.seen_tokens.iter().any(|seen| seen == digest) {
            self.seen_tokens.push(digest.into());
        }
    }

    /// Makes the next try send a new request for the same key.
    pub fn forget_request(&mut self) {
        if let Some(next) = &mut self.next {
            (next.request, next.certificate) = (None, None);
        }
    }
}

pub struct Folder {
    path: PathBuf,
    state: Mutex<State>,
    _lock: File,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        let shown = path.display();
        let lock = DirBuilder::new().recursive(true).mode(0o700).create(path).and_then(|()| File::open(path));
        let lock = lock
            .with_context(|| format!("cannot use the state folder {shown}; choose one with --state-dir"))?;
        lock.try_lock().with_context(|| {
            format!("another agent is using {shown}; stop it, or choose another --state-dir")
        })?;
        let state = match fs::read(path.join(STATE)) {
            Ok(json) => parse(&json).with_context(|| format!("cannot read {shown}/{STATE}"))?,
            Err(error) if error.kind() == ErrorKind::NotFound => State { format: FORMAT, ..State::default() },
            Err(error) => return Err(error).with_context(|| format!("cannot read {shown}/{STATE}")),
        };
        let folder = Self { path: path.into(), state: Mutex::new(state), _lock: lock };
        folder.write_kubeconfig(&folder.state())?;
        Ok(folder)
    }

    pub fn state(&self) -> State {
        self.state.lock().clone()
    }

    /// The change takes effect only if it reaches the disk.
    pub fn update(&self, change: impl FnOnce(&mut State)) -> Result<()> {
        let mut state = self.state.lock();
        let mut changed = state.clone();
        change(&mut changed);
        if changed != *state {
            write_private(&self.path.join(STATE), &serde_json::to_vec_pretty(&changed)?)?;
            *state = changed;
            self.write_kubeconfig(&state)?;
        }
        Ok(())
    }

    fn write_kubeconfig(&self, state: &State) -> Result<()> {
        let Some((current, login)) =
            state.current.as_ref().and_then(|current| Some((current, current.login()?)))
        else {
            return Ok(());
        };
        let (path, wanted) =
            (self.path.join("kubeconfig"), current.endpoint.kubeconfig(&current.host.namespace, &login)?);
        if fs::read_to_string(&path).is_ok_and(|stored| stored == wanted) {
            return Ok(());
        }
        write_private(&path, wanted.as_bytes())
    }
}

/// Never starts afresh on a damaged file: that would lose the identity, and provision the machine again.
fn parse(json: &[u8]) -> Result<State> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    // The parser's own message can quote a key.
    let damaged = |error: serde_json::Error| {
        anyhow!(
            "it is damaged at line {}; restore it, or remove it and run `hostgate host reset`",
            error.line()
        )
    };
    let Header { format } = serde_json::from_slice(json).map_err(damaged)?;
    ensure!(format == FORMAT, "it has the format {format}, and this agent knows {FORMAT}; upgrade the agent");
    serde_json::from_slice(json).map_err(damaged)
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
        let reread = serde_json::to_value(parse(FORMAT_1.as_bytes()).unwrap()).unwrap();
        assert_eq!(reread, serde_json::from_str::<serde_json::Value>(FORMAT_1).unwrap());
    }

    #[test]
    fn a_damaged_or_newer_file_is_an_error_that_quotes_nothing() {
        let error = |json: &str| parse(json.as_bytes()).err().unwrap().to_string();
        assert!(error(r#"{"format": 2}"#).contains("upgrade the agent"));
        let damaged = error(r#"{"format": 1, "current": "PRIVATE"}"#);
        assert!(damaged.contains("damaged") && !damaged.contains("PRIVATE"));
    }

    #[test]
    fn two_agents_cannot_share_a_folder() {
        let folder = tempfile::tempdir().unwrap();
        let _first = Folder::open(folder.path()).unwrap();
        assert!(Folder::open(folder.path()).err().unwrap().to_string().contains("another agent"));
    }
}
