//! The command line. Results go to stdout and all else to stderr; exit 1 is a refusal or failure, 2 wrong usage.

mod check;
mod colour;
mod commands;
mod connect;
mod doctor;
mod import;
mod install;
mod join_script;
mod logging;
mod output;
mod process;
mod results;
mod rights;
mod status;
mod target;

#[cfg(test)]
mod reference;

use std::{io::Write, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use self::{
    logging::LogFormat,
    process::{Exit, Usage},
    target::Target,
};
use crate::k8s::client::install_crypto_provider;

/// Keeps new Cluster API Clusters paused until their hosts report, and admits those hosts by bootstrap token
#[derive(Parser)]
#[command(name = "hostgate", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Command {
    /// Print all that `kubectl apply -f -` needs to install hostgate
    Manifests(commands::manifests::Args),
    /// Run the webhooks, the approver and the gate
    Serve(commands::serve::Args),
    /// Make, list and revoke bootstrap tokens
    #[command(subcommand)]
    Token(commands::token::Command),
    /// Run on a host: join, report, renew and provision
    Agent(commands::agent::Args),
    /// Run on a host: check it, and make it ready for kubeadm
    #[command(subcommand)]
    Node(commands::node::Command),
    /// Print the id of this machine's TPM, for a Host's spec.tpm
    TpmId(commands::tpm_id::Args),
    /// Show Clusters and their health; with a name, all about that one
    Status(commands::status::Args),
    /// Run a command, or a shell, with a KUBECONFIG that reaches a Cluster through its tunnel
    Connect(commands::connect::Args),
    /// Look after the pool of Hosts
    #[command(subcommand)]
    Host(commands::host::Command),
    /// Release a waiting Cluster now
    Release(commands::release::Args),
    /// Show what admission would do with the Clusters in a manifest, offline
    Check(commands::check::Args),
    /// Check an installation, and name the fix for each finding
    Doctor(output::Format),
    /// Look after the gateway's CA
    #[command(subcommand)]
    Ca(commands::ca::Command),
    /// Write ca.crt, tls.crt and tls.key for `serve --tls-cert`
    Certs(commands::certs::Args),
    /// Print a completion script for a shell
    #[command(alias = "completions")]
    Completion {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Runs the `hostgate` command. It is the binary's entry point, and not part of the library's interface.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    logging::init(match &cli.command {
        Command::Serve(args) => args.log_format,
        Command::Agent(args) => args.flags.log_format,
        _ => LogFormat::Text,
    });
    install_crypto_provider();
    let mut runtime = match cli.command {
        Command::Serve(_) => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    // Each thread gets a heap of its own, so on a large node they would outgrow the Pod's memory.
    runtime.worker_threads(std::thread::available_parallelism().map_or(1, usize::from).min(4));
    let outcome =
        runtime.enable_all().build().map_err(Into::into).and_then(|runtime| runtime.block_on(run(cli)));
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if let Some(Exit(code)) = error.downcast_ref() {
        return ExitCode::from(*code);
    }
    if !output::is_closed_pipe(&error) {
        let _ = writeln!(std::io::stderr(), "error: {}", rights::explain_to_a_person(&error));
    }
    ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
}

async fn run(Cli { command, target }: Cli) -> Result<()> {
    match command {
        Command::Manifests(args) => commands::manifests::run(args),
        Command::Serve(args) => commands::serve::run(args, &target).await,
        Command::Token(command) => commands::token::run(command, &target).await,
        Command::Agent(args) => commands::agent::run(args, &target).await,
        Command::Node(command) => commands::node::run(command).await,
        Command::TpmId(args) => commands::tpm_id::run(&args),
        Command::Status(args) => commands::status::run(args, &target).await,
        Command::Connect(args) => commands::connect::run(args, &target).await,
        Command::Host(command) => commands::host::run(command, &target).await,
        Command::Release(args) => commands::release::run(args, &target).await,
        Command::Check(args) => commands::check::run(&args),
        Command::Doctor(format) => commands::doctor::run(&format, &target).await,
        Command::Ca(command) => commands::ca::run(command, &target).await,
        Command::Certs(args) => commands::certs::run(&args),
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "hostgate", &mut script);
            output::print(&String::from_utf8(script)?)
        }
    }
}
