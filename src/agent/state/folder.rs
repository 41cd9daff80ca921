//! The state folder. `state.json` and the journal are each replaced in one step, and `kubeconfig` is derived.
//!
//! A disk that is full or read-only stops only what must be recorded first. Reports go on, and carry the error.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::ErrorKind,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;

use super::identity::State;
use crate::{
    agent::job::journal::{AppliedPlan, Format1Plans, Journal},
    crypto::{private_file::write_private, random::random_text},
    k8s::error::explain,
};

const STATE: &str = "state.json";
const JOURNAL: &str = "machine.json";
/// The standard input of the provisioner.
pub const PLAN_INPUT: &str = "plan.json";

pub struct Folder {
    path: PathBuf,
    contents: Mutex<Contents>,
    _lock: File,
}

struct Contents {
    state: Stored<State>,
    journal: Stored<Journal>,
    /// Why the last write failed, until one succeeds.
    error: Option<String>,
}

struct Stored<T> {
    file: &'static str,
    value: T,
    /// What a restart would find. It lags behind `value` while the disk fails.
    saved: Option<T>,
}

impl<T: Clone + PartialEq + Serialize> Stored<T> {
    fn is_saved(&self) -> bool {
        self.saved.as_ref() == Some(&self.value)
    }

    fn write(&mut self, folder: &Path) -> Result<()> {
        write_private(&folder.join(self.file), &serde_json::to_vec_pretty(&self.value)?)?;
        self.saved = Some(self.value.clone());
        Ok(())
    }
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
        let (journal, is_stored) = read_journal(path, &state)?;
        let mut contents = Contents {
            state: Stored { file: STATE, saved: Some(state.clone()), value: state },
            journal: Stored { file: JOURNAL, saved: is_stored.then(|| journal.clone()), value: journal },
            error: None,
        };
        contents.flush(path);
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

    /// The stored journal. It changes nothing.
    pub fn peek_journal(path: &Path) -> Result<Journal> {
        Ok(read_journal(path, &read_state(path)?)?.0)
    }

    #[cfg(test)]
    pub fn unlock(&self) {
        self._lock.unlock().unwrap();
    }

    pub fn state(&self) -> State {
        self.contents.lock().state.value.clone()
    }

    pub fn journal(&self) -> Journal {
        self.contents.lock().journal.value.clone()
    }

    /// The journal without the changes that have yet to reach the disk.
    pub fn saved_journal(&self) -> Option<Journal> {
        self.contents.lock().journal.saved.clone()
    }

    /// For what must be on disk before the agent acts on it. The change takes effect only if it gets there.
    pub fn update(&self, change: impl FnOnce(&mut State)) -> Result<()> {
        self.commit(|contents| &mut contents.state, change)
    }

    /// The same, for the journal.
    pub fn record(&self, change: impl FnOnce(&mut Journal)) -> Result<()> {
        self.commit(|contents| &mut contents.journal, change)
    }

    /// For what has happened already. The change takes effect at once, and reaches the disk when it can.
    pub fn update_eventually(&self, change: impl FnOnce(&mut State)) {
        self.change(|contents| &mut contents.state, change);
    }

    /// The same, for the journal.
    pub fn record_eventually(&self, change: impl FnOnce(&mut Journal)) {
        self.change(|contents| &mut contents.journal, change);
    }

    /// Why the last write failed, if it did.
    pub fn error(&self) -> Option<String> {
        self.contents.lock().error.clone()
    }

    pub fn check_writable(&self) -> Result<(), String> {
        self.record(|_| {}).map_err(|error| error.to_string())
    }

    /// Writes again if the last write failed. Returns the error that remains.
    pub fn catch_up(&self) -> Result<(), String> {
        if self.error().is_some() {
            self.check_writable()?;
        }
        self.error().map_or(Ok(()), Err)
    }

    fn commit<T>(&self, file: fn(&mut Contents) -> &mut Stored<T>, change: impl FnOnce(&mut T)) -> Result<()>
    where
        T: Clone + PartialEq + Serialize,
    {
        let mut contents = self.contents.lock();
        let stored = file(&mut contents);
        let before = stored.value.clone();
        change(&mut stored.value);
        if let Err(error) = stored.write(&self.path) {
            stored.value = before;
            contents.note_outcome(Some(describe(&error)));
            bail!(describe(&error));
        }
        contents.flush(&self.path);
        Ok(())
    }

    fn change<T: Clone + PartialEq>(
        &self,
        file: fn(&mut Contents) -> &mut Stored<T>,
        change: impl FnOnce(&mut T),
    ) {
        let mut contents = self.contents.lock();
        let value = &mut file(&mut contents).value;
        let before = value.clone();
        change(value);
        if *value != before {
            contents.flush(&self.path);
        }
    }
}

