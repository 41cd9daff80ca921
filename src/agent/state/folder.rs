//! The state folder. `state.json` is the truth and is replaced in one step; `kubeconfig` is derived from it.
//!
//! A disk that is full or read-only stops only what must be recorded first. Reports go on, and carry the error.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::ErrorKind,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::State;
use crate::{crypto::private_file::write_private, k8s::error::explain};

const STATE: &str = "state.json";

pub struct Folder {
    path: PathBuf,
    contents: Mutex<Contents>,
    _lock: File,
}

struct Contents {
    state: State,
    /// What a restart would find. It lags behind `state` while the disk fails.
    saved: State,
    /// Why the last write failed, until one succeeds.
    error: Option<String>,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        let shown = path.display();
        let lock = DirBuilder::new().recursive(true).mode(0o700).create(path).and_then(|()| File::open(path));
        let lock = lock
            .with_context(|| format!("cannot use the state folder {shown}; choose one with --state-dir"))?;
        // `peek` holds the lock for a moment.
        let attempt = |_| lock.try_lock().inspect_err(|_| std::thread::sleep(Duration::from_millis(20))).ok();
        (0..10).find_map(attempt).with_context(|| {
            format!("another agent is using {shown}; stop it, or choose another --state-dir")
        })?;
        let state = read_state(path)?;
        let mut contents = Contents { saved: state.clone(), state, error: None };
        contents.note_outcome(&write_kubeconfig(path, &contents.state));
        Ok(Self { path: path.into(), contents: Mutex::new(contents), _lock: lock })
    }

    /// The stored state, and whether an agent is using the folder. It changes nothing.
    pub fn peek(path: &Path) -> Result<(State, bool)> {
        let lock = File::open(path).with_context(|| {
            format!(
                "cannot open the state folder {}; run this as root, with the agent's --state-dir",
                path.display()
            )
        });
        let is_in_use = matches!(lock?.try_lock_shared(), Err(TryLockError::WouldBlock));
        Ok((read_state(path)?, is_in_use))
    }

    pub fn state(&self) -> State {
        self.contents.lock().state.clone()
    }

    /// The state without the changes that have yet to reach the disk.
    pub fn saved_state(&self) -> State {
        self.contents.lock().saved.clone()
    }

    /// For what must be on disk before the agent acts on it. The change takes effect only if it gets there.
    pub fn update(&self, change: impl FnOnce(&mut State)) -> Result<()> {
        let mut contents = self.contents.lock();
        let mut changed = contents.state.clone();
        change(&mut changed);
        contents.save(&self.path, changed).map_err(anyhow::Error::msg)
    }

    /// For what has happened already. The change takes effect at once, and reaches the disk when it can.
    pub fn update_eventually(&self, change: impl FnOnce(&mut State)) {
        let mut contents = self.contents.lock();
        let before = contents.state.clone();
        change(&mut contents.state);
        if contents.state != before {
            let changed = contents.state.clone();
            // `catch_up` returns the error, and tries again.
            let _ = contents.save(&self.path, changed);
        }
    }

    /// Why the last write failed, if it did.
    pub fn error(&self) -> Option<String> {
        self.contents.lock().error.clone()
    }

    pub fn check_writable(&self) -> Result<(), String> {
        self.update(|_| {}).map_err(|error| error.to_string())
    }

    /// Writes again if the last write failed. Returns the error that remains.
    pub fn catch_up(&self) -> Result<(), String> {
        let mut contents = self.contents.lock();
        if contents.error.is_some() {
            let state = contents.state.clone();
            contents.save(&self.path, state)?;
        }
        contents.error.clone().map_or(Ok(()), Err)
    }
}

impl Contents {
    fn save(&mut self, folder: &Path, state: State) -> Result<(), String> {
        let write = || write_private(&folder.join(STATE), &serde_json::to_vec_pretty(&state)?);
        let written = write();
        if let Err(error) = &written {
            self.note_outcome(&written);
            return Err(describe(error));
        }
        self.note_outcome(&write_kubeconfig(folder, &state));
        (self.saved, self.state) = (state.clone(), state);
        Ok(())
    }

    /// Logs an error once, however often it recurs.
    fn note_outcome(&mut self, outcome: &Result<()>) {
        let error = outcome.as_ref().err().map(describe);
        match &error {
            _ if error == self.error => {}
            Some(error) => tracing::warn!("{error}"),
            None => tracing::info!("the state folder can be written again"),
        }
        self.error = error;
    }
}

fn read_state(folder: &Path) -> Result<State> {
    let state = match fs::read(folder.join(STATE)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(State::new()),
        json => json.map_err(Into::into).and_then(|json| State::parse(&json)),
    };
    state.with_context(|| format!("cannot read {}/{STATE}", folder.display()))
}

fn describe(error: &anyhow::Error) -> String {
    format!("{}; plans and renewals wait until the state folder can be written", explain(error))
}

fn write_kubeconfig(folder: &Path, state: &State) -> Result<()> {
    let (Some(current), path) = (&state.current, folder.join("kubeconfig")) else { return Ok(()) };
    let Some(login) = current.login() else {
        // It holds the key that the host had before it moved to a TPM.
        let is_left_over = path.exists() && current.key.wrapped().is_some();
        return if is_left_over {
            fs::remove_file(&path).context("cannot remove the old kubeconfig")
        } else {
            Ok(())
        };
    };
    let wanted = current.endpoint.kubeconfig(&current.host.namespace, &login)?;
    if fs::read_to_string(&path).is_ok_and(|stored| stored == wanted) {
        return Ok(());
    }
    write_private(&path, wanted.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_agents_cannot_share_a_folder() {
        let folder = tempfile::tempdir().unwrap();
        let _first = Folder::open(folder.path()).unwrap();
        assert!(Folder::open(folder.path()).err().unwrap().to_string().contains("another agent"));
    }

    #[test]
    fn while_the_disk_fails_only_what_has_happened_takes_effect_and_it_is_written_later() {
        let parent = tempfile::tempdir().unwrap();
        let path = parent.path().join("state");
        let folder = Folder::open(&path).unwrap();
        fs::remove_dir(&path).unwrap();
        let error = folder.update(|state| state.adopts = true).unwrap_err().to_string();
        assert!(error.contains("state.json: No such file"), "{error}");
        folder.update_eventually(|state| state.applied_plan = Some("hash".into()));
        assert_eq!(folder.catch_up(), Err(error));
        assert!(folder.state().applied_plan.is_some() && folder.saved_state().applied_plan.is_none());

        fs::create_dir(&path).unwrap();
        assert_eq!(folder.catch_up(), Ok(()));
        let reread = State::parse(&fs::read(path.join(STATE)).unwrap()).unwrap();
        assert_eq!((reread.applied_plan.as_deref(), reread.adopts), (Some("hash"), false));
    }
}
