//! What upgrades and renewals share: the journal's part for them, and running kubeadm.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context as _, Result, ensure};
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use crate::{
    agent::{
        job::upkeep::Upkeep,
        machine::work::Worker,
        node::{
            kubeadm::{ADMIN_KUBECONFIG, backup::Backup, static_pod},
            proxy::URL_VARIABLES,
            system::System,
        },
        state::folder::Folder,
    },
    crypto::private_file::sync,
};

const ASK_EVERY: Duration = Duration::from_millis(500);

/// A hindrance that usually ends by itself.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Passing(pub String);

#[derive(Clone)]
pub struct Settings {
    /// How long a new API server or kubelet may take to be healthy.
    pub timeout: Duration,
    /// In place of the one that the box was prepared from.
    pub release_url: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { timeout: Duration::from_mins(5), release_url: None }
    }
}

pub struct Context<'a> {
    pub settings: &'a Settings,
    pub worker: &'a Worker,
    pub system: &'a System,
    pub folder: &'a Folder,
    pub news: &'a Notify,
}

impl Context<'_> {
    pub fn upkeep(&self) -> Upkeep {
        self.folder.journal().run.map(|run| run.upkeep).unwrap_or_default()
    }

    /// For what must be on disk before the next step.
    pub fn record(&self, change: impl FnOnce(&mut Upkeep)) -> Result<()> {
        self.folder.record(|journal| _ = journal.run.as_mut().map(|run| change(&mut run.upkeep)))?;
        self.news.notify_one();
        Ok(())
    }

    /// For what the reports must tell, also while the disk is full.
    pub fn note(&self, change: impl FnOnce(&mut Upkeep)) {
        let before = self.upkeep();
        self.folder.record_eventually(|journal| _ = journal.run.as_mut().map(|run| change(&mut run.upkeep)));
        if self.upkeep() != before {
            self.news.notify_one();
        }
    }

    pub fn is_control_plane(&self) -> bool {
        // kubeadm takes the manifest away for a moment.
        let manifest = static_pod::manifest(static_pod::API_SERVER);
        self.system.has(ADMIN_KUBECONFIG)
            && (self.system.has(&manifest) || self.backup("upgrade").copy_of(&manifest).exists())
    }

    pub fn backup(&self, name: &str) -> Backup {
        Backup { system: self.system.clone(), folder: self.worker.upkeep_folder().join(name) }
    }

    /// Runs work that blocks on a thread of its own. A cleaning waits for it.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&System) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.worker.change(move |changes| work(&changes.system)).await
    }

    pub async fn sync(&self, files: Vec<String>) -> Result<()> {
        self.blocking(move |system| Ok(files.iter().try_for_each(|file| sync(&system.path(file)))?)).await
    }

    /// As a job, which outlives the agent.
    pub async fn kubeadm(&self, program: Option<PathBuf>, arguments: &[&str]) -> Result<()> {
        let program = program.or_else(|| self.system.find("kubeadm")).context("this box has no kubeadm")?;
        let mut command = self.worker.upkeep_command(&program);
        // It would copy them into the control plane's Pods.
        URL_VARIABLES.iter().for_each(|name| _ = command.env_remove(name));
        command.args(arguments);
        self.worker.run_upkeep("kubeadm", command).await
    }

    /// Fails with `complaint` if that is not so in time.
    pub async fn until<Answer: Future<Output = bool>>(
        &self,
        complaint: &str,
        holds: impl Fn() -> Answer,
    ) -> Result<()> {
        let limit = self.settings.timeout;
        ensure!(comes_true(limit, holds).await, "{complaint} after {}", humantime::format_duration(limit));
        Ok(())
    }
}

pub async fn comes_true<Answer: Future<Output = bool>>(limit: Duration, holds: impl Fn() -> Answer) -> bool {
    let started = Instant::now();
    while !holds().await {
        if started.elapsed() >= limit {
            return false;
        }
        sleep(ASK_EVERY).await;
    }
    true
}
