//! The built-in provisioner: a program that gets the plan as JSON on its standard input.

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use parking_lot::Mutex;
use rustix::fs::{CWD, Mode, mkfifoat};
use serde::Serialize;
use tokio::{io::AsyncReadExt, net::unix::pipe, time::timeout};

use super::provisioning::Provisioner;
use crate::{
    BoxError, BoxFuture,
    agent::{job::runner::Runner, state::folder::PLAN_INPUT},
    api::{Plan, PlanDetails},
    crypto::private_file::{remove_file, write_private},
};

/// How much of the end of the program's standard error goes into a report.
const TAIL_BYTES: usize = 400;

/// The provisioner of `hostgate agent`: a program, run without a shell, with the plan as JSON on its stdin.
#[must_use]
pub struct Executable {
    path: PathBuf,
    runner: Runner,
    /// Its standard error. A named pipe, so that the next agent can read on from a run that outlives this one.
    errors: PathBuf,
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

impl Executable {
    /// The program at `path`, for the agent with this state folder. It may run for 30 minutes.
    pub fn new(path: impl Into<PathBuf>, state_dir: impl AsRef<Path>) -> Self {
        Self {
            path: path.into(),
            runner: Runner::new(state_dir.as_ref().join(PLAN_INPUT)),
            errors: state_dir.as_ref().join("provisioner.pipe"),
            time_limit: Duration::from_mins(30),
        }
    }

    /// How long it may run before it is killed, with its children.
    pub fn time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    async fn run(&self, plan: &Plan) -> Result<()> {
        if !self.runner.is_idle_within(self.time_limit).await? {
            if let Ok(errors) = pipe::OpenOptions::new().open_receiver(&self.errors) {
                tokio::spawn(relay(errors, Arc::default()));
            }
            bail!(
                "an earlier run still holds {}; let it end, stop it, or remove that file",
                self.runner.input().display()
            );
        }
        let secret = plan.details().and_then(PlanDetails::secret);
        let outcome = self.run_on(&input(plan, secret)?).await;
        // Failing at these is no reason to provision again.
        let _ = remove_file(&self.errors);
        if secret.is_some() {
            let _ = write_private(self.runner.input(), &input(plan, None)?);
        }
        outcome
    }

    async fn run_on(&self, input: &[u8]) -> Result<()> {
        let (path, tail) = (self.path.display(), Arc::<Mutex<Vec<u8>>>::default());
        let (writer, reader) =
            self.make_pipe().with_context(|| format!("cannot make {}", self.errors.display()))?;
        let relay = tokio::spawn(relay(reader, tail.clone()));
        let mut command = self.runner.command(&self.path);
        command.stdout(std::io::stderr()).stderr(writer);
        let status = timeout(self.time_limit, self.runner.run(command, input)).await;
        let limit = humantime::format_duration(self.time_limit);
        let status = status.map_err(|_| anyhow!("{path} timed out after {limit}, and was killed"))??;
        let status = status.with_context(|| format!("cannot run {path}"))?;
        if status.success() {
            return Ok(());
        }
        // A daemon that it started may hold the pipe open for ever.
        let _ = timeout(Duration::from_millis(500), relay).await;
        let said = String::from_utf8_lossy(&tail.lock()).split_whitespace().collect::<Vec<_>>().join(" ");
        bail!("{path} failed ({status}){}{said}", if said.is_empty() { "" } else { ": " })
    }

    fn make_pipe(&self) -> Result<(File, pipe::Receiver)> {
        remove_file(&self.errors)?;
        mkfifoat(CWD, &self.errors, Mode::RUSR | Mode::WUSR)?;
        // A writer that could also read gets no SIGPIPE while the agent is away.
        let writer = File::options().read(true).write(true).open(&self.errors)?;
        Ok((writer, pipe::OpenOptions::new().open_receiver(&self.errors)?))
    }
}

fn input(plan: &Plan, secret: Option<&str>) -> Result<Vec<u8>> {
    Ok((serde_json::to_string(&Input { plan, details: plan.details(), secret })? + "\n").into())
}

async fn relay(mut pipe: pipe::Receiver, tail: Arc<Mutex<Vec<u8>>>) {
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
