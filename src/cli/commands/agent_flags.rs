//! The flags that `hostgate agent` and `hostgate agent install` share.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, ensure};

use super::serve::at_least;
use crate::{api::syntax, cli::logging::LogFormat};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum NameSource {
    Hostname,
    Serial,
}

#[derive(clap::Args)]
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
    /// Record the first plan as applied without provisioning, on a machine that already runs it. Once the host has
    /// reported, this is remembered
    #[arg(long)]
    pub adopt: bool,
    /// The form of the log
    #[arg(long, value_enum, default_value = "text")]
    pub log_format: LogFormat,
}

pub fn program(role: &str, path: PathBuf) -> Result<PathBuf> {
    ensure!(path.is_file(), "the {role} {} is not a file; give its path, without arguments", path.display());
    Ok(std::path::absolute(path)?)
}
