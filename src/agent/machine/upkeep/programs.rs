//! The new kubeadm, kubelet and kubectl. Each waits beside the one that it replaces, so that takes no room or time.

use std::{
    fs,
    num::NonZeroU32,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use crate::{
    agent::node::{
        prepare::{Preparation, Program},
        system::System,
    },
    crypto::private_file::{remove_file, sync_folder_of},
};

const ALL: [Program; 3] = [Program::Kubeadm, Program::Kubelet, Program::Kubectl];

pub struct Place {
    pub live: PathBuf,
    pub next: PathBuf,
    previous: PathBuf,
}

impl Place {
    pub fn of(system: &System, program: Program) -> Result<Self> {
        let name = <&str>::from(program);
        let mut live = system.path(system.program_folder()).join(name);
        // A package or a script may have put it elsewhere.
        if program == Program::Kubelet {
            let command = system.systemctl(&["show", "--property=ExecStart", "--value", "kubelet"])?;
            let path = command.split_whitespace().find_map(|word| word.strip_prefix("path="));
            let path = path.filter(|path| Path::new(path).ends_with(name));
            live = system.path(path.context("the unit kubelet does not start a program of that name")?);
        }
        let [next, previous] =
            ["next", "previous"].map(|role| live.with_file_name(format!(".{name}.{role}")));
        Ok(Self { live, next, previous })
    }
}

/// What an earlier try has fetched is not fetched again.
pub fn fetch(preparation: &Preparation) -> Result<()> {
    let (system, version) = (&preparation.changes.system, &preparation.version);
    for program in ALL {
        let place = Place::of(system, program)?;
        let is_there = || program.has_version(system, &place.next.to_string_lossy(), version);
        if !is_there() {
            preparation.fetch_to(program, &place.next)?;
            ensure!(is_there(), "the mirror's {} does not run here as {version}", <&str>::from(program));
        }
    }
    Ok(())
}

/// It can be repeated. The old program is kept until [`tidy`].
pub fn switch(system: &System, program: Program) -> Result<()> {
    let Place { live, next, previous } = Place::of(system, program)?;
    if next.exists() {
        if live.exists() && !previous.exists() {
            fs::hard_link(&live, &previous)?;
        }
        fs::rename(&next, &live).with_context(|| format!("cannot replace {}", live.display()))?;
    }
    sync_folder_of(&live)?;
    system.relabel(&live)
}

pub fn switch_all(system: &System) -> Result<()> {
    ALL.into_iter().try_for_each(|program| switch(system, program))
}

pub fn switch_back(system: &System, program: Program) -> Result<()> {
    let Place { live, previous, .. } = Place::of(system, program)?;
    if previous.exists() {
        fs::rename(&previous, &live)?;
    }
    Ok(sync_folder_of(&live)?)
}

/// Its containers go on.
pub fn restart_kubelet(system: &System) -> Result<()> {
    system.systemctl(&["restart", "kubelet"]).map(drop)
}

pub fn kubelet_process(system: &System) -> Result<Option<NonZeroU32>> {
    Ok(system.systemctl(&["show", "--property=MainPID", "--value", "kubelet"])?.trim().parse().ok())
}

/// Removes the old programs, and with `also_new` those that were never used.
pub fn tidy(system: &System, also_new: bool) -> Result<()> {
    for program in ALL {
        let place = Place::of(system, program)?;
        remove_file(&place.previous)?;
        if also_new {
            remove_file(&place.next)?;
        }
    }
    Ok(())
}
