//! The container runtime: whether a kubelet can use it, and the files that make it so.

mod settings;

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use anyhow::{Context, Result, anyhow, ensure};

use self::settings::{CNI_PROGRAMS, Fitted, fit};
use super::{
    proxy::{Proxy, without_logins},
    system::{System, environment_line, names_in},
};
use crate::{api::text::printable, crypto::private_file::write_with_mode};

const SETTINGS: &str = "/etc/containerd/config.toml";
const SETTINGS_DROP_IN: &str = "/etc/systemd/system/containerd.service.d/zz-hostgate.conf";
const PROXY_DROP_IN: &str = "/etc/systemd/system/containerd.service.d/zz-hostgate-proxy.conf";
/// Any user can read a unit's `Environment=`, but not this.
pub const PROXY_FILE: &str = "/etc/containerd/hostgate-proxy.env";
/// Where Debian's and Red Hat's packages put the CNI programs.
const PACKAGED_CNI_PROGRAMS: [&str; 2] = ["/usr/lib/cni", "/usr/libexec/cni"];
/// A CNI program inherits containerd's proxy, and calls Services by address. Registries are called by name.
const PRIVATE_RANGES: [&str; 5] =
    ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"];

#[derive(Clone, PartialEq)]
pub enum Runtime {
    Missing,
    /// Its defaults suit a kubelet, and kubeadm could not choose between it and containerd.
    CriO,
    Unreadable(String),
    Unfit(Vec<&'static str>),
    Fit,
}

pub fn inspect(system: &System) -> Runtime {
    if system.find("containerd").is_none() {
        return if system.find("crio").is_some() { Runtime::CriO } else { Runtime::Missing };
    }
    match faults(system, &settings_path(&command_line(system))) {
        Err(error) => Runtime::Unreadable(without_logins(&format!("{error:#}"))),
        Ok(faults) if faults.is_empty() => Runtime::Fit,
        Ok(faults) => Runtime::Unfit(faults),
    }
}

/// Those that an edit of this file mends. Any other is an error.
fn faults(system: &System, path: &str) -> Result<Vec<&'static str>> {
    let Fitted { text, faults, .. } = fitted(system, path)?;
    if !system.has(path) {
        return Ok(faults);
    }
    let in_effect = system.run("containerd", &["--config", path, "config", "dump"]);
    let in_effect = in_effect.with_context(|| format!("containerd refuses its {path}"))?;
    if faults.is_empty() && text.lines().any(|line| line.trim_start().starts_with("imports")) {
        let undone = fit(&in_effect)?.faults;
        ensure!(
            undone.is_empty(),
            "containerd {}, since a file that {path} imports replaces the CRI's settings; it too needs \
             SystemdCgroup = true and bin_dir = \"{CNI_PROGRAMS}\"",
            undone.join(", and ")
        );
    }
    Ok(faults)
}

/// `verb` is `start` or `restart`.
pub fn start(system: &System, verb: &str) -> Result<()> {
    // After a few failures, systemd refuses to try again.
    let _ = system.systemctl(&["reset-failed", "containerd"]);
    system.systemctl(&[verb, "containerd"]).map(drop).map_err(|error| {
        let said = system.run("journalctl", &["--output=cat", "--lines=1", "--identifier=containerd"]);
        let said = said.ok().filter(|said| !said.trim().is_empty()).unwrap_or(error.to_string());
        anyhow!("containerd does not start: {}", printable(&without_logins(said.trim()), 400))
    })
}

/// Of the unit's process. It is empty while that does not run.
fn command_line(system: &System) -> Vec<String> {
    let process =
        system.systemctl(&["show", "--value", "--property=MainPID", "containerd"]).unwrap_or_default();
    system.read(format!("/proc/{}/cmdline", process.trim())).split_terminator('\0').map(Into::into).collect()
}

/// Flatcar's unit names a file under `/usr`.
fn settings_path(command_line: &[String]) -> String {
    let mut words = command_line.iter().flat_map(|word| word.splitn(2, '='));
    words.find(|word| ["--config", "-c"].contains(word)).and(words.next()).unwrap_or(SETTINGS).into()
}

