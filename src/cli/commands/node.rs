//! `hostgate node check` and `hostgate node prepare`.

use std::{env, time::Duration};

use anyhow::{Context, Result, ensure};
use axum::http::Uri;

use crate::{
    agent::{
        install,
        node::{
            changes::{self, Changes},
            check::{self, Facts, Finding, Severity},
            prepare::{self, Preparation, Program},
            proxy::Proxy,
            system::System,
        },
        site::{files::Settings, service},
    },
    api::{syntax, text::printable},
    cli::output::{Format, print, say},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// On the host: say what would keep it from being a Node. Exit 1 if `node prepare` cannot mend that
    Check(Format),
    /// On the host, as root: install containerd, kubeadm and the kubelet, and set up the kernel. It can be repeated
    Prepare(Prepare),
    /// The service hostgate-site, which a Machine's bootstrap installs
    #[command(hide = true)]
    Site {
        /// Only put the name and the address in place
        #[arg(long)]
        once: bool,
    },
}

#[derive(clap::Args)]
pub struct Prepare {
    /// The version of kubeadm, the kubelet and kubectl, such as v1.34.3
    #[arg(long, value_name = "VERSION", value_parser = version)]
    kubernetes_version: String,
    /// Kubernetes' releases, or a mirror with VERSION/bin/linux/ARCH/PROGRAM and PROGRAM.sha256
    #[arg(long, value_name = "URL", default_value = prepare::DEFAULT_RELEASE_URL, value_parser = url)]
    release_url: String,
    /// Fetch these programs, and neither check nor change anything else: for an upgrade of a running Node
    #[arg(long, value_name = "PROGRAMS", value_enum, value_delimiter = ',')]
    only: Vec<Program>,
    /// How long to wait for a mirror that gives nothing, or for a package lock that another program holds
    #[arg(long, default_value = "5m", value_parser = syntax::duration)]
    timeout: Duration,
}

fn version(text: &str) -> Result<String, String> {
    syntax::version(text)
        .map(|version| syntax::with_v(&version))
        .map_err(|_| "write it in full, as in v1.34.3".into())
}

pub fn url(text: &str) -> Result<String, String> {
    let is_valid = text.parse::<Uri>().is_ok_and(|url| matches!(url.scheme_str(), Some("http" | "https")));
    is_valid.then(|| text.into()).ok_or("write it as https://HOST/PATH, or with http".into())
}

pub async fn run(command: Command) -> Result<()> {
    let system = System::default();
    match command {
        Command::Check(format) => check(&system, &format),
        Command::Prepare(args) => prepare(system, args).await.context(prepare::FAILURE),
        Command::Site { once: true } => service::mend(&system, &Settings::read(&system)?),
        Command::Site { once: false } => {
            match service::run(system.clone(), Settings::read(&system)?).await? {}
        }
    }
}

fn facts(system: &System) -> Facts {
    let mut facts = Facts::of(system);
    let is_a_bootstrap = env::var_os(changes::FOLDER_VARIABLE).is_some();
    let is_kubeadms = facts.trace.as_ref().is_some_and(|trace| trace.starts_with("kubeadm"));
    // The Node that hostgate has built here is not another Kubernetes, and has a right to its ports.
    if facts.trace.is_some()
        && (is_a_bootstrap
            || install::has_built_a_node()
            || (is_kubeadms && facts.running.is_some() && prepare::is_prepared(system)))
    {
        facts.trace = None;
        facts.running = None;
        facts.ports_in_use.clear();
    }
    facts
}

fn check(system: &System, format: &Format) -> Result<()> {
    let mut findings = check::judge(&facts(system));
    if system.is_read_only(install::STATE_DIR) {
        findings.splice(..0, Finding::state_disk(&format!("{} is read-only", install::STATE_DIR)));
    }
    let as_text = |findings: &Vec<Finding>| {
        let shown = |it: &Finding| {
            format!(
                "{:<9} {}: {}\n          fix: {}\n",
                it.severity.to_string(),
                it.reason,
                printable(&it.message, 500),
                it.fix
            )
        };
        Ok(if findings.is_empty() {
            "this box is ready to be a Node\n".into()
        } else {
            findings.iter().map(shown).collect()
        })
    };
    print(&format.render(&findings, as_text)?)?;
    let blocking = findings.iter().filter(|finding| finding.severity == Severity::Blocking).count();
    ensure!(blocking == 0, "{blocking} finding(s) cannot be mended by `hostgate node prepare`");
    Ok(())
}

async fn prepare(system: System, args: Prepare) -> Result<()> {
    system.ensure_root_and_systemd()?;
    let folder = env::var_os(changes::FOLDER_VARIABLE).map(Into::into);
    let preparation = Preparation {
        changes: Changes::new(system.clone(), folder),
        version: args.kubernetes_version,
        release_url: args.release_url,
        proxy: Proxy::of_the_box(&system).await,
        patience: args.timeout,
    };
    if !args.only.is_empty() {
        return preparation.fetch(&args.only);
    }
    preparation.run(&facts(&system))?;
    say(&format!("this box is prepared for Kubernetes {}", preparation.version))
}
