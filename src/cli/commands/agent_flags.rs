//! The flags that `hostgate agent` and `hostgate agent install` share.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::serve::at_least;
use crate::{api::syntax, cli::logging::LogFormat};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum NameSource {
    Hostname,
    Serial,
}

#[derive(clap::Parser)]
pub struct Flags {
    /// The file from `hostgate token create`. It is needed only to join, and to recover after expiry
    #[arg(long, value_name = "FILE")]
    pub bootstrap_kubeconfig: Option<PathBuf>,
    /// Where the key, the certificate and the applied plan are kept
    #[arg(long, default_value = "/var/lib/hostgate", value_name = "DIR")]
    pub state_dir: PathBuf,
    /// The Host's name [default: by --name-from]
    #[arg(long)]
    pub name: Option<String>,
    /// What names the Host, without --name. A placeholder such as localhost never does
    #[arg(long, value_enum, default_value = "hostname")]
    pub name_from: NameSource,
    /// Make and keep the keys in this TPM: a device such as /dev/tpmrm0, or a Unix socket that speaks the same
    #[arg(long, value_name = "PATH")]
    pub tpm: Option<PathBuf>,
    /// The time between reports
    #[arg(long, default_value = "30s", value_parser = syntax::duration)]
    pub interval: Duration,
    /// The certificate lifetime to ask for; at least 10m
    #[arg(long, default_value = "365d", value_parser = at_least::<600>)]
    pub cert_lifetime: Duration,
    /// A program to run for each new plan, which it gets as JSON on stdin
    #[arg(long, value_name = "PATH")]
    pub provisioner: Option<PathBuf>,
    /// Let a Cluster API Machine claim this host, and run its bootstrap data as root. The host then gets no plan
    #[arg(long, conflicts_with_all = ["provisioner", "adopt"])]
    pub run_bootstrap: bool,
    /// A program that undoes the bootstrap or the plan, on hostgate's order [default with --run-bootstrap: kubeadm
    /// reset --force]
    #[arg(long, value_name = "PATH")]
    pub cleanup: Option<PathBuf>,
    /// How long the provisioner, a bootstrap or a cleanup may run
    #[arg(long, default_value = "30m", value_parser = syntax::duration)]
    pub provisioner_timeout: Duration,
    /// How long the new API server or kubelet of an upgrade in place may take to be healthy, before the box goes back
    #[arg(long, default_value = "5m", value_parser = at_least::<1>)]
    pub upgrade_timeout: Duration,
    /// Where an upgrade in place downloads Kubernetes [default: where `node prepare` did]
    #[arg(long, value_name = "URL", value_parser = super::node::url)]
    pub release_url: Option<String>,
    /// Refuse `hostgate host update`
    #[arg(long)]
    pub no_updates: bool,
    /// How long the new binary of an update may take to have a report accepted, before the old one comes back
    #[arg(long, default_value = "5m", value_parser = syntax::duration)]
    pub update_timeout: Duration,
    /// Record the first plan as applied without provisioning, on a machine that already runs it. Once the host has
    /// reported, this is remembered
    #[arg(long)]
    pub adopt: bool,
    /// The form of the log
    #[arg(long, value_enum, default_value = "text")]
    pub log_format: LogFormat,
}

impl Flags {
    /// As a command line that works from any folder, without the bootstrap kubeconfig and the state folder.
    pub fn to_args(&self) -> Result<Vec<String>> {
        let Self {
            bootstrap_kubeconfig: _,
            state_dir: _,
            name,
            name_from,
            tpm,
            interval,
            cert_lifetime,
            provisioner,
            run_bootstrap,
            cleanup,
            provisioner_timeout,
            upgrade_timeout,
            release_url,
            no_updates,
            update_timeout,
            adopt,
            log_format,
        } = self;
        let path = |path: PathBuf| path.display().to_string();
        let checked = |role, given: &Option<PathBuf>| given.clone().map(|it| program(role, it)).transpose();
        let duration = |time: &Duration| Some(humantime::format_duration(*time).to_string().replace(' ', ""));
        let values = [
            ("name", name.clone()),
            ("name-from", name_from.to_possible_value().map(|value| value.get_name().into())),
            ("tpm", tpm.as_ref().map(std::path::absolute).transpose()?.map(path)),
            ("interval", duration(interval)),
            ("cert-lifetime", duration(cert_lifetime)),
            ("provisioner", checked("provisioner", provisioner)?.map(path)),
            ("cleanup", checked("cleanup program", cleanup)?.map(path)),
            ("provisioner-timeout", duration(provisioner_timeout)),
            ("upgrade-timeout", duration(upgrade_timeout)),
            ("release-url", release_url.clone()),
            ("update-timeout", duration(update_timeout)),
            ("log-format", log_format.to_possible_value().map(|value| value.get_name().into())),
        ];
        let values = values.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value?)));
        let switches = [("--run-bootstrap", run_bootstrap), ("--adopt", adopt), ("--no-updates", no_updates)];
        Ok(switches
            .into_iter()
            .filter(|(_, is_on)| **is_on)
            .map(|(flag, _)| flag.into())
            .chain(values)
            .collect())
    }
}

pub fn program(role: &str, path: PathBuf) -> Result<PathBuf> {
    ensure!(path.is_file(), "the {role} {} is not a file; give its path, without arguments", path.display());
    Ok(std::path::absolute(path)?)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn flags_are_read_back_as_they_were_given() {
        let given = "agent --run-bootstrap --name=a --name-from=serial --interval=90s --cert-lifetime=400d --cleanup=/bin/sh";
        let words = Flags::parse_from(given.split(' ')).to_args().unwrap();
        let read = Flags::parse_from(["agent".into()].into_iter().chain(words.clone()));
        assert_eq!((read.interval.as_secs(), read.cert_lifetime.as_secs()), (90, 400 * 86_400));
        assert!(read.run_bootstrap && read.name_from == NameSource::Serial && read.cleanup.is_some());
        assert_eq!(read.to_args().unwrap(), words);
    }
}
