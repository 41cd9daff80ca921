//! Changes the machine. This is what a bootstrap, an upgrade and a cleaning share: running a command, within its limits.

mod bootstrap;
mod cleaning;
mod upkeep;

use std::{
    collections::BTreeSet,
    convert::Infallible,
    fs::File,
    io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    process::ExitStatus,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use tokio::{
    process::Command,
    time::{sleep, timeout},
};

use super::output::{self, summary};
use crate::{
    agent::{
        job::runner::{self, Runner},
        node::{
            changes::Changes,
            distributions::{self, Trace},
            system::System,
        },
        state::folder::PLAN_INPUT,
    },
    crypto::private_file::remove_file,
};

pub const SUCCESS_FILE: &str = "run/cluster-api/bootstrap-success.complete";

/// How often the agent looks at a job that runs.
pub const LOOK_EVERY: Duration = Duration::from_millis(100);

// In the state folder.
const BOOTSTRAP_INPUT: &str = "running";
const CLEANUP_INPUT: &str = "cleaning";
const SCRIPT: &str = "bootstrap.sh";
const BOOTSTRAP_OUTPUT: &str = "bootstrap.log";
const CLEANUP_OUTPUT: &str = "cleanup.log";
const UPKEEP_INPUT: &str = "upkeeping";
const UPKEEP_OUTPUT: &str = "upkeep.log";
pub const UPKEEP_FOLDER: &str = "upkeep";
/// First on a job's `PATH`.
const KUBEADM_WRAPPER: &str = "bin/kubeadm";
pub const CHANGES: &str = "changes";

pub struct Worker {
    pub system: System,
    state_dir: PathBuf,
    kubeadm: PathBuf,
    cleanup: Option<PathBuf>,
    /// Held by the thread that changes the box, which goes on when its job is dropped.
    turn: Arc<Mutex<()>>,
    time_limit: Duration,
    bootstraps: Runner,
    cleanings: Runner,
    upkeep: Runner,
    /// Only to see whether a provisioner still runs.
    plans: Runner,
}

impl Worker {
    pub fn new(
        system: System,
        state_dir: PathBuf,
        kubeadm: PathBuf,
        cleanup: Option<PathBuf>,
        time_limit: Duration,
    ) -> Self {
        let [bootstraps, cleanings, upkeep, plans] =
            [BOOTSTRAP_INPUT, CLEANUP_INPUT, UPKEEP_INPUT, PLAN_INPUT]
                .map(|input| Runner::new(state_dir.join(input)));
        Self {
            system,
            state_dir,
            kubeadm,
            cleanup,
            turn: Arc::default(),
            time_limit,
            bootstraps,
            cleanings,
            upkeep,
            plans,
        }
    }

    /// Runs work that blocks on a thread of its own, so that reports go on.
    pub async fn change<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Changes) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (system, folder, turn) = (self.system.clone(), self.state_dir.join(CHANGES), self.turn.clone());
        let on_its_turn = move || {
            let _turn = turn.lock();
            work(&Changes::new(system, Some(folder)))
        };
        tokio::task::spawn_blocking(on_its_turn).await?
    }

    /// Keeps the output of the jobs from filling the state disk. It must run beside them.
    pub async fn limit_output(&self) -> Infallible {
        loop {
            self.trim_output();
            sleep(LOOK_EVERY).await;
        }
    }

    pub fn trim_output(&self) {
        for name in [BOOTSTRAP_OUTPUT, CLEANUP_OUTPUT, UPKEEP_OUTPUT] {
            // It may not be there, and a failing disk shows at the next write of the journal.
            let _ = output::trim(&self.state_dir.join(name));
        }
    }

    /// Appends all output to the private file `output`. The inner error is that of starting the program.
    async fn run(
        &self,
        runner: &Runner,
        mut command: Command,
        output: &Path,
    ) -> Result<io::Result<ExitStatus>> {
        runner.end_survivors().await?;
        let file = File::options().append(true).create(true).mode(0o600).open(output);
        let file = file.with_context(|| format!("cannot write {}", output.display()))?;
        command.current_dir(&self.system.root).stdout(file.try_clone()?).stderr(file);
        runner.run(command, b"").await
    }

    pub fn bootstrap_output(&self) -> PathBuf {
        self.state_dir.join(BOOTSTRAP_OUTPUT)
    }

    /// Whether it has what the service of a site needs.
    pub fn can_run_a_site(&self) -> bool {
        self.system.has_systemd() && runner::own_program(&self.state_dir).exists()
    }

    /// A sign that the box holds a cluster's keys or data.
    pub fn trace(&self) -> Option<Trace> {
        distributions::traces(&self.system.root).next()
    }

    pub fn distributions(&self) -> BTreeSet<String> {
        distributions::traces(&self.system.root).map(|trace| trace.distribution.name.into()).collect()
    }

    async fn within_limit<T>(
        &self,
        name: &str,
        work: impl Future<Output = Result<T>>,
        output: &Path,
    ) -> Result<T> {
        let limit = humantime::format_duration(self.time_limit);
        timeout(self.time_limit, work).await.map_err(|_| {
            anyhow!("{name} was killed after {limit}, the --provisioner-timeout; {}", summary(output))
        })?
    }

    fn remove_own(&self, names: &[&str]) -> Result<()> {
        names.iter().try_for_each(|name| remove_file(&self.state_dir.join(name)))
    }
}
