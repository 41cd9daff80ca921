//! A copy of the box's etcd data, from before an upgrade.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};
use rustix::process::{Signal, kill_process};

use super::context::Context;
use crate::{
    agent::node::{
        kubeadm::{
            backup::Backup,
            static_pod::{self, ETCD, StaticPod},
        },
        system::{System, names_in},
    },
    crypto::private_file::{remove_file, remove_folder, sync, sync_folder_of},
};

/// etcd stands still for the copy, which is then what a power cut would leave. The image need have no tool for that.
const COPY: &str =
    r#"from=$1 to=$2; shift 2; trap 'kill -CONT "$@"' EXIT; kill -STOP "$@" && cp -a "$from" "$to""#;
/// Beside the data that has replaced it.
const SET_ASIDE: &str = "member.rolled-back";

/// `None` with an external etcd.
pub fn data(system: &System, manifest: &str) -> Option<PathBuf> {
    Some(system.path(StaticPod::parse(manifest)?.flag("data-dir")?).join("member"))
}

pub fn size(folder: &Path) -> u64 {
    let size_of =
        |path: PathBuf| if path.is_dir() { size(&path) } else { path.metadata().map_or(0, |it| it.len()) };
    names_in(folder).into_iter().map(|name| size_of(folder.join(name))).sum()
}

pub async fn save(context: &Context<'_>, backup: &Backup) -> Result<()> {
    let system = context.system;
    let Some(data) = data(system, &system.read(static_pod::manifest(ETCD))) else { return Ok(()) };
    remove_folder(&data.with_file_name(SET_ASIDE))?;
    let processes = static_pod::processes(system, ETCD);
    ensure!(!processes.is_empty(), "etcd does not run");
    let mut shell = context.worker.upkeep_command("/bin/sh".as_ref());
    shell.args(["-c", COPY, "sh"]).arg(data).arg(backup.folder.join(ETCD));
    shell.args(processes.iter().map(|id| id.as_raw_pid().to_string()));
    let copied = context.worker.run_upkeep("the copy of etcd's data", shell).await;
    // The shell may have been killed.
    processes.into_iter().for_each(|id| _ = kill_process(id, Signal::CONT));
    copied?;
    context.sync(vec![backup.folder.join(ETCD).display().to_string()]).await
}

/// Leaves etcd stopped, without a manifest. It can be repeated.
pub fn restore(backup: &Backup) -> Result<()> {
    let (system, manifest) = (&backup.system, static_pod::manifest(ETCD));
    let Some(data) = data(system, &fs::read_to_string(backup.copy_of(&manifest)).unwrap_or_default()) else {
        return Ok(());
    };
    // Or the kubelet could start it once more before it notices.
    system.systemctl(&["stop", "kubelet"])?;
    remove_file(&system.path(manifest))?;
    static_pod::stop(system, ETCD)?;
    let (aside, new) = (data.with_file_name(SET_ASIDE), data.with_file_name("member.restoring"));
    remove_folder(&new)?;
    system.run("cp", &["-a", &backup.folder.join(ETCD).to_string_lossy(), &new.to_string_lossy()])?;
    sync(&new)?;
    if aside.exists() {
        remove_folder(&data)?;
    } else {
        fs::rename(&data, &aside).context("cannot set etcd's data aside")?;
    }
    fs::rename(&new, &data)?;
    Ok(sync_folder_of(&data)?)
}
