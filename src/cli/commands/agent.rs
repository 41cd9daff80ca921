//! `hostgate agent`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, bail, ensure};

use super::{agent_status, serve::at_least};
use crate::{
    agent::{Agent, Executable, job::runner, machine::LOOK_EVERY},
    api::syntax,
    cli::{
        logging::LogFormat,
        process::{Usage, stop_signal},
        target::Target,
    },
};

#[derive(clap::Subcommand)]
enum Command {
    /// On the host: show how its agent is doing, with or without a link. Exit 0 only while it reports
    Status(agent_status::Args),
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum NameSource {
    Hostname,
    Serial,
}

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// The file from `hostgate token create`. It is needed only to join, and to recover after expiry
    #[arg(long, value_name = "FILE", conflicts_with = "cluster")]
    bootstrap_kubeconfig: Option<PathBuf>,
    /// With --kubeconfig: the Cluster to bind the Host to
    #[arg(long, value_parser = syntax::object_name)]
    cluster: Option<String>,
    /// Where the key, the certificate and the applied plan are kept
    #[arg(long, default_value = "/var/lib/hostgate", value_name = "DIR")]
    state_dir: PathBuf,
    /// The Host's name [default: by --name-from]
    #[arg(long)]
    name: Option<String>,
    /// What names the Host, without --name. A placeholder such as localhost never does
    #[arg(long, value_enum, default_value = "hostname")]
    name_from: NameSource,
    /// Make and keep the keys in this TPM: a device such as /dev/tpmrm0, or a Unix socket that speaks the same
    #[arg(long, value_name = "PATH")]
    tpm: Option<PathBuf>,
    /// The time between reports
    #[arg(long, default_value = "30s", value_parser = syntax::duration)]
    interval: Duration,
    /// The certificate lifetime to ask for; at least 10m
    #[arg(long, default_value = "365d", value_parser = at_least::<600>)]
    cert_lifetime: Duration,
    /// A program to run for each new plan, which it gets as JSON on stdin
    #[arg(long, value_name = "PATH")]
    provisioner: Option<PathBuf>,
    /// Let a Cluster API Machine claim this host, and run its bootstrap data as root. The host then gets no plan
    #[arg(long, conflicts_with_all = ["provisioner", "adopt"])]
    run_bootstrap: bool,
    /// A program that undoes the bootstrap or the plan, on hostgate's order [default with --run-bootstrap: kubeadm
    /// reset --force]
    #[arg(long, value_name = "PATH")]
    cleanup: Option<PathBuf>,
    /// How long the provisioner, a bootstrap or a cleanup may run
    #[arg(long, default_value = "30m", value_parser = syntax::duration)]
    provisioner_timeout: Duration,
    /// Record the first plan as applied without provisioning, on a machine that already runs it. Once the host has
    /// reported, this is remembered
    #[arg(long)]
    adopt: bool,
    /// Join, report once and exit
    #[arg(long)]
    once: bool,
    /// The form of the log
    #[arg(long, value_enum, default_value = "text")]
    pub log_format: LogFormat,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    if let Some(Command::Status(args)) = &args.command {
        return agent_status::run(args);
    }
    let stop = stop_signal()?;
    let agent = Agent::new(&args.state_dir)
        .interval(args.interval)
        .cert_lifetime(args.cert_lifetime)
        .name_from_serial(args.name_from == NameSource::Serial)
        .adopt(args.adopt)
        .run_bootstrap(args.run_bootstrap)
        .time_limit(args.provisioner_timeout);
    let is_plain = target.kubeconfig.is_some() || target.context.is_some() || args.cluster.is_some();
    let mut agent = match (args.bootstrap_kubeconfig, is_plain) {
        (Some(_), true) => bail!(Usage("--bootstrap-kubeconfig does not go with --kubeconfig or --context")),
        (Some(path), false) => agent.bootstrap_kubeconfig(path),
        (None, true) if args.run_bootstrap => bail!(Usage(
            "--run-bootstrap needs an identity of the host's own; give --bootstrap-kubeconfig, without --kubeconfig, \
             --context or --cluster"
        )),
        (None, true) if args.tpm.is_some() => {
            bail!(Usage(
                "--tpm needs an identity of the host's own; give --bootstrap-kubeconfig, without --kubeconfig"
            ))
        }
        (None, true) => agent.client(target.client().await?, args.cluster),
        (None, false) if args.state_dir.join("state.json").exists() => agent,
        (None, false) => bail!(Usage(
            "this host has not joined yet; give --bootstrap-kubeconfig, or --kubeconfig with --cluster"
        )),
    };
    if let Some(name) = args.name {
        agent = agent.name(name);
    }
    if let Some(namespace) = &target.namespace {
        agent = agent.namespace(namespace);
    }
    if let Some(path) = args.tpm {
        agent = agent.tpm(path);
    }
    if let Some(path) = args.provisioner {
        let executable = Executable::new(program("provisioner", path)?, &args.state_dir);
        agent = agent.provisioner(executable.time_limit(args.provisioner_timeout));
    }
    if let Some(path) = args.cleanup {
        agent = agent.cleanup(program("cleanup program", path)?);
    }
    let mut run = Box::pin(async { if args.once { agent.run_once().await } else { agent.run().await } });
    tokio::select! {
        outcome = &mut run => Ok(outcome?),
        () = stop => {
            if runner::a_job_may_outlive_the_agent() {
                // The job may be rebooting the box, and its success must be recorded first.
                let _ = tokio::time::timeout(LOOK_EVERY * 2, &mut run).await;
                // Dropping it would kill the job under way, which the next agent is to find.
                std::mem::forget(run);
            }
            ensure!(!args.once, "stopped before it had finished");
            Ok(())
        }
    }
}

fn program(role: &str, path: PathBuf) -> Result<PathBuf> {
    ensure!(path.is_file(), "the {role} {} is not a file; give its path, without arguments", path.display());
    Ok(std::path::absolute(path)?)
}
