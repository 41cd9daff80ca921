//! The built-in provisioner: a program that gets the plan as JSON on its standard input.

use std::{io::Write, path::PathBuf, process::Stdio, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{ChildStderr, Command},
    time::timeout,
};

use super::Provisioner;
use crate::{BoxError, BoxFuture, api::Plan};

/// How much of the end of the program's standard error goes into a report.
const TAIL_BYTES: usize = 400;

pub struct Executable {
    pub path: PathBuf,
    pub time_limit: Duration,
}

/// Kills the program and its children, unless it has ended by itself.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        // An error means that they are gone already.
        let _ = self.0.map(|group| kill_process_group(group, Signal::KILL));
    }
}

impl Executable {
    async fn run(&self, plan: &Plan) -> Result<()> {
        let path = self.path.display();
        let mut command = Command::new(&self.path);
        command.process_group(0).stdin(Stdio::piped()).stdout(std::io::stderr()).stderr(Stdio::piped());
        let mut child = command.spawn().with_context(|| format!("cannot run {path}"))?;
        let mut group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
        let tail = Arc::new(Mutex::new(Vec::new()));
        let relay =
            tokio::spawn(relay(child.stderr.take().context("no pipe from the provisioner")?, tail.clone()));
        let input = format!("{}\n", serde_json::to_string(plan)?);
        let finish = async {
            if let Some(mut stdin) = child.stdin.take() {
                // It need not read its plan.
                let _ = stdin.write_all(input.as_bytes()).await;
            }
            child.wait().await
        };
        let limit = humantime::format_duration(self.time_limit);
        let status = timeout(self.time_limit, finish)
            .await
            .map_err(|_| anyhow!("{path} timed out after {limit}, and was killed"))??;
        group.0 = None;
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
