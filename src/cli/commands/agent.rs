//! `hostgate agent`.

use anyhow::{Result, bail, ensure};

use super::{
    agent_flags::{Flags, NameSource, program},
    agent_install, agent_status,
};
use crate::{
    agent::{
        Agent, Executable, install,
        job::runner,
        machine::LOOK_EVERY,
        update::{self, trial},
    },
    api::syntax,
    cli::{
        process::{Usage, stop_signal},
        target::Target,
    },
    k8s::error::explain,
};

#[derive(clap::Subcommand)]
enum Command {
    /// On the host, as root: install the agent as the systemd unit hostgate-agent, and wait until it reports. It can
    /// be repeated; without flags, the installed ones stay
    Install(Box<agent_install::Install>),
    /// On the host, as root: remove the agent, with its settings and its identity
    Uninstall(agent_install::Uninstall),
    /// On the host: show how its agent is doing, with or without a link. Exit 0 only while it reports
    Status(agent_status::Args),
}

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    pub flags: Flags,
    /// With --kubeconfig: the Cluster to bind the Host to
    #[arg(long, value_parser = syntax::object_name, conflicts_with = "bootstrap_kubeconfig")]
    cluster: Option<String>,
    /// Join, report once and exit
    #[arg(long)]
    once: bool,
}

/// First of all, since an update that is due runs in this agent's place.
fn prepare_updates(flags: &Flags) -> Option<update::Settings> {
    let program = std::env::current_exe().ok()?;
    let refusal = if trial::is_on_trial() {
        None
    } else if flags.no_updates {
        Some("it runs with --no-updates")
    } else if install::is_installed(&program) {
        if let Err(error) = trial::settle(&flags.state_dir, &program, flags.update_timeout) {
            tracing::error!("the update has failed: {}", explain(&error));
        }
        None
    } else {
        Some("`hostgate agent install` has not set it up")
    };
    Some(update::Settings { program, refusal })
}

pub async fn run(Args { command, flags, cluster, once }: Args, target: &Target) -> Result<()> {
    match command {
        Some(Command::Install(args)) => return agent_install::install(*args, target).await,
        Some(Command::Uninstall(args)) => return agent_install::uninstall(&args),
        Some(Command::Status(args)) => return agent_status::run(&args),
        None => {}
    }
    let updates = prepare_updates(&flags);
    let stop = stop_signal()?;
    let agent = Agent::new(&flags.state_dir)
        .interval(flags.interval)
        .cert_lifetime(flags.cert_lifetime)
        .name_from_serial(flags.name_from == NameSource::Serial)
        .adopt(flags.adopt)
        .run_bootstrap(flags.run_bootstrap)
        .upgrade_timeout(flags.upgrade_timeout)
        .time_limit(flags.provisioner_timeout);
    let is_plain = target.kubeconfig.is_some() || target.context.is_some() || cluster.is_some();
    let mut agent = match (flags.bootstrap_kubeconfig, is_plain) {
        (Some(_), true) => bail!(Usage("--bootstrap-kubeconfig does not go with --kubeconfig or --context")),
        (Some(path), false) => agent.bootstrap_kubeconfig(path),
        (None, true) if flags.run_bootstrap => bail!(Usage(
            "--run-bootstrap needs an identity of the host's own; give --bootstrap-kubeconfig, without --kubeconfig, \
             --context or --cluster"
        )),
        (None, true) if flags.tpm.is_some() => {
            bail!(Usage(
                "--tpm needs an identity of the host's own; give --bootstrap-kubeconfig, without --kubeconfig"
            ))
        }
        (None, true) => agent.client(target.client().await?, cluster),
        (None, false) if flags.state_dir.join("state.json").exists() => agent,
        (None, false) => bail!(Usage(
            "this host has not joined yet; give --bootstrap-kubeconfig, or --kubeconfig with --cluster"
        )),
    };
    // On trial, it has a name that it will not keep.
    agent.own_program = updates.as_ref().map(|it| it.program.clone()).filter(|_| !trial::is_on_trial());
    agent.updates = updates;
    if let Some(name) = flags.name {
        agent = agent.name(name);
    }
    if let Some(namespace) = &target.namespace {
        agent = agent.namespace(namespace);
    }
    if let Some(url) = flags.release_url {
        agent = agent.release_url(url);
    }
    if let Some(path) = flags.tpm {
        agent = agent.tpm(path);
    }
    if let Some(path) = flags.provisioner {
        let executable = Executable::new(program("provisioner", path)?, &flags.state_dir);
        agent = agent.provisioner(executable.time_limit(flags.provisioner_timeout));
    }
    if let Some(path) = flags.cleanup {
        agent = agent.cleanup(program("cleanup program", path)?);
    }
    let mut run = Box::pin(async { if once { agent.run_once().await } else { agent.run().await } });
    tokio::select! {
        outcome = &mut run => Ok(outcome?),
        () = stop => {
            if runner::a_job_may_outlive_the_agent() {
                // The job may be rebooting the box, and its success must be recorded first.
                let _ = tokio::time::timeout(LOOK_EVERY * 2, &mut run).await;
                // Dropping it would kill the job under way, which the next agent is to find.
                std::mem::forget(run);
            }
            ensure!(!once, "stopped before it had finished");
            Ok(())
        }
    }
}
