//! Changes the machine: carries out a cloud-config, and cleans up.

use std::{
    convert::Infallible,
    fs::File,
    io::{self, ErrorKind},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    process::ExitStatus,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::{
    process::Command,
    time::{sleep, timeout},
};

use super::{
    cloud_config::CloudConfig,
    distributions::{self, Trace},
    files,
    output::{self, summary},
};
use crate::{
    agent::{
        job::{
            journal::Bootstrap,
            runner::{self, Runner},
        },
        state::folder::{Folder, PLAN_INPUT},
    },
    crypto::private_file::{remove_file, write_private},
};

const SUCCESS_FILE: &str = "run/cluster-api/bootstrap-success.complete";

/// How often the agent looks at a job that runs.
pub const LOOK_EVERY: Duration = Duration::from_millis(100);

// In the state folder.
const BOOTSTRAP_INPUT: &str = "running";
const CLEANUP_INPUT: &str = "cleaning";
const SCRIPT: &str = "bootstrap.sh";
const BOOTSTRAP_OUTPUT: &str = "bootstrap.log";
const CLEANUP_OUTPUT: &str = "cleanup.log";

/// The machine to change. A test gives a folder as its root.
pub struct System {
    pub root: PathBuf,
    pub kubeadm: PathBuf,
}

impl Default for System {
    fn default() -> Self {
        Self { root: "/".into(), kubeadm: "kubeadm".into() }
    }
}

pub struct Worker {
    system: System,
    state_dir: PathBuf,
    cleanup: Option<PathBuf>,
    time_limit: Duration,
    bootstraps: Runner,
    cleanings: Runner,
    /// Only to see whether a provisioner still runs.
    plans: Runner,
}

impl Worker {
    pub fn new(system: System, state_dir: PathBuf, cleanup: Option<PathBuf>, time_limit: Duration) -> Self {
        let [bootstraps, cleanings, plans] =
            [BOOTSTRAP_INPUT, CLEANUP_INPUT, PLAN_INPUT].map(|input| Runner::new(state_dir.join(input)));
        Self { system, state_dir, cleanup, time_limit, bootstraps, cleanings, plans }
    }

    /// As under cloud-init, a failed command stops nothing. Only the success file tells how it went.
    pub async fn bootstrap(&self, config: &CloudConfig, instance_id: &str, folder: &Folder) -> Result<()> {
        let (root, output) = (&self.system.root, self.state_dir.join(BOOTSTRAP_OUTPUT));
        let success_file = root.join(SUCCESS_FILE);
        // The cleaning after this run would wipe a cluster that hostgate never built.
        if let Some(trace) = self.trace() {
            bail!(
                "this box is a Node already, and nothing was changed: it has {trace}; remove that Kubernetes"
            );
        }
        let note = |change: &dyn Fn(&mut Bootstrap)| {
            folder.record(|journal| journal.run.iter_mut().for_each(change))
        };
        write_private(&output, b"")?;
        remove_file(&success_file)?;
        note(&|run| {
            run.has_changed = true;
            run.began_clean = true;
        })?;
        let steps = async {
            let ending =
                self.script(config.bootcmd.as_deref(), &[("INSTANCE_ID", instance_id)], &output).await?;
            if ending.is_some_and(is_killed) {
                return Ok(ending);
            }
            note(&|run| run.created.extend(files::to_create(root, &config.files)))?;
            config.files.iter().try_for_each(|file| files::write(root, file))?;
            note(&|run| run.outlives_agent = runner::jobs_outlive_the_agent())?;
            self.script(config.runcmd.as_deref(), &[], &output).await
        };
        let steps = async {
            tokio::select! {
                ending = steps => ending,
                never = self.watch_for_success(folder) => match never {},
            }
        };
        let ending = self.within_limit("it", steps, &output).await?;
        if self.has_succeeded(folder) {
            return Ok(());
        }
        let summary = summary(&output);
        match ending {
            Some(status) if is_killed(status) => bail!("it was cut short by {status}; {summary}"),
            Some(status) => bail!("runcmd ended with {status}, and /{SUCCESS_FILE} was not made; {summary}"),
            None => bail!("there is no runcmd, and /{SUCCESS_FILE} was not made; {summary}"),
        }
    }

    /// Sees a bootstrap to its end that an earlier agent began.
    pub async fn await_bootstrap(&self, folder: &Folder) -> Result<()> {
        // A daemon that it started can look like a command that never ends.
        self.bootstraps.await_survivors(self.time_limit, || self.has_succeeded(folder)).await?;
        self.judge_interrupted(folder)
    }

    /// How a bootstrap went whose exit status was lost with an earlier agent.
    pub fn judge_interrupted(&self, folder: &Folder) -> Result<()> {
        ensure!(
            self.has_succeeded(folder),
            "it was cut short: the agent stopped, or the machine restarted; {}",
            summary(&self.state_dir.join(BOOTSTRAP_OUTPUT))
        );
        Ok(())
    }

    /// Whether the run has made the success file. That is journalled, since a later command may reboot the box.
    fn has_succeeded(&self, folder: &Folder) -> bool {
        if self.system.root.join(SUCCESS_FILE).is_file() {
            // Before the run has changed anything, the file is an older one.
            folder.record_eventually(|journal| {
                journal.run.iter_mut().for_each(|run| run.has_succeeded = run.has_changed)
            });
        }
        folder.journal().run.is_some_and(|run| run.has_succeeded)
    }

    async fn watch_for_success(&self, folder: &Folder) -> Infallible {
        loop {
            sleep(LOOK_EVERY).await;
            self.has_succeeded(folder);
        }
    }

    /// Keeps the output of the jobs from filling the state disk. It must run beside them.
    pub async fn limit_output(&self) -> Infallible {
        loop {
            self.trim_output();
            sleep(LOOK_EVERY).await;
        }
    }

    pub fn trim_output(&self) {
        for name in [BOOTSTRAP_OUTPUT, CLEANUP_OUTPUT] {
            // It may not be there, and a failing disk shows at the next write of the journal.
            let _ = output::trim(&self.state_dir.join(name));
        }
    }

    /// It holds secrets. If it cannot go now, it goes with the cleaning.
    pub fn remove_script(&self) {
        let _ = self.remove_own(&[SCRIPT]);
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

    async fn script(
        &self,
        text: Option<&str>,
        env: &[(&str, &str)],
        output: &Path,
    ) -> Result<Option<ExitStatus>> {
        let Some(text) = text else { return Ok(None) };
        let path = self.state_dir.join(SCRIPT);
        write_private(&path, text.as_bytes())?;
        let mut shell = runner::command("/bin/sh".as_ref());
        shell.arg(&path).envs(env.iter().copied());
        self.run(&self.bootstraps, shell, output).await?.context("cannot run /bin/sh").map(Some)
    }

    pub async fn undo_run(&self, run: &Bootstrap) -> Result<()> {
        if run.has_changed {
            self.clean().await?;
            if run.began_clean {
                self.uninstall_distributions().await?;
            }
            // The run's own files go last, since a second try may need them.
            let is_own = |trace: &Trace| run.created.contains(&self.system.root.join(trace.path));
            self.ensure_gone(distributions::traces(&self.system.root).find(|trace| !is_own(trace)))?;
            remove_file(&self.system.root.join(SUCCESS_FILE))?;
            files::remove_created(&run.created)?;
            self.ensure_gone(self.trace())?;
        }
        self.remove_own(&[BOOTSTRAP_INPUT, CLEANUP_INPUT, SCRIPT, BOOTSTRAP_OUTPUT, CLEANUP_OUTPUT])
    }

    pub async fn undo_plan(&self) -> Result<()> {
        ensure!(
            self.plans.is_idle_within(self.time_limit).await?,
            "an earlier provisioner still holds {}; let it end, or stop it",
            self.plans.input().display()
        );
        self.clean().await?;
        self.remove_own(&[CLEANUP_INPUT, PLAN_INPUT, CLEANUP_OUTPUT])
    }

    async fn clean(&self) -> Result<()> {
        let output = self.state_dir.join(CLEANUP_OUTPUT);
        let (program, args) = match &self.cleanup {
            Some(program) => (program, &[][..]),
            None => (&self.system.kubeadm, &["reset", "--force"][..]),
        };
        let name = [&[&*program.to_string_lossy()], args].concat().join(" ");
        let mut command = runner::command(program);
        command.args(args);
        self.bootstraps.end_survivors().await?;
        self.cleanings.await_survivors(self.time_limit, || false).await?;
        remove_file(&output)?;
        match self.within_limit(&name, self.run(&self.cleanings, command, &output), &output).await? {
            Ok(status) => ensure!(status.success(), "{name} ended with {status}; {}", summary(&output)),
            // Whether there was anything to reset shows when the agent looks at the box.
            Err(error) if error.kind() == ErrorKind::NotFound && self.cleanup.is_none() => {}
            Err(error) => bail!("cannot run {name}: {error}"),
        }
        Ok(())
    }

    /// Their exit status says little: `k0s stop` fails if k0s has stopped. What they leave behind counts.
    async fn uninstall_distributions(&self) -> Result<()> {
        let (root, output) = (&self.system.root, self.state_dir.join(CLEANUP_OUTPUT));
        let mut found =
            Vec::from_iter(distributions::traces(root).map(|trace| trace.distribution.uninstallers));
        found.dedup();
        for line in found.concat() {
            let (name, arguments) = line.split_once(' ').unwrap_or((line, ""));
            let Some(program) = distributions::find_program(root, name) else { continue };
            let mut command = runner::command(&program);
            command.args(arguments.split_whitespace());
            let started =
                self.within_limit(line, self.run(&self.cleanings, command, &output), &output).await?;
            started.with_context(|| format!("cannot run {line}"))?;
        }
        Ok(())
    }

    fn ensure_gone(&self, left: Option<Trace>) -> Result<()> {
        let Some(trace) = left else { return Ok(()) };
        bail!(
            "the box still has {trace}; remove that by hand, or with a program for the agent's --cleanup; {}",
            summary(&self.state_dir.join(CLEANUP_OUTPUT))
        )
    }

    /// A sign that the box holds a cluster's keys or data.
    pub fn trace(&self) -> Option<Trace> {
        distributions::traces(&self.system.root).next()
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

/// At a shutdown, the shell can get its signal before the agent does.
fn is_killed(status: ExitStatus) -> bool {
    status.code().is_none()
}
