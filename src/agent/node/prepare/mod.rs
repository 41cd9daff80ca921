//! Makes a stock Linux ready for kubeadm. Each step first looks whether it is needed, so a run can be cut off anywhere.

mod download;
mod kubelet;

use std::{fs, path::Path, thread, time::Duration};

use anyhow::{Context, Result, bail};

use self::download::Mirror;
use super::{
    changes::{Change, Changes},
    check::{self, Facts, Severity},
    containerd::{self, Runtime},
    kernel,
    packages::{self, Packages},
    proxy::Proxy,
    system::System,
};
use crate::crypto::private_file::remove_file;

/// How its errors begin, by which the agent finds them in a bootstrap's output.
pub const FAILURE: &str = "cannot prepare this box";
/// Files have changed, and systemd has not been told. A reboot tells it too.
const RELOAD_IS_DUE: &str = "/run/hostgate-prepare.reload";
/// That of the last `node prepare`, for upgrades. It can hold a password.
const RELEASE_URL: &str = "/etc/hostgate/release-url";
pub const DEFAULT_RELEASE_URL: &str = "https://dl.k8s.io/release";
const CA_CERTIFICATES: [&str; 2] = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Program {
    Kubeadm,
    Kubelet,
    Kubectl,
}

pub struct Preparation {
    pub changes: Changes,
    /// Such as `v1.34.3`.
    pub version: String,
    pub release_url: String,
    pub proxy: Option<Proxy>,
    pub patience: Duration,
}

/// Whether `node prepare` has been here, so that a kubelet on this box is expected.
pub fn is_prepared(system: &System) -> bool {
    system.has(kubelet::DROP_IN)
}

/// Where this box got its Kubernetes.
pub fn release_url(system: &System) -> String {
    Some(system.read(RELEASE_URL).trim()).filter(|url| !url.is_empty()).unwrap_or(DEFAULT_RELEASE_URL).into()
}

impl Preparation {
    pub fn run(&self, facts: &Facts) -> Result<()> {
        let mut blocking = check::judge(facts);
        blocking.retain(|finding| finding.severity == Severity::Blocking);
        if !blocking.is_empty() {
            let causes = Vec::from_iter(blocking.iter().map(|finding| finding.for_a_report().to_string()));
            bail!("{}; nothing was changed", causes.join("; "));
        }
        let (system, has_containerd) = (&self.changes.system, facts.runtime != Runtime::CriO);
        self.install_packages(facts)?;
        self.fetch(&[Program::Kubeadm, Program::Kubelet, Program::Kubectl])?;
        if release_url(system) != self.release_url {
            self.changes.update(&system.path(RELEASE_URL), &format!("{}\n", self.release_url), 0o600)?;
        }

        let program = system.find("kubelet").context("the kubelet is gone")?;
        let own = kernel::files(system).into_iter().chain(kubelet::files(&program));
        let mut files = Vec::from_iter(own.map(|(path, content)| (path.to_owned(), content)));
        if has_containerd {
            // Only its process tells which settings it reads. If those keep it from starting, they are mended next.
            self.changes.enable("containerd")?;
            let _ = containerd::start(system, "start");
            containerd::copy_cni_programs(system)?;
            files.extend(containerd::files(system, self.proxy.as_ref())?);
        }
        self.write(files, has_containerd)?;
        kernel::tune(&self.changes)?;
        self.changes.enable("kubelet")?;
        if has_containerd {
            containerd::start(system, "start")?;
            // What an imported file undoes shows only now.
            if facts.runtime != Runtime::Fit
                && let Runtime::Unreadable(why) = containerd::inspect(system)
            {
                bail!(why);
            }
        }
        Ok(())
    }

    /// A box that lacks nothing may have no mirror of packages, so the useful ones only come with needed ones.
    fn install_packages(&self, facts: &Facts) -> Result<()> {
        let system = &self.changes.system;
        let lacks = |program| system.find(program).is_none();
        let lacks_certificates = !CA_CERTIFICATES.iter().any(|file| system.has(file));
        let needed = [
            ("containerd", facts.runtime == Runtime::Missing),
            ("containernetworking-plugins", !containerd::has_cni_programs(system)),
            ("iptables", lacks("iptables")),
            ("iproute2", lacks("ip")),
            ("ca-certificates", lacks_certificates),
        ];
        let useful =
            [("conntrack", lacks("conntrack")), ("nftables", lacks("nft")), ("kmod", lacks("modprobe"))];
        let is_due = needed.iter().any(|(_, is_missing)| *is_missing) && packages::manager(system).is_some();
        let missing = needed.into_iter().chain(useful).filter(|(_, is_missing)| *is_missing && is_due);
        let packages = Packages { system, proxy: self.proxy.as_ref(), patience: self.patience };
        packages.install(&Vec::from_iter(missing.map(|(name, _)| name)))
    }

    /// Those that the box has in this version stay, so that it needs no network for them.
    pub fn fetch(&self, programs: &[Program]) -> Result<()> {
        let (system, version) = (&self.changes.system, &self.version);
        let are_there = thread::scope(|scope| {
            let asked = Vec::from_iter(
                programs.iter().map(|it| scope.spawn(|| it.has_version(system, <&str>::from(*it), version))),
            );
            Vec::from_iter(asked.into_iter().map(|answer| answer.join().unwrap_or(false)))
        });
        for (program, _) in programs.iter().zip(are_there).filter(|(_, is_there)| !is_there) {
            self.fetch_to(*program, &system.path(system.program_folder()).join(<&str>::from(program)))?;
        }
        Ok(())
    }

    pub fn fetch_to(&self, program: Program, target: &Path) -> Result<()> {
        let (name, version) = (<&str>::from(program), &self.version);
        let architecture = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        let url = format!("{}/{version}/bin/linux/{architecture}", self.release_url.trim_end_matches('/'));
        tracing::info!("fetching {name} {version}");
        Mirror::new(url, self.proxy.as_ref(), self.patience)?.fetch(name, target)?;
        self.changes.system.relabel(target)
    }

    fn write(&self, mut files: Vec<(String, String)>, has_containerd: bool) -> Result<()> {
        let (system, is_due) = (&self.changes.system, self.changes.system.path(RELOAD_IS_DUE));
        files.retain(|(path, content)| !system.has(path) || system.read(path) != *content);
        if files.is_empty() && !is_due.exists() {
            return Ok(());
        }
        fs::write(&is_due, "").with_context(|| format!("cannot write {RELOAD_IS_DUE}"))?;
        self.changes.note(&Change::Configured("containerd".into()))?;
        for (path, content) in files {
            tracing::info!("writing {path}");
            let mode = if path == containerd::PROXY_FILE { 0o600 } else { 0o644 };
            self.changes.update(&system.path(path), &content, mode)?;
        }
        system.systemctl(&["daemon-reload"])?;
        if has_containerd {
            containerd::start(system, "restart")?;
        }
        remove_file(&is_due)
    }
}

impl Program {
    /// `file` is a name to look for, or a whole path.
    pub fn has_version(self, system: &System, file: &str, version: &str) -> bool {
        let arguments: &[&str] = match self {
            Self::Kubeadm => &["version", "--output=short"],
            Self::Kubelet => &["--version"],
            Self::Kubectl => &["version", "--client"],
        };
        let said = system.run(file, arguments).unwrap_or_default();
        said.lines().next().and_then(|line| line.split(' ').next_back()) == Some(version)
    }
}
