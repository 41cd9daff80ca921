//! The jobs of an upgrade or a renewal.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::process::Command;

use super::{UPKEEP_FOLDER, UPKEEP_OUTPUT, Worker};
use crate::{
    agent::{job::upkeep::KubeadmChoices, machine::output::summary},
    crypto::private_file::remove_file,
    k8s::yaml,
};

/// Where Cluster API's bootstrap data puts kubeadm's settings. They do not outlive a boot.
const KUBEADM_SETTINGS: [&str; 2] = ["/run/kubeadm/kubeadm.yaml", "/run/kubeadm/kubeadm-join-config.yaml"];

impl Worker {
    /// It holds keys and etcd's data.
    pub fn upkeep_folder(&self) -> PathBuf {
        self.state_dir.join(UPKEEP_FOLDER)
    }

    pub fn upkeep_output(&self) -> PathBuf {
        self.state_dir.join(UPKEEP_OUTPUT)
    }

    pub fn upkeep_command(&self, program: &Path) -> Command {
        self.upkeep.command(program)
    }

    /// Waits for a job that an earlier agent began.
    pub async fn await_upkeep(&self) -> Result<()> {
        self.upkeep.await_survivors(self.time_limit, || false).await
    }

    pub async fn run_upkeep(&self, name: &str, command: Command) -> Result<()> {
        let output = self.upkeep_output();
        remove_file(&output)?;
        let status = self.within_limit(name, self.run(&self.upkeep, command, &output), &output).await?;
        let status = status.with_context(|| format!("cannot run {name}"))?;
        ensure!(status.success(), "{name} ended with {status}; {}", summary(&output));
        Ok(())
    }

    pub fn kubeadm_choices(&self) -> Option<KubeadmChoices> {
        let texts = KUBEADM_SETTINGS.map(|file| self.system.read(file));
        let documents = texts.iter().flat_map(|text| yaml::read_all(text.as_bytes()).unwrap_or_default());
        documents.into_iter().find_map(|document| choices_in(&document))
    }
}

fn choices_in(document: &Value) -> Option<KubeadmChoices> {
    ["InitConfiguration", "JoinConfiguration"].contains(&document["kind"].as_str()?).then_some(())?;
    let checks = document["nodeRegistration"]["ignorePreflightErrors"].as_array().into_iter().flatten();
    Some(KubeadmChoices {
        patches: document["patches"]["directory"].as_str().map(Into::into),
        ignored_checks: checks.filter_map(Value::as_str).map(Into::into).collect(),
    })
}
