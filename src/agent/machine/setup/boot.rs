//! `bootcmd` at each later boot. It works from the disk alone, before the kubelet starts.

use anyhow::Result;

use crate::agent::node::{
    changes::{Change, Changes},
    system::System,
};

pub const SCRIPT: &str = "/etc/hostgate/bootcmd.sh";
/// The journal is no place for it, since it can hold secrets. It also shows that the commands have run since the boot.
const OUTPUT: &str = "/run/hostgate-bootcmd.log";
const UNIT: &str = "hostgate-bootcmd.service";

/// `variables` are exported to the commands.
pub fn install(changes: &Changes, script: &str, variables: &[(&str, String)]) -> Result<()> {
    let (system, output) = (&changes.system, changes.system.path(OUTPUT));
    let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let exports: String =
        variables.iter().map(|(name, value)| format!("export {name}={}\n", quoted(value))).collect();
    let to = quoted(&output.to_string_lossy());
    changes.write(&output, "", 0o600)?;
    changes.write(
        &system.path(SCRIPT),
        &format!("(umask 077; : >{to})\nexec >{to} 2>&1\n{exports}{script}"),
        0o600,
    )?;
    if !system.has_systemd() {
        return Ok(());
    }
    // As under cloud-init, a command that fails stops nothing, and a daemon that one starts stays.
    let unit = format!(
        "[Unit]
Description=The boot commands of this box's Machine
Wants=network-online.target
After=network-online.target
Before=containerd.service kubelet.service

[Service]
Type=oneshot
RemainAfterExit=yes
EnvironmentFile=-/etc/hostgate/agent.env
KillMode=process
TimeoutStartSec=10min
ExecStart=-/bin/sh {SCRIPT}

[Install]
WantedBy=multi-user.target
"
    );
    changes.note(&Change::Units)?;
    changes.write(&system.path("/etc/systemd/system").join(UNIT), &unit, 0o644)?;
    changes.enable(UNIT)
}

/// Without systemd, it is the agent that runs them.
pub fn is_due(system: &System) -> bool {
    !system.has_systemd() && system.has(SCRIPT) && !system.has(OUTPUT)
}
