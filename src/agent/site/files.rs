//! What the service `hostgate-site` reads. It works from these files alone.

use std::net::IpAddr;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::{agent::node::system::System, api::site::Site, crypto::private_file::write_with_mode};

pub const SETTINGS: &str = "/etc/hostgate/site.json";
/// One address a line. The agent keeps it up to date.
pub const CONTROL_PLANES: &str = "/etc/hostgate/control-planes";
pub const HOSTS: &str = "/etc/hosts";

#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    #[serde(flatten)]
    pub site: Site,
    /// The link that the site's boxes share. A way out that moves to a mobile link must not take the address along.
    pub interface: Option<String>,
}

impl Settings {
    pub fn read(system: &System) -> Result<Self> {
        serde_json::from_str(&system.read(SETTINGS))
            .with_context(|| format!("cannot read {SETTINGS}, which a Machine's bootstrap writes"))
    }
}

pub fn hosts_line(name: &str) -> String {
    format!("127.0.0.1 {name}\n")
}

pub fn control_planes(system: &System) -> Vec<IpAddr> {
    system.read(CONTROL_PLANES).lines().filter_map(|line| line.parse().ok()).collect()
}

pub fn as_lines(addresses: &[String]) -> String {
    addresses
        .iter()
        .filter_map(|text| text.parse::<IpAddr>().ok())
        .map(|address| format!("{address}\n"))
        .collect()
}

/// Only once the bootstrap has made the file, since a cleaning removes what that has made.
pub fn update_control_planes(system: &System, addresses: &[String]) -> Result<()> {
    let lines = as_lines(addresses);
    if lines.is_empty() || !system.has(CONTROL_PLANES) || system.read(CONTROL_PLANES) == lines {
        return Ok(());
    }
    write_with_mode(&system.path(CONTROL_PLANES), lines.as_bytes(), 0o644)
}
