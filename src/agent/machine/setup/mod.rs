//! Carries out the keys of a cloud-config that are not commands, as cloud-init does. All of it blocks its thread.

pub mod boot;
mod files;
mod mounts;
mod ntp;
mod users;

use anyhow::{Context, Result};

use super::cloud_config::CloudConfig;
use crate::agent::node::{changes::Changes, packages::Packages};

/// In cloud-init's order.
pub fn apply(changes: &Changes, packages: &Packages, config: &CloudConfig) -> Result<()> {
    let write_files = |deferred: bool| {
        config
            .files
            .iter()
            .filter(|file| file.defer == deferred)
            .try_for_each(|file| files::write(changes, file))
    };
    write_files(false)?;
    mounts::apply(changes, &config.mounts).context("cannot carry out `mounts`")?;
    config
        .users
        .iter()
        .try_for_each(|user| users::apply(changes, user))
        .context("cannot carry out `users`")?;
    if let Some(servers) = &config.ntp_servers {
        ntp::apply(changes, packages, servers).context("cannot carry out `ntp`")?;
    }
    write_files(true)
}
