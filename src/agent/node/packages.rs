//! Installs packages with the distribution's package manager. They stay after a cleaning.

use std::{
    fs,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail};

use super::{
    proxy::{Proxy, without_logins},
    system::{System, output},
};
use crate::crypto::private_file::{remove_file, write_with_mode};

pub const CACHE: &str = "/var/cache/hostgate";
/// After a power cut a package's programs can be there, and the package not be whole.
const UNFINISHED: &str = "/var/cache/hostgate/installing";
const TIME_LIMIT: Duration = Duration::from_mins(20);
/// Debian's names, where Red Hat's differ.
const RED_HAT_NAMES: [(&str, &str); 2] = [("iproute2", "iproute"), ("conntrack", "conntrack-tools")];

pub struct Packages<'a> {
    pub system: &'a System,
    pub proxy: Option<&'a Proxy>,
    /// For a lock that another program holds, and for a mirror that is silent.
    pub patience: Duration,
}

/// The box's package manager, if it can install anything.
pub fn manager(system: &System) -> Option<&'static str> {
    let found = ["apt-get", "dnf", "yum"].into_iter().find(|program| system.find(program).is_some());
    found.filter(|_| !system.is_read_only("/usr/bin"))
}

impl Packages<'_> {
    /// Takes Debian's names. It also finishes what an earlier call began.
    pub fn install(&self, names: &[&str]) -> Result<()> {
        if names.is_empty() && !(self.system.has(UNFINISHED) && manager(self.system) == Some("apt-get")) {
            return Ok(());
        }
        let install = || {
            let manager =
                manager(self.system).context("this box has neither apt nor dnf, or /usr is read-only")?;
            fs::create_dir_all(self.system.path(CACHE)).with_context(|| format!("cannot make {CACHE}"))?;
            write_with_mode(&self.system.path(UNFINISHED), b"", 0o644)?;
            if manager == "apt-get" { self.by_apt(names) } else { self.by_dnf(manager, names) }
        };
        tracing::info!("installing {}", names.join(", "));
        install()
            .map_err(|error| anyhow!("cannot install packages: {}", without_logins(&format!("{error:#}"))))?;
        remove_file(&self.system.path(UNFINISHED))
    }

    fn by_apt(&self, names: &[&str]) -> Result<()> {
        let timeout = format!("-oAcquire::http::Timeout={}", self.patience.as_secs().max(1));
        let apt = |arguments: &[&str]| {
            // On a terminal of its own, dpkg's errors would not be among apt's.
            let options = ["-oDpkg::Options::=--force-confold", "-oDpkg::Use-Pty=0"];
            self.run("apt-get", &[&["--quiet", "--yes", &timeout], &options[..], arguments].concat())
        };
        // One source that fails, such as the installer's disc, need not be the one with these packages.
        let updated = match apt(&["-oAPT::Update::Error-Mode=any", "update"]) {
            Err(error) if is_locked(&error) => return Err(error),
            updated => updated,
        };
        // These finish what a power cut has interrupted. If they cannot, the installation says why.
        match self.run("dpkg", &["--force-confold", "--configure", "--pending"]) {
            Err(error) if is_locked(&error) => return Err(error),
            _ => {}
        }
        let states =
            self.system.run("dpkg-query", &["--show", "--showformat=${binary:Package} ${Status}\n"])?;
        let broken =
            states.lines().filter(|it| it.contains(" reinstreq ") || it.ends_with(" half-installed"));
        let repair = ["--no-install-recommends", "--no-remove", "--fix-broken", "--reinstall", "install"];
        let _ = apt(&Vec::from_iter(repair.into_iter().chain(broken.filter_map(|it| it.split(' ').next()))));
        if names.is_empty() {
            return Ok(());
        }
        let installed = apt(&[&["--no-install-recommends", "--no-remove", "install"], names].concat());
        installed.map_err(|error| updated.err().unwrap_or(error))
    }

    fn by_dnf(&self, program: &str, names: &[&str]) -> Result<()> {
        let renamed =
            |name: &&str| RED_HAT_NAMES.iter().find(|(debian, _)| debian == name).map(|(_, own)| *own);
        let timeout = format!("--setopt=timeout={}", self.patience.as_secs().max(1));
        let mut arguments =
            vec!["--assumeyes", "--setopt=install_weak_deps=False", "--setopt=exit_on_lock=True"];
        // A package that is not on offer is skipped: Red Hat 10 has no CNI programs, and most plugins bring their own.
        arguments.extend([&timeout, "--setopt=strict=False", "install"]);
        arguments.extend(names.iter().map(|name| renamed(name).unwrap_or(name)));
        match self.run(program, &arguments) {
            Err(error) if !error.to_string().contains("Unable to find a match") => Err(error),
            _ if names.contains(&"containerd") && self.system.find("containerd").is_none() => {
                bail!("containerd is in EPEL, and in Docker's repository; enable one of them")
            }
            _ => Ok(()),
        }
    }

    /// A box's own updates hold the lock for minutes after a boot.
    fn run(&self, program: &str, arguments: &[&str]) -> Result<()> {
        let started = Instant::now();
        loop {
            let mut command = self.system.command(program, arguments)?;
            command
                .env("DEBIAN_FRONTEND", "noninteractive")
                .envs(self.proxy.iter().flat_map(|it| it.variables()));
            match output(command, "", TIME_LIMIT) {
                Err(error) if is_locked(&error) && started.elapsed() < self.patience => {
                    sleep(Duration::from_secs(1))
                }
                Err(error) if is_locked(&error) => {
                    let waited = humantime::format_duration(self.patience);
                    return Err(
                        error.context(format!("another program has held the package lock for {waited}"))
                    );
                }
                outcome => return outcome.map(drop),
            }
        }
    }
}

fn is_locked(error: &anyhow::Error) -> bool {
    let said = format!("{error:#}");
    ["Could not get lock", "locked by another process", "already locked by", "holding the yum lock"]
        .iter()
        .any(|words| said.contains(words))
}
