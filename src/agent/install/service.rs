//! The service `hostgate-agent`, as systemd has it.

use std::{path::Path, process::Command};

use anyhow::{Context, Result, ensure};

use super::unit::{self, Installed};
use crate::agent::state::folder::Folder;

pub const SERVICE: &str = "hostgate-agent";

pub fn ensure_root_and_systemd() -> Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "this changes the machine; run it as root");
    ensure!(
        Path::new("/run/systemd/system").is_dir(),
        "this machine does not run systemd; have its own init system run `hostgate agent`"
    );
    Ok(())
}

pub fn installed() -> Option<Installed> {
    systemctl(&["cat", SERVICE]).ok().as_deref().map(unit::parse)
}

pub fn is_active() -> bool {
    systemctl(&["is-active", SERVICE]).is_ok()
}

/// An agent that systemd does not run would go on beside a new one, or without its folder.
pub fn ensure_no_other_agent(state_dir: &Path) -> Result<()> {
    let is_in_use = Folder::peek(state_dir).is_ok_and(|(_, is_in_use)| is_in_use);
    ensure!(
        !is_in_use || is_active(),
        "an agent that is not the unit {SERVICE} is using {}; stop it first",
        state_dir.display()
    );
    Ok(())
}

pub fn systemctl(arguments: &[&str]) -> Result<String> {
    let ran = Command::new("systemctl").args(arguments).output().context("cannot run systemctl")?;
    let said = String::from_utf8_lossy(&ran.stderr);
    ensure!(ran.status.success(), "systemctl {} has failed: {}", arguments.join(" "), said.trim());
    Ok(String::from_utf8_lossy(&ran.stdout).into())
}
