//! Undoes a bootstrap or a plan.

use std::io::ErrorKind;

use anyhow::{Context, Result, bail, ensure};

use super::{
    BOOTSTRAP_INPUT, BOOTSTRAP_OUTPUT, CLEANUP_INPUT, CLEANUP_OUTPUT, SCRIPT, SUCCESS_FILE, UPKEEP_INPUT,
    UPKEEP_OUTPUT, Worker,
};
use crate::{
    agent::{
        job::journal::Bootstrap,
        machine::output::summary,
        node::{
            changes::Change,
            distributions::{self, Trace},
            proxy, workloads,
        },
        state::folder::PLAN_INPUT,
    },
    crypto::private_file::{remove_file, remove_folder},
};

impl Worker {
    pub async fn undo_run(&self, run: &Bootstrap) -> Result<()> {
        if run.has_changed {
            self.remove_script();
            self.upkeep.end_survivors().await?;
            // It waits for a step of the run that is still under way.
            let made = self.change(|changes| {
                workloads::start_runtime(&changes.system);
                changes.made()
            });
            let made = [made.await?, run.created.clone()].concat();
            self.clean().await?;
            self.uninstall_distributions(run).await?;
            // The run's own files go last, since a second try may need them.
            let is_own = |trace: &Trace| made.contains(&self.system.path(&trace.path));
            self.ensure_gone(distributions::traces(&self.system.root).find(|trace| !is_own(trace)))?;
            remove_file(&self.system.path(SUCCESS_FILE))?;
            let created = run.created.clone();
            self.change(move |changes| {
                workloads::remove(&changes.system)?;
                created.into_iter().try_for_each(|path| changes.note(&Change::Made(path)))?;
                changes.undo()
            })
            .await?;
            self.ensure_gone(self.trace())?;
        }
        remove_folder(&self.upkeep_folder())?;
        self.remove_own(&[UPKEEP_INPUT, UPKEEP_OUTPUT])?;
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
            None => (&self.kubeadm, &["reset", "--force"][..]),
        };
        let name = [&[&*program.to_string_lossy()], args].concat().join(" ");
        let mut command = self.cleanings.command(program);
        // `kubeadm reset` calls the site's own API server and etcd.
        for name in proxy::URL_VARIABLES.iter().filter(|_| self.cleanup.is_none()) {
            command.env_remove(name);
        }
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
    async fn uninstall_distributions(&self, run: &Bootstrap) -> Result<()> {
        let (root, output) = (&self.system.root, self.state_dir.join(CLEANUP_OUTPUT));
        let own = distributions::traces(root).filter(|trace| run.has_installed(trace.distribution.name));
        let mut found = Vec::from_iter(own.map(|trace| trace.distribution.uninstallers));
        found.dedup();
        for line in found.concat() {
            let (name, arguments) = line.split_once(' ').unwrap_or((line, ""));
            let Some(program) = self.system.find(name) else { continue };
            let mut command = self.cleanings.command(&program);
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
            "the box still has {trace}; unless that is someone else's, remove it by hand, or with a program \
             for the agent's --cleanup; {}",
            summary(&self.state_dir.join(CLEANUP_OUTPUT))
        )
    }
}
