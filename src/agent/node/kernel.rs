//! The kernel's modules, settings and swap, as a Node needs them now and after each boot.

use std::fs;

use anyhow::{Context, Result};

use super::{
    changes::{Change, Changes},
    system::System,
};

const MODULES: [&str; 2] = ["overlay", "br_netfilter"];
/// Not IPv6's forwarding, which would make the box ignore its router's announcements.
const SYSCTLS: [&str; 3] =
    ["net.ipv4.ip_forward", "net.bridge.bridge-nf-call-iptables", "net.bridge.bridge-nf-call-ip6tables"];
/// zram and swap partitions that systemd finds are in no fstab.
const NO_SWAP: (&str, &str) = (
    "/etc/systemd/system/kubelet.service.d/zz-hostgate-swap.conf",
    "[Unit]\nAfter=swap.target\n\n[Service]\nExecStartPre=-/sbin/swapoff --all\n",
);

#[derive(Clone, Copy, PartialEq)]
pub enum Module {
    Loaded,
    Loadable,
    Missing,
}

pub fn module(system: &System, name: &str) -> Module {
    let is_built_in = match name {
        "overlay" => system.read("/proc/filesystems").contains("\toverlay\n"),
        _ => system.has("/proc/sys/net/bridge"),
    };
    if is_built_in || system.has(format!("/sys/module/{name}")) {
        return Module::Loaded;
    }
    let release = system.read("/proc/sys/kernel/osrelease");
    let known = system.read(format!("/lib/modules/{}/modules.dep", release.trim()));
    if known.contains(&format!("/{name}.ko")) { Module::Loadable } else { Module::Missing }
}

pub fn has_swap(system: &System) -> bool {
    has_active_swap(system) || system.read("/etc/fstab").lines().any(is_swap_entry)
}

fn has_active_swap(system: &System) -> bool {
    system.read("/proc/swaps").lines().count() > 1
}

fn is_swap_entry(line: &str) -> bool {
    !line.trim_start().starts_with('#') && line.split_whitespace().nth(2) == Some("swap")
}

/// Paths and contents, for later boots.
pub fn files(system: &System) -> Vec<(&'static str, String)> {
    let modules = MODULES.iter().filter(|name| module(system, name) != Module::Missing);
    let mut files = vec![
        ("/etc/modules-load.d/hostgate.conf", modules.map(|name| format!("{name}\n")).collect()),
        // After `99-sysctl.conf`, in which hardened systems turn forwarding off. A dash lets a setting be missing.
        ("/etc/sysctl.d/99-zz-hostgate.conf", SYSCTLS.map(|name| format!("-{name} = 1\n")).concat()),
    ];
    files.extend(has_swap(system).then(|| (NO_SWAP.0, NO_SWAP.1.into())));
    files
}

pub fn tune(changes: &Changes) -> Result<()> {
    let system = &changes.system;
    for name in MODULES.into_iter().filter(|name| module(system, name) == Module::Loadable) {
        system.run("modprobe", &[name])?;
    }
    for name in SYSCTLS {
        let file = format!("/proc/sys/{}", name.replace('.', "/"));
        let (path, value) = (system.path(&file), system.read(&file));
        if path.exists() && value.trim() != "1" {
            // It is not undone before the next boot: Docker or a VPN may have come to rely on it.
            fs::write(path, "1").with_context(|| format!("cannot set {name}"))?;
        }
    }
    if has_swap(system) {
        tracing::info!("turning swap off");
        changes.note(&Change::SwapOff)?;
        if system.has("/etc/fstab") {
            changes.comment_out(&system.path("/etc/fstab"), is_swap_entry)?;
        }
        if has_active_swap(system) {
            system.run("swapoff", &["--all"]).context("cannot turn swap off")?;
        }
    }
    Ok(())
}