impl Contents {
    /// Writes all that lags behind.
    fn flush(&mut self, folder: &Path) {
        let mut write = || {
            if !self.journal.is_saved() {
                self.journal.write(folder)?;
            }
            // Once the journal has moved on, this would be wrong for a box whose journal is removed.
            let migrated = &mut self.state.value.applied_before_the_journal;
            if migrated.hash != self.journal.value.applied.hash {
                *migrated = AppliedPlan::default();
            }
            if !self.state.is_saved() {
                self.state.write(folder)?;
            }
            write_kubeconfig(folder, &self.state.value)
        };
        let error = write().err().map(|error| describe(&error));
        self.note_outcome(error);
    }

    /// Logs an error once, however often it recurs.
    fn note_outcome(&mut self, error: Option<String>) {
        match (&self.error, &error) {
            (None, Some(error)) => tracing::warn!("{error}"),
            (Some(_), None) => tracing::info!("the state folder can be written again"),
            _ => {}
        }
        self.error = error;
    }
}

/// With whether its file says all of that.
fn read_journal(folder: &Path, state: &State) -> Result<(Journal, bool)> {
    let plans = Format1Plans {
        applied: state.applied_before_the_journal.clone(),
        last_input: last_plan_input(folder),
    };
    let journal = match fs::read(folder.join(JOURNAL)) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Ok((Journal::new(random_text(26)?, plans), false))
        }
        json => json.map_err(anyhow::Error::from).and_then(|json| {
            let journal = Journal::parse(&json, plans)?;
            let without_the_others = Journal::parse(&json, Format1Plans::default())?;
            Ok((journal.clone(), journal == without_the_others))
        }),
    };
    journal.with_context(|| format!("cannot read {}/{JOURNAL}", folder.display()))
}

/// A folder from before `machine.json` has no other trace of a provisioner that failed.
fn last_plan_input(folder: &Path) -> Option<String> {
    let input = match fs::read(folder.join(PLAN_INPUT)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return None,
        json => serde_json::from_slice::<Value>(&json.unwrap_or_default()).unwrap_or_default(),
    };
    Some(input["hash"].as_str().unwrap_or_default().into())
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
    let (Some(current), path) = (&state.credentials().current, folder.join("kubeconfig")) else {
        return Ok(());
    };
    let Some(login) = current.login() else {
        // It holds the key that the host had before it moved to a TPM.
        let is_left_over = path.exists() && current.key.tpm_blob().is_some();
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
        fs::remove_dir_all(&path).unwrap();
        let error = folder.record(|journal| journal.applied.adopts = true).unwrap_err().to_string();
        assert!(error.contains("machine.json: No such file"), "{error}");
        folder.record_eventually(|journal| journal.applied.hash = Some("hash".into()));
        assert_eq!(folder.catch_up(), Err(error));
        assert!(
            folder.journal().applied.hash.is_some() && folder.saved_journal().unwrap().applied.hash.is_none()
        );

        fs::create_dir(&path).unwrap();
        assert_eq!(folder.catch_up(), Ok(()));
        drop(folder);
        let reread = Folder::open(&path).unwrap().journal().applied;
        assert_eq!((reread.hash.as_deref(), reread.adopts), (Some("hash"), false));
    }

    #[test]
    fn an_applied_plan_of_the_last_release_survives_its_state_and_does_not_outlive_its_cleaning() {
        let journal =
            r#"{"format": 1, "disk": "d", "lastRunFailed": false, "finished": [], "isAdoptionSpent": false}"#;
        for (is_cleaned, removed, expected) in [(false, STATE, Some("h1")), (true, JOURNAL, None)] {
            let folder = tempfile::tempdir().unwrap();
            fs::write(folder.path().join(STATE), r#"{"format": 1, "appliedPlan": "h1"}"#).unwrap();
            fs::write(folder.path().join(JOURNAL), journal).unwrap();
            Folder::open(folder.path())
                .unwrap()
                .record_eventually(|journal| _ = journal.applied.hash.take_if(|_| is_cleaned));
            fs::remove_file(folder.path().join(removed)).unwrap();
            assert_eq!(Folder::open(folder.path()).unwrap().journal().applied.hash.as_deref(), expected);
        }
    }

    #[test]
    fn a_damaged_or_newer_journal_is_an_error_and_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("machine.json");
        for (json, words) in
            [("", "damaged"), (r#"{"format": 1}"#, "damaged"), (r#"{"format": 3}"#, "upgrade")]
        {
            fs::write(&path, json).unwrap();
            let error = format!("{:#}", Folder::open(folder.path()).err().unwrap());
            assert!(error.contains("machine.json") && error.contains(words), "{error}");
            assert_eq!(fs::read_to_string(&path).unwrap(), json);
        }
    }
}
