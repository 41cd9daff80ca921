//! Sets a box up for its site, before the bootstrap's first command.

use std::{fs, net::Ipv4Addr, path::Path};

use anyhow::{Context, Result, ensure};

use super::files::{self, Settings};
use crate::{
    agent::node::{
        changes::{Change, Changes},
        network::lasting,
        system::System,
    },
    api::{site::Site, syntax, tunnel},
    crypto::private_file::write_with_mode,
};

const UNIT: &str = "hostgate-site.service";

/// Says why this box cannot be part of the site. It changes nothing.
pub fn check(system: &System, site: Site) -> Result<Settings> {
    ensure!(system.has_systemd(), "tunnel and nodeCIDR need systemd");
    if let Some(tunnel) = &site.tunnel {
        ensure!(syntax::is_subdomain(&tunnel.name), "the endpoint's name is not a DNS name");
        std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, tunnel::PORT)).with_context(|| {
            format!("the tunnel needs port {} of this box; stop what listens there", tunnel::PORT)
        })?;
    }
    let interface = site.address.map(|address| lasting::choose_interface(system, address)).transpose()?;
    Ok(Settings { site, interface })
}

/// `agent` is this program. The service gets a copy, so that it outlives whatever becomes of the agent.
pub fn apply(changes: &Changes, settings: &Settings, control_planes: &[String], agent: &Path) -> Result<()> {
    let system = &changes.system;
    if let Some(address) = settings.site.address {
        changes.note(&Change::Address(address))?;
        lasting::keep(system, address, settings.interface.as_deref())?;
    }
    if let Some(tunnel) = &settings.site.tunnel {
        changes.append(&system.path(files::HOSTS), &files::hosts_line(&tunnel.name), 0o644)?;
        changes.write(&system.path(files::CONTROL_PLANES), &files::as_lines(control_planes), 0o644)?;
    }
    changes.write(&system.path(files::SETTINGS), &serde_json::to_string(settings)?, 0o644)?;

    let program = program(system);
    let copy = fs::read(agent).context("cannot read the agent's program")?;
    changes.write(&system.path(&program), &copy, 0o755)?;

    changes.note(&Change::Units)?;
    changes.write(&system.path("/etc/systemd/system").join(UNIT), &unit(&program), 0o644)?;
    system.systemctl(&["daemon-reload"])?;
    changes.enable(UNIT)?;
    changes.note(&Change::Started(UNIT.into()))?;
    system.systemctl(&["start", UNIT]).map(drop)
}

fn program(system: &System) -> String {
    format!("{}/hostgate-site", system.program_folder())
}

/// After an update of the agent. The service runs on, and takes the new program when it next starts.
pub fn renew_copy(system: &System, agent: &Path) -> Result<()> {
    let copy = system.path(program(system));
    if copy.exists() {
        // A program that cannot do this would leave the site without its address after a boot.
        system.run(&agent.to_string_lossy(), &["node", "site", "--once"])?;
        write_with_mode(&copy, &fs::read(agent)?, 0o755)?;
        system.relabel(&copy)?;
    }
    Ok(())
}

/// After the network, since NetworkManager does not ask for a lease on a link that has an address already.
fn unit(program: &str) -> String {
    format!(
        "[Unit]
Description=The endpoint and the lasting address of this box's cluster
Wants=network-online.target
After=network-online.target
Before=kubelet.service
StartLimitIntervalSec=0

[Service]
Type=exec
ExecStartPre=-{program} node site --once
ExecStart={program} node site
Restart=always
RestartSec=1

[Install]
WantedBy=multi-user.target
"
    )
}
