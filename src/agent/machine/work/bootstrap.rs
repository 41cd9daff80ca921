//! Carries out a cloud-config, and tells whether it has succeeded.

use std::{convert::Infallible, process::ExitStatus, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use tokio::time::{sleep, timeout};

use super::{BOOTSTRAP_OUTPUT, CHANGES, LOOK_EVERY, SCRIPT, SUCCESS_FILE, Worker};
use crate::{
    agent::{
        job::{journal::Bootstrap, runner},
        machine::{cloud_config::CloudConfig, output::summary, setup},
        node::{
            changes::{self, Change},
            network::Baseline,
            packages::Packages,
            proxy::{self, Proxy},
            workloads,
        },
        state::folder::Folder,
    },
    api::machine::ClusterNetwork,
    crypto::private_file::{remove_file, write_private},
};

/// For a package lock, or a mirror.
const PATIENCE: Duration = Duration::from_mins(5);

/// Its name and value.
type Variable = (&'static str, String);

impl Worker {
    /// As under cloud-init, a failed command stops nothing. Only the success file tells how it went.
    pub async fn bootstrap(
        &self,
        config: CloudConfig,
        instance_id: &str,
        network: ClusterNetwork,
        folder: &Folder,
    ) -> Result<()> {
        let (root, output) = (&self.system.root, self.state_dir.join(BOOTSTRAP_OUTPUT));
        let success_file = root.join(SUCCESS_FILE);
        // The cleaning after this run would wipe a cluster that hostgate never built.
        if let Some(trace) = self.trace() {
            bail!(
                "this box holds another cluster, and nothing was changed: it has {trace}; remove that first"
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
        let mut proxy = Proxy::of_the_box(None);
        proxy.iter_mut().for_each(|proxy| proxy.exempt_cluster(&network));
        let steps = async {
            self.change(|changes| {
                changes.note(&Change::Network(Baseline::take(&changes.system, network)?))?;
                workloads::save_folders(changes)
            })
            .await?;
            let instance = ("INSTANCE_ID", instance_id.to_owned());
            let ending = self.script(config.bootcmd.as_deref(), Some(&instance), proxy.as_ref()).await?;
            if ending.is_some_and(is_killed) {
                return Ok(ending);
            }
            let runcmd = config.runcmd.clone();
            self.set_up(config, instance, proxy.clone()).await?;
            note(&|run| run.outlives_agent = runner::jobs_outlive_the_agent())?;
            self.script(runcmd.as_deref(), None, proxy.as_ref()).await
        };
        let steps = async {
            tokio::select! {
                ending = steps => ending,
                never = self.watch_for_success(folder) => match never {},
            }
        };
        let ending = self.within_limit("it", steps, &output).await;
        if self.has_succeeded(folder) {
            return Ok(());
        }
        let summary = summary(&output);
        match ending? {
            Some(status) if is_killed(status) => bail!("it was cut short by {status}; {summary}"),
            Some(status) => bail!("runcmd ended with {status}, and /{SUCCESS_FILE} was not made; {summary}"),
            None => bail!("there is no runcmd, and /{SUCCESS_FILE} was not made; {summary}"),
        }
    }

    /// All that comes between `bootcmd` and `runcmd`.
    async fn set_up(&self, config: CloudConfig, instance: Variable, proxy: Option<Proxy>) -> Result<()> {
        let search_path = ("PATH", self.bootstraps.search_path().to_string_lossy().into_owned());
        self.change(move |changes| {
            let packages = Packages { system: &changes.system, proxy: proxy.as_ref(), patience: PATIENCE };
            setup::apply(changes, &packages, &config)?;
            config
                .bootcmd
                .map_or(Ok(()), |script| setup::boot::install(changes, &script, &[instance, search_path]))
        })
        .await
    }

    /// Runs `bootcmd` after a boot, on a box where systemd does not.
    pub async fn repeat_boot_commands(&self) {
        if setup::boot::is_due(&self.system) {
            let mut shell = self.bootstraps.command("/bin/sh".as_ref());
            shell.arg(self.system.path(setup::boot::SCRIPT)).current_dir(&self.system.root);
            // As at the first time, their outcome counts for nothing.
            let _ = timeout(self.time_limit, self.bootstraps.run(shell, b"")).await;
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

    /// It holds secrets. If it cannot go now, it goes with the cleaning.
    pub fn remove_script(&self) {
        let _ = self.remove_own(&[SCRIPT]);
    }

    async fn script(
        &self,
        text: Option<&str>,
        variable: Option<&Variable>,
        proxy: Option<&Proxy>,
    ) -> Result<Option<ExitStatus>> {
        let Some(text) = text else { return Ok(None) };
        let path = self.state_dir.join(SCRIPT);
        let text = if proxy.is_some() { &proxy::hide_from_kubeadm(text) } else { text };
        write_private(&path, text.as_bytes())?;
        let mut shell = self.bootstraps.command("/bin/sh".as_ref());
        shell.arg(&path).envs(variable.cloned()).env(changes::FOLDER_VARIABLE, self.state_dir.join(CHANGES));
        shell.envs(
            proxy.iter().flat_map(|proxy| proxy::EXEMPT_VARIABLES.map(|name| (name, proxy.no_proxy()))),
        );
        let output = self.state_dir.join(BOOTSTRAP_OUTPUT);
        self.run(&self.bootstraps, shell, &output).await?.context("cannot run /bin/sh").map(Some)
    }
}

/// At a shutdown, the shell can get its signal before the agent does.
fn is_killed(status: ExitStatus) -> bool {
    status.code().is_none()
}
