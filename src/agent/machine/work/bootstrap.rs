//! Carries out a cloud-config, and tells whether it has succeeded.

use std::{convert::Infallible, process::ExitStatus, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use tokio::{
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::{BOOTSTRAP_OUTPUT, CHANGES, KUBEADM_WRAPPER, LOOK_EVERY, SCRIPT, SUCCESS_FILE, Worker};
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
        site::install,
        state::folder::Folder,
    },
    api::{host::Host, machine::BootstrapData},
    crypto::private_file::{remove_file, write_private, write_with_mode},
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
        host: &Host,
        BootstrapData { network, site, .. }: BootstrapData,
        folder: &Folder,
    ) -> Result<()> {
        let (root, output) = (&self.system.root, self.state_dir.join(BOOTSTRAP_OUTPUT));
        let success_file = root.join(SUCCESS_FILE);
        // The cleaning after this run would wipe a cluster that hostgate never built.
        if let Some(trace) =
            self.trace().map(|trace| trace.to_string()).or_else(|| workloads::running(&self.system))
        {
            bail!(
                "this box holds another cluster, and nothing was changed: it has {trace}; remove that first"
            );
        }
        let system = self.system.clone();
        let checked =
            spawn_blocking(move || site.map(|site| install::check(&system, site)).transpose()).await?;
        let site = checked.context("nothing was changed")?;
        let note = |change: &dyn Fn(&mut Bootstrap)| {
            folder.record(|journal| journal.run.iter_mut().for_each(change))
        };
        write_private(&output, b"")?;
        remove_file(&success_file)?;
        note(&|run| {
            run.has_changed = true;
            run.began_clean = true;
            run.site = site.as_ref().map(|settings| settings.site.clone());
        })?;
        let mut proxy = Proxy::of_the_box(&self.system).await;
        if let Some(proxy) = &mut proxy {
            proxy.exempt_cluster(&network);
            proxy.exempt(site.iter().filter_map(|settings| Some(settings.site.address?.trunc().to_string())));
        }
        let steps = async {
            let baseline = self.change(|changes| {
                let baseline = Baseline::take(&changes.system, network)?;
                changes.note(&Change::Network(baseline.clone()))?;
                workloads::save_folders(changes).map(|()| baseline)
            });
            let baseline = baseline.await?;
            if let Some(settings) = site {
                let (control_planes, agent) =
                    (host.status.control_planes.clone(), runner::own_program(&self.state_dir));
                self.change(move |changes| install::apply(changes, &settings, &control_planes, &agent))
                    .await?;
            }
            let instance = ("INSTANCE_ID", host.name().to_owned());
            let ending = self.script(config.bootcmd.as_deref(), Some(&instance), proxy.as_ref()).await?;
            if ending.is_some_and(is_killed) {
                return Ok(ending);
            }
            let runcmd = config.runcmd.clone();
            self.set_up(config, instance, proxy.clone()).await?;
            // So that it is also undone first, while a line in /etc/hosts still names the endpoint.
            self.change(|changes| changes.note(&Change::Network(baseline))).await?;
            note(&|run| {
                run.outlives_agent = runner::jobs_outlive_the_agent();
                run.upkeep.kubeadm = self.kubeadm_choices();
            })?;
            self.script(runcmd.as_deref(), None, proxy.as_ref()).await
        };
        let steps = async {
            tokio::select! {
                ending = steps => ending,
                never = self.watch(folder, proxy.is_some()) => match never {},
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
            let mut variables = vec![instance, search_path];
            variables.extend(proxy.iter().flat_map(Proxy::exemptions));
            config.bootcmd.map_or(Ok(()), |script| setup::boot::install(changes, &script, &variables))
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

    async fn watch(&self, folder: &Folder, has_proxy: bool) -> Infallible {
        loop {
            // Only once there is a kubeadm, or a script that looks for one would not install it.
            if has_proxy
                && !self.state_dir.join(KUBEADM_WRAPPER).exists()
                && let Some(real) = self.system.find("kubeadm")
            {
                // The script's own calls do without it.
                let _ = write_with_mode(
                    &self.state_dir.join(KUBEADM_WRAPPER),
                    proxy::wrapper(&real).as_bytes(),
                    0o700,
                );
            }
            sleep(LOOK_EVERY).await;
            self.has_succeeded(folder);
        }
    }

    /// It holds secrets. If it cannot go now, it goes with the cleaning.
    pub fn remove_script(&self) {
        let _ = self.remove_own(&[SCRIPT, KUBEADM_WRAPPER]);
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
        shell.envs(proxy.into_iter().flat_map(Proxy::exemptions));
        let output = self.state_dir.join(BOOTSTRAP_OUTPUT);
        self.run(&self.bootstraps, shell, &output).await?.context("cannot run /bin/sh").map(Some)
    }
}

/// At a shutdown, the shell can get its signal before the agent does.
fn is_killed(status: ExitStatus) -> bool {
    status.code().is_none()
}
