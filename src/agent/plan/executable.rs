//! The built-in provisioner: a program that gets the plan as JSON on its standard input.

use std::{
    fs::{File, TryLockError},
    io::Write,
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::Serialize;
use tokio::{
    io::AsyncReadExt,
    process::{ChildStderr, Command},
    time::timeout,
};

use super::Provisioner;
use crate::{
    BoxError, BoxFuture,
    api::{Plan, PlanDetails},
    crypto::private_file::write_private,
};

/// How much of the end of the program's standard error goes into a report.
const TAIL_BYTES: usize = 400;

/// The provisioner of `hostgate agent`: a program, run without a shell, with the plan as JSON on its stdin.
#[must_use]
pub struct Executable {
    path: PathBuf,
    plan_file: PathBuf,
    time_limit: Duration,
}

/// The JSON on the program's standard input.
#[derive(Serialize)]
struct Input<'a> {
    #[serde(flatten)]
    plan: &'a Plan,
    #[serde(flatten)]
    details: Option<&'a PlanDetails>,
    #[serde(skip_serializing_if = "Option::is_none")]
    secret: Option<&'a str>,
}

struct Run {
    /// The program and its children, until it has ended by itself.
    group: Option<Pid>,
    input: File,
}

impl Drop for Run {
    fn drop(&mut self) {
        // An error means that they are gone already.
        let _ = self.group.map(|group| kill_process_group(group, Signal::KILL));
        // A daemon that it started may have inherited the file.
        let _ = self.input.unlock();
    }
}

impl Executable {
    /// The program at `path`, for the agent with this state folder. It may run for 30 minutes.
    pub fn new(path: impl Into<PathBuf>, state_dir: impl AsRef<Path>) -> Self {
        Self {
            path: path.into(),
            plan_file: state_dir.as_ref().join("plan.json"),
            time_limit: Duration::from_mins(30),
        }
    }

    /// How long it may run before it is killed, with its children.
    pub fn time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    /// The program holds this file's lock, which shows a run that has outlived a killed agent.
    fn locked_input(&self, plan: &Plan) -> Result<File> {
        if File::open(&self.plan_file)
            .is_ok_and(|earlier| matches!(earlier.try_lock(), Err(TryLockError::WouldBlock)))
        {
            bail!(
                "an earlier run still holds {}; let it end, stop it, or remove that file",
                self.plan_file.display()
            );
        }
        self.write_input(plan, plan.details().and_then(PlanDetails::secret))?;
        let input = File::open(&self.plan_file)?;
        input.try_lock()?;
        Ok(input)
    }

    fn write_input(&self, plan: &Plan, secret: Option<&str>) -> Result<()> {
        let line = serde_json::to_string(&Input { plan, details: plan.details(), secret })? + "\n";
        write_private(&self.plan_file, line.as_bytes())
    }

    async fn run(&self, plan: &Plan) -> Result<()> {
        let outcome = self.run_on(self.locked_input(plan)?).await;
        // The secret stays on the disk no longer than it must. Failing at that is no reason to provision again.
        if plan.details().is_some_and(|details| details.secret().is_some()) {
            let _ = self.write_input(plan, None);
        }
        outcome
    }

    async fn run_on(&self, input: File) -> Result<()> {
        let path = self.path.display();
        let mut command = Command::new(&self.path);
        command.process_group(0).stdin(input.try_clone()?).stdout(std::io::stderr()).stderr(Stdio::piped());
        let mut child = command.spawn().with_context(|| format!("cannot run {path}"))?;
        let mut run = Run { group: child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)), input };
        let tail = Arc::new(Mutex::new(Vec::new()));
        let relay =
            tokio::spawn(relay(child.stderr.take().context("no pipe from the provisioner")?, tail.clone()));
        let status = timeout(self.time_limit, child.wait()).await;
        let limit = humantime::format_duration(self.time_limit);
        let status = status.map_err(|_| anyhow!("{path} timed out after {limit}, and was killed"))??;
        run.group = None;
        if status.success() {
            return Ok(());
        }
        // A daemon that it started may hold the pipe open for ever.
        let _ = timeout(Duration::from_millis(500), relay).await;
        let said = String::from_utf8_lossy(&tail.lock()).split_whitespace().collect::<Vec<_>>().join(" ");
        bail!("{path} failed ({status}){}{said}", if said.is_empty() { "" } else { ": " })
    }
}

async fn relay(mut pipe: ChildStderr, tail: Arc<Mutex<Vec<u8>>>) {
    let mut buffer = [0; 4096];
    while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
        let _ = std::io::stderr().write_all(&buffer[..length]);
        let mut tail = tail.lock();
        tail.extend_from_slice(&buffer[..length]);
        let excess = tail.len().saturating_sub(TAIL_BYTES);
        tail.drain(..excess);
    }
}

impl Provisioner for Executable {
    fn apply<'a>(&'a self, plan: &'a Plan) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async move { Ok(self.run(plan).await?) })
    }
}
