//! `machine.json`: what has been done to this machine. An older agent would drop it from `state.json`.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    api::machine::RunPhase,
    crypto::{private_file::write_private, random::random_text},
};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    format: u32,
    /// The random id of this state folder.
    pub disk: String,
    /// The bootstrap that has begun, until it is cleaned.
    pub run: Option<Begun>,
    pub last_run_failed: bool,
    /// The ids that have been cleaned or called off. None of them runs again.
    pub finished: Vec<String>,
    /// The last of those that was called off, since nothing of it had run here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dismissed: Option<String>,
    /// The hash of the plan that the provisioner was last given.
    pub attempted_plan: Option<String>,
    /// An agent of 0.1.0 recorded plans as applied for want of a provisioner. Nothing was done for them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_noted_plans: bool,
    /// A plan was cleaned away, so an `--adopt` that is still on the command line is no longer true.
    pub is_adoption_spent: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Begun {
    pub id: String,
    pub phase: RunPhase,
    pub message: Option<String>,
    /// The data was accepted, so the machine may have changed.
    pub has_changed: bool,
    /// The files and folders that were not there before, each after its parent.
    pub created: Vec<PathBuf>,
}

impl Begun {
    pub fn new(id: &str) -> Self {
        Self {
            id: id.into(),
            phase: RunPhase::Running,
            message: None,
            has_changed: false,
            created: Vec::new(),
        }
    }
}

impl Record {
    pub fn end_run(&mut self, outcome: Result<(), String>) {
        if let Some(run) = self.run.as_mut().filter(|run| run.phase == RunPhase::Running) {
            self.last_run_failed = outcome.is_err();
            run.phase = if outcome.is_ok() { RunPhase::Succeeded } else { RunPhase::Failed };
            run.message = outcome.err();
        }
    }
}

pub struct Store {
    path: PathBuf,
    /// With whether it is on disk.
    record: Mutex<(Record, bool)>,
}

impl Store {
    pub fn open(state_dir: &Path) -> Result<Self> {
        let path = state_dir.join("machine.json");
        let read = match fs::read(&path) {
            Ok(json) => parse(&json).map(|record| (record, true)),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Ok((Record { format: FORMAT, disk: random_text(26)?, ..Record::default() }, false))
            }
            Err(error) => Err(error.into()),
        };
        let (mut record, is_stored) = read.with_context(|| format!("cannot read {}", path.display()))?;
        record.end_run(Err("it was cut short: the agent stopped, or the machine restarted".into()));
        Ok(Self { path, record: Mutex::new((record, is_stored)) })
    }

    pub fn get(&self) -> Record {
        self.record.lock().0.clone()
    }

    /// The change takes effect only if it reaches the disk.
    pub fn update(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let mut record = self.record.lock();
        let mut changed = (record.0.clone(), true);
        change(&mut changed.0);
        if changed != *record {
            // After a failure each update writes, so that the reports show when the disk works again.
            record.1 = false;
            write_private(&self.path, &serde_json::to_vec_pretty(&changed.0)?)?;
            *record = changed;
        }
        Ok(())
    }

    pub fn update_run(&self, change: impl FnOnce(&mut Begun)) -> Result<()> {
        self.update(|record| record.run.as_mut().map_or((), change))
    }
}

/// Never starts afresh on a damaged file: a live Node would pass for a clean machine.
fn parse(json: &[u8]) -> Result<Record> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let damaged = |error: serde_json::Error| {
        anyhow!(
            "it is damaged at line {}; restore it, or clean the machine by hand and remove it",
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
        "format": 1, "disk": "d1", "lastRunFailed": true, "finished": ["m0"],
        "run": {"id": "m1", "phase": "Failed", "message": "why", "hasChanged": true, "created": ["/a", "/a/b"]},
        "attemptedPlan": "hash", "isAdoptionSpent": true
    }"#;

    #[test]
    fn format_1_opens_whole() {
        let reread = serde_json::to_value(parse(FORMAT_1.as_bytes()).unwrap()).unwrap();
        assert_eq!(reread, serde_json::from_str::<serde_json::Value>(FORMAT_1).unwrap());
    }

    #[test]
    fn a_damaged_or_newer_file_is_an_error_and_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("machine.json");
        for (json, words) in
            [("", "damaged"), (r#"{"format": 1}"#, "damaged"), (r#"{"format": 2}"#, "upgrade")]
        {
            fs::write(&path, json).unwrap();
            let error = format!("{:#}", Store::open(folder.path()).err().unwrap());
            assert!(error.contains("machine.json") && error.contains(words), "{error}");
            assert_eq!(fs::read_to_string(&path).unwrap(), json);
        }
    }
}
