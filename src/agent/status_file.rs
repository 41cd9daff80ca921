//! `status.json`: how the agent's last try to report went, for `hostgate agent status`.
//!
//! An older agent that tries this one as its update reads `isAccepted`, `isLinked` and `lastError`, so those must stay.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::state::folder::Folder;
use crate::{
    api::{Plan, host::Host, machine::Run, no_provisioner::NoProvisioner, subject::ObjectKey},
    crypto::private_file::{remove_file, sync_folder_of},
};

const FILE: &str = "status.json";

/// The times are by this machine's clock.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StatusFile {
    /// The last try of this run of the agent was accepted.
    pub is_accepted: bool,
    pub is_linked: bool,
    pub interval: Duration,
    pub host: Option<ObjectKey>,
    pub last_report: Option<Timestamp>,
    pub last_error: Option<LastError>,
    pub work: Work,
}

#[derive(Serialize, Deserialize)]
pub struct LastError {
    pub time: Timestamp,
    pub message: String,
}

/// What the host is to run, as of its last accepted report.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Work {
    pub cluster: Option<String>,
    pub plan: Option<Plan>,
    pub plan_applied: bool,
    pub no_provisioner: bool,
    pub plan_error: Option<String>,
    pub machine: Option<String>,
    pub run: Option<Run>,
}

/// A file that is missing or damaged says nothing.
pub fn read(folder: &Path) -> StatusFile {
    fs::read(folder.join(FILE)).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
}

/// For good, also through a power cut.
pub fn remove(folder: &Path) -> anyhow::Result<()> {
    remove_file(&folder.join(FILE))?;
    Ok(sync_folder_of(&folder.join(FILE))?)
}

/// Keeps the file of a folder whose lock is held.
pub struct Recorder<'a> {
    path: &'a Path,
    folder: &'a Folder,
    status: StatusFile,
}

impl<'a> Recorder<'a> {
    pub fn start(path: &'a Path, folder: &'a Folder, interval: Duration) -> Self {
        let recorder =
            Self { path, folder, status: StatusFile { is_accepted: false, interval, ..read(path) } };
        recorder.save();
        recorder
    }

    pub fn accepted(&mut self, host: &Host) {
        self.status.is_accepted = true;
        self.status.is_linked = host.is_linked();
        self.status.last_report = Some(Timestamp::now());
        self.status.host = Some(ObjectKey::of(host));
        self.status.work = Work {
            cluster: host.cluster_name().map(Into::into),
            plan: host.plan().cloned(),
            plan_applied: host.has_applied_its_plan(),
            no_provisioner: NoProvisioner::of(host).is_some(),
            plan_error: host.plan_error().map(Into::into),
            machine: host.spec.machine.as_ref().map(|claim| claim.name.clone()),
            run: host.run().cloned(),
        };
        self.save();
    }

    pub fn failed(&mut self, message: &str) {
        self.status.is_accepted = false;
        self.status.last_error = Some(LastError { time: Timestamp::now(), message: message.into() });
        self.save();
    }

    /// It is written for every report, so it is not synced.
    fn save(&self) {
        let write = || -> io::Result<()> {
            let draft = self.path.join(FILE).with_extension("new");
            let mut file =
                File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
            file.write_all(&serde_json::to_vec_pretty(&self.status)?)?;
            fs::rename(draft, self.path.join(FILE))
        };
        if let Err(error) = write() {
            tracing::debug!(%error, "cannot write {FILE}");
            // Nothing else may be written for months. The folder keeps the error, for the next report.
            let _ = self.folder.check_writable();
        }
    }
}
