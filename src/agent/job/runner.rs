//! Runs the commands of a bootstrap or a cleaning, one at a time, even across a `kill -9` of the agent.
//!
//! A command's standard input is an empty file, locked for as long as the command or its children hold it.

use std::{
    fs::{self, File, OpenOptions, TryLockError},
    io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    process::ExitStatus,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, getpgid, getpgrp, kill_process_group};
use tokio::{process::Command, time::sleep};

use crate::crypto::private_file::remove_file;

pub struct Runner {
    input: PathBuf,
    working_dir: PathBuf,
}

/// A command and its children, which are killed unless the command has ended by itself.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        // An error means that they are gone already.
        let _ = self.0.map(|group| kill_process_group(group, Signal::KILL));
    }
}

impl Runner {
    /// `state_dir` has no symbolic links, so that it reads as in `/proc`.
    pub fn new(state_dir: &Path, working_dir: &Path) -> Self {
        Self { input: state_dir.join("running"), working_dir: working_dir.into() }
    }

    /// Appends all output to the private file `output`. The inner error is that of starting the program.
    pub async fn run(&self, mut command: Command, output: &Path) -> Result<io::Result<ExitStatus>> {
        self.end_survivors().await?;
        let private = |path: &Path| {
            let file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path);
            file.with_context(|| format!("cannot write {}", path.display()))
        };
        let (input, output) = (private(&self.input)?, private(output)?);
        input.try_lock()?;
        command.current_dir(&self.working_dir).process_group(0);
        let child = command.stdin(input).stdout(output.try_clone()?).stderr(output).spawn();
        drop(command);
        let status = match child {
            Ok(mut child) => {
                let mut group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
                let status = child.wait().await?;
                group.0 = None;
                Ok(status)
            }
            Err(error) => Err(error),
        };
        // A daemon that it started may keep the file, and is no survivor.
        remove_file(&self.input)?;
        Ok(status)
    }

    /// Kills what is left of a command that did not end by itself, and waits until it is gone.
    pub async fn end_survivors(&self) -> Result<()> {
        for _ in 0..50 {
            if !is_locked(&self.input) {
                return remove_file(&self.input);
            }
            for group in groups_holding(&self.input) {
                let _ = kill_process_group(group, Signal::KILL);
            }
            sleep(Duration::from_millis(100)).await;
        }
        bail!("an earlier command still holds {}; stop it, or restart the machine", self.input.display())
    }
}

pub fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
}

/// A stored process id could be another process's by now. An open file cannot.
fn groups_holding(path: &Path) -> Vec<Pid> {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let holds = |process: &fs::DirEntry| {
        entries(&process.path().join("fd")).any(|fd| fs::read_link(fd.path()).is_ok_and(|open| open == path))
    };
    entries(Path::new("/proc"))
        .filter(holds)
        .filter_map(|process| Pid::from_raw(process.file_name().to_str()?.parse().ok()?))
        .filter_map(|process| getpgid(Some(process)).ok())
        .filter(|group| *group != getpgrp() && !group.is_init())
        .collect()
}
