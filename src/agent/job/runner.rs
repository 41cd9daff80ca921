//! Runs a job's command, so that no two run at once, even across a `kill -9` of the agent.
//!
//! The command's standard input is a file that stays locked for as long as the command or its children hold it.

use std::{
    env,
    ffi::OsString,
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::ExitStatus,
    sync::LazyLock,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, geteuid, getpgid, getpgrp, getppid, kill_process_group};
use tokio::{process::Command, time::sleep};

use crate::{agent::node::system::System, crypto::private_file::write_private};

const SYSTEMD_RUN: &str = "systemd-run";
/// In the state folder.
pub const PROGRAMS: &str = "bin";
const POLL_EVERY: Duration = Duration::from_millis(100);

/// A scope is a systemd unit whose process is still our child, with our environment and files.
const SCOPE: [&str; 3] = ["--scope", "--collect", "--quiet"];

/// Whether the agent is a systemd service, whose restart would end every process in its unit, and can make scopes.
static USES_SCOPES: LazyLock<bool> = LazyLock::new(|| {
    let is_a_service = env::var_os("INVOCATION_ID").is_some() && getppid().is_some_and(Pid::is_init);
    let try_one = || std::process::Command::new(SYSTEMD_RUN).args(SCOPE).arg("true").output();
    is_a_service && geteuid().is_root() && try_one().is_ok_and(|ran| ran.status.success())
});

pub struct Runner {
    input: PathBuf,
    /// When a command of an earlier agent was first seen to run. The box's clock can jump, so it is not asked.
    survivor_seen: Mutex<Option<Instant>>,
}

pub fn jobs_outlive_the_agent() -> bool {
    *USES_SCOPES
}

/// The same, but false if no job has started yet.
pub fn a_job_may_outlive_the_agent() -> bool {
    LazyLock::get(&USES_SCOPES) == Some(&true)
}

/// Where [`offer_own_program`] puts it.
pub fn own_program(state_dir: &Path) -> PathBuf {
    state_dir.join(PROGRAMS).join("hostgate")
}

/// Lets jobs call this program as `hostgate`, wherever it is and whatever it is called.
pub fn offer_own_program(state_dir: &Path, program: &Path) -> io::Result<()> {
    let link = own_program(state_dir);
    if link.read_link().is_ok_and(|target| target == program) {
        return Ok(());
    }
    fs::create_dir_all(state_dir.join(PROGRAMS))?;
    let _ = fs::remove_file(&link);
    symlink(program, link)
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
        Self { input, survivor_seen: Mutex::default() }
    }

    pub fn input(&self) -> &Path {
        &self.input
    }

    /// The agent's `PATH`, with `hostgate` and with what `node prepare` installs.
    pub fn search_path(&self) -> OsString {
        let own = std::path::absolute(self.input.with_file_name(PROGRAMS)).unwrap_or_default();
        let mut folders =
            Vec::from_iter(env::split_paths(&env::var_os("PATH").unwrap_or("/usr/sbin:/usr/bin".into())));
        let installed = PathBuf::from(System::default().program_folder());
        if !folders.contains(&installed) {
            folders.insert(0, installed);
        }
        // A state folder with a colon in its name cannot be on it.
        env::join_paths([&own].into_iter().chain(&folders))
            .or_else(|_| env::join_paths(&folders))
            .unwrap_or_default()
    }

    /// Under systemd, it runs in a unit of its own.
    pub fn command(&self, program: &Path) -> Command {
        let search_path = self.search_path();
        // systemd-run would turn a missing program into an exit status.
        let exists = env::split_paths(&search_path).any(|folder| folder.join(program).is_file());
        let mut command = Command::new(program);
        if *USES_SCOPES && exists {
            let unit = format!("--unit=hostgate-job-{:08x}", fastrand::u32(..));
            command = Command::new(SYSTEMD_RUN);
            command.args(SCOPE).arg(unit).arg("--").arg(program);
        }
        command.env("PATH", search_path);
        command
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

    /// Whether nothing runs any more. An earlier agent's command is killed once it has been seen for `time_limit`.
    pub async fn is_idle_within(&self, time_limit: Duration) -> Result<bool> {
        if self.is_running()
            && self.survivor_seen.lock().get_or_insert_with(Instant::now).elapsed() < time_limit
        {
            return Ok(false);
        }
        self.end_survivors().await?;
        *self.survivor_seen.lock() = None;
        Ok(true)
    }

    /// Waits until that is so, or until `is_done`.
    pub async fn await_survivors(&self, time_limit: Duration, is_done: impl Fn() -> bool) -> Result<()> {
        while !is_done() && !self.is_idle_within(time_limit).await? {
            sleep(POLL_EVERY).await;
        }
        Ok(())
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