fn fitted(system: &System, path: &str) -> Result<Fitted> {
    let text = if system.has(path) { fs::read_to_string(system.path(path)) } else { Ok(String::new()) };
    text.map_err(Into::into)
        .and_then(|text| fit(&text))
        .with_context(|| format!("cannot use containerd's {path}"))
}

/// The paths and contents of the files that it needs. containerd must be running, if it can.
pub fn files(system: &System, proxy: Option<&Proxy>) -> Result<Vec<(String, String)>> {
    let command_line = command_line(system);
    let (path, mut files) = (settings_path(&command_line), Vec::new());
    let Fitted { text, faults, .. } = fitted(system, &path)?;
    faults.iter().for_each(|fault| tracing::info!("containerd {fault}"));
    if !faults.is_empty() && path != SETTINGS && system.is_read_only(&path) {
        let start = command_line.join(" ").replace(&path, SETTINGS);
        files.push((SETTINGS_DROP_IN.into(), format!("[Service]\nExecStart=\nExecStart={start}\n")));
        files.push((SETTINGS.into(), text));
    } else if !faults.is_empty() {
        files.push((path, text));
    }
    if let Some(proxy) = proxy.filter(|_| !has_own_proxy(system)) {
        files.push((PROXY_FILE.into(), proxy_variables(proxy.clone())));
        files.push((PROXY_DROP_IN.into(), format!("[Service]\nEnvironmentFile=-{PROXY_FILE}\n")));
    }
    Ok(files)
}

fn has_own_proxy(system: &System) -> bool {
    let variables = system.systemctl(&["show", "--property=Environment", "containerd"]);
    variables.unwrap_or_default().to_uppercase().contains("HTTPS_PROXY=")
}

fn proxy_variables(mut proxy: Proxy) -> String {
    // They are among the private ranges, and come and go with DHCP and the network plugin.
    let is_private = |entry: &String| {
        let entry = entry.parse::<ipnet::IpNet>().map(|it| it.addr()).ok().or(entry.parse().ok());
        let ranges = PRIVATE_RANGES.iter().filter_map(|range| range.parse::<ipnet::IpNet>().ok());
        ranges.into_iter().any(|range| entry.is_some_and(|entry| range.contains(&entry)))
    };
    proxy.exempt.retain(|entry| !is_private(entry));
    proxy.exempt(PRIVATE_RANGES.map(String::from));
    let line = |(name, value): (String, String)| environment_line(&name, &value);
    proxy.variables().into_iter().map(line).collect()
}

pub fn has_cni_programs(system: &System) -> bool {
    PACKAGED_CNI_PROGRAMS.iter().chain([&CNI_PROGRAMS]).any(|folder| system.has(format!("{folder}/loopback")))
}

/// containerd needs `loopback`, and flannel brings neither that nor `bridge`.
///
/// These are copies, since a plugin that installs its own would write through a link into the package's.
pub fn copy_cni_programs(system: &System) -> Result<()> {
    let owners = fitted(system, &settings_path(&command_line(system)))?.old_cni_programs;
    let target = system.path(CNI_PROGRAMS);
    for source in owners.as_deref().into_iter().chain(PACKAGED_CNI_PROGRAMS).map(|folder| system.path(folder))
    {
        for name in names_in(&source).iter().filter(|name| !target.join(name).exists()) {
            copy(system, &source.join(name), &target.join(name))
                .with_context(|| format!("cannot copy {name} into {CNI_PROGRAMS}"))?;
        }
    }
    Ok(())
}

fn copy(system: &System, from: &Path, to: &Path) -> Result<()> {
    if from.is_file() {
        fs::create_dir_all(to.parent().unwrap_or(to))?;
        write_with_mode(to, &fs::read(from)?, from.metadata()?.permissions().mode() & 0o755)?;
        system.relabel(to)?;
    }
    Ok(())
}
