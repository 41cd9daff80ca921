//! `hostgate host`.

mod answer;
mod get;
mod handover;
mod import;
pub mod list;
mod logs;
mod names;
mod requests;
mod reset;
mod revoke;
mod update;

use anyhow::Result;
use kube::Client;

use self::names::One;
use crate::{
    api::manual_approval::Decision,
    cli::{
        results::{Done, Results},
        target::Target,
    },
    server::pool::{clean, unbind},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List Hosts
    List(list::Args),
    /// Show all about one Host
    Get(One),
    /// Print the end of a box's log: the agent's journal, a unit's, or the output of a bootstrap or an upgrade
    Logs(logs::Args),
    /// Have agents replace themselves with the gateway's binary: one first, then in batches, up to the first failure
    Update(update::Args),
    /// Make or update Hosts from a CSV file with the columns name (or serial), cluster, labels and tpm
    Import(import::Args),
    /// List the joins that are pending or were lately denied, with what each box says of itself
    Requests(requests::Args),
    /// Approve the pending requests of hosts with a --manual token
    Approve(answer::Approve),
    /// Deny pending requests. The box can ask again, until its name or its token is revoked
    Deny(answer::Deny),
    /// Ban the names of Hosts, and withdraw their certificates
    Revoke(revoke::Args),
    /// Clear a Host's identity for a re-imaged or replaced machine, and print a one-use bootstrap kubeconfig
    Reset(reset::Args),
    /// Return a Host to the pool, without its plan
    Unbind(One),
    /// Order a Host without a live Machine to wipe what it ran
    Clean(One),
    /// Move hosts to the gateway or back, or tell them of another cluster, address or CA to turn to when this one fails
    Handover(handover::Args),
}

pub async fn run(command: Command, target: &Target) -> Result<()> {
    let client = target.client().await?;
    match command {
        Command::List(args) => list::run(&args, &client).await,
        Command::Get(args) => get::run(&args, &client).await,
        Command::Logs(args) => logs::run(&args, &client).await,
        Command::Update(args) => update::run(&args, &client).await,
        Command::Import(args) => import::run(&args, &client).await,
        Command::Requests(args) => requests::run(&args, &client).await,
        Command::Approve(args) => answer::run(Decision::Approve, &args.names, &args.choice, &client).await,
        Command::Deny(args) => answer::run(Decision::Deny, &args.names, &args.choice, &client).await,
        Command::Revoke(args) => revoke::run(&args, &client).await,
        Command::Reset(args) => reset::run(&args, &client, target).await,
        Command::Handover(args) => handover::run(&args, &client, target).await,
        Command::Unbind(args) => unbind(&args, &client).await,
        Command::Clean(args) => clean(&args, &client).await,
    }
}

async fn unbind(One { name, format }: &One, client: &Client) -> Result<()> {
    let key = &name.key(client);
    let warning = unbind::unbind(client, key)
        .await?
        .map(|cluster| format!("the machine may still run the Cluster {cluster}; hostgate does not wipe it"));
    Results::only(
        format,
        key,
        Done::new("unbound", format!("host {key} is in the pool, unbound")).warning(warning),
    )
}

async fn clean(One { name, format }: &One, client: &Client) -> Result<()> {
    let key = &name.key(client);
    let done = if clean::order(client, key).await? {
        Done::new("ordered", format!("host {key} is ordered to clean itself, and is Dirty until it has"))
    } else {
        Done::new("unchanged", format!("host {key} has nothing to clean"))
    };
    Results::only(format, key, done)
}
