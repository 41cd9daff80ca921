//! Runs a job's command, so that no two run at once, even across a `kill -9` of the agent.
//!
//! The command's standard input is a file that stays locked for as long as the command or its children hold it.

use std::{
    env,
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    process::ExitStatus,
    time::Duration,
};

use anyhow::{Result, bail};
use rustix::process::{Pid, Signal, geteuid, getpgid, getpgrp, getppid, kill_process_group};
use tokio::{process::Command, time::sleep};

use crate::crypto::private_file::write_private;

const SYSTEMD_RUN: &str = "systemd-run";
const POLL_EVERY: Duration = Duration::from_millis(100);

pub struct Runner {
    input: PathBuf,
}

/// Whether the agent is a systemd service, whose restart would end every process in its unit.
pub fn jobs_get_own_units() -> bool {
    let is_a_service = env::var_os("INVOCATION_ID").is_some() && getppid().is_some_and(Pid::is_init);
    is_a_service && geteuid().is_root() && exists(SYSTEMD_RUN.as_ref())
}

/// A scope is a unit whose process is still our child, with our environment and files.
pub fn command(program: &Path) -> Command {
    // systemd-run would turn a missing program into an exit status.
    if !jobs_get_own_units() || !exists(program) {
        return Command::new(program);
    }
    let mut scope = Command::new(SYSTEMD_RUN);
    let unit = format!("--unit=hostgate-job-{:08x}", fastrand::u32(..));
    scope.args(["--scope", "--collect", "--quiet", &unit, "--"]).arg(program);
    scope
}

fn exists(program: &Path) -> bool {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(program).is_file())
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
    pub fn new(input: PathBuf) -> Self {
        Self { input }
    }

    pub fn input(&self) -> &Path {
        &self.input
    }

    /// The inner error is that of starting the program. Dropping this kills the command and its children.
    pub async fn run(&self, mut command: Command, input: &[u8]) -> Result<io::Result<ExitStatus>> {
        write_private(&self.input, input)?;
        let input = File::open(&self.input)?;
        input.try_lock()?;
        let child = command.process_group(0).stdin(input.try_clone()?).spawn();
        drop(command);
        let mut child = match child {
            Ok(child) => child,
            Err(error) => return Ok(Err(error)),
        };
        let mut group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
        let status = child.wait().await?;
        group.0 = None;
        // A daemon that it started may keep the file, and is no part of the job.
        input.unlock()?;
        Ok(Ok(status))
    }

    /// Whether a command still runs, which an earlier agent may have started.
    pub fn is_running(&self) -> bool {
        File::open(&self.input).is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
    }

    /// How long ago the last command started.
    pub fn age(&self) -> Duration {
        let started = fs::metadata(&self.input).and_then(|input| input.modified());
        started.ok().and_then(|time| time.elapsed().ok()).unwrap_or_default()
    }

    pub async fn await_survivors(&self) {
        while self.is_running() {
            sleep(POLL_EVERY).await;
        }
    }

    /// Kills what is left of a command that did not end by itself, and waits until it is gone.
    pub async fn end_survivors(&self) -> Result<()> {
        for _ in 0..50 {
            if !self.is_running() {
                return Ok(());
            }
            for group in groups_holding(&self.input.canonicalize()?) {
                let _ = kill_process_group(group, Signal::KILL);
            }
            sleep(POLL_EVERY).await;
        }
        bail!("an earlier command still holds {}; stop it, or restart the machine", self.input.display())
    }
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
