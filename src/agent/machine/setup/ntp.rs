//! `ntp`. As under cloud-init, the box's own client gets the servers, and a box without one gets chrony.

use anyhow::{Context, Result};

use crate::agent::node::{
    changes::{Change, Changes},
    packages::Packages,
    system::System,
};

const TIMESYNCD: &str = "systemd-timesyncd";
/// Each client's program, settings and unit, in the order of preference.
const CLIENTS: [(&str, &str, &str); 5] = [
    ("/usr/sbin/chronyd", "/etc/chrony/chrony.conf", "chrony"),
    ("/usr/sbin/chronyd", "/etc/chrony.conf", "chronyd"),
    ("/lib/systemd/systemd-timesyncd", "/etc/systemd", TIMESYNCD),
    ("/usr/sbin/ntpd", "/etc/ntpsec/ntp.conf", "ntpsec"),
    ("/usr/sbin/ntpd", "/etc/ntp.conf", "ntpd"),
];

fn client(system: &System) -> Option<(&'static str, &'static str)> {
    let found =
        CLIENTS.into_iter().find(|(program, settings, _)| system.has(program) && system.has(settings));
    found.map(|(_, settings, unit)| (settings, unit))
}

/// Without servers, the client keeps those of its distribution.
pub fn apply(changes: &Changes, packages: &Packages, servers: &[String]) -> Result<()> {
    let system = &changes.system;
    if client(system).is_none() {
        packages.install(&["chrony"])?;
    }
    let (settings, unit) = client(system).context("the box has no time service")?;
    changes.note(&Change::Configured(unit.into()))?;
    if !servers.is_empty() && unit == TIMESYNCD {
        let path = system.path("/etc/systemd/timesyncd.conf.d/cloud-init.conf");
        changes.write(&path, &format!("[Time]\nNTP={}\n", servers.join(" ")), 0o644)?;
    } else if !servers.is_empty() {
        let path = system.path(settings);
        let names_a_source =
            |line: &str| matches!(line.split_whitespace().next(), Some("server" | "pool" | "sourcedir"));
        changes.comment_out(&path, names_a_source)?;
        changes.append(
            &path,
            &String::from_iter(servers.iter().map(|it| format!("server {it} iburst\n"))),
            0o644,
        )?;
    }
    if system.has_systemd() {
        changes.enable(unit)?;
        system.systemctl(&["restart", unit])?;
    }
    Ok(())
}
