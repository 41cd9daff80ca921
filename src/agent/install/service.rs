//! The service `hostgate-agent`, as systemd has it.

use std::path::Path;

use anyhow::{Result, ensure};

use super::unit::{self, Installed};
use crate::agent::{node::system::System, state::folder::Folder};

pub const SERVICE: &str = "hostgate-agent";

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
    System::default().systemctl(arguments)
}
