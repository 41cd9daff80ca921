//! `hostgate host`.

mod approve;
mod handover;
pub mod list;
mod reset;

use anyhow::Result;
use jiff::Timestamp;
use kube::Client;

use super::{
    output::{remark, say},
    target::Target,
};
use crate::{
    api::{names::TOKEN_GROUP, subject::ObjectKey, syntax},
    approver::token::store,
    claims, hosts,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List Hosts
    List(list::Args),
    /// Approve the pending request of a host with a --manual token
    Approve(Name),
    /// Ban a Host's name, and withdraw its certificate
    Revoke(Name),
    /// Clear a Host's identity for a re-imaged or replaced machine, and print a one-use bootstrap kubeconfig
    Reset(reset::Args),
    /// Return a Host to the pool, without its plan
    Unbind(Name),
    /// Order a Host without a live Machine to wipe what it ran
    Clean(Name),
    /// Tell hosts of another API server, address or CA, which they turn to once this one no longer accepts them
    Handover(handover::Args),
}

#[derive(clap::Args)]
pub struct Name {
    /// The Host's name
    #[arg(value_parser = syntax::object_name)]
    name: String,
}

impl Name {
    fn key(&self, client: &Client) -> ObjectKey {
        ObjectKey::new(client.default_namespace(), &self.name)
    }
}

pub async fn run(command: Command, target: &Target) -> Result<()> {
    let client = target.client().await?;
    match command {
        Command::List(args) => list::run(&args, &client).await,
        Command::Approve(name) => approve::run(&client, &name.key(&client)).await,
        Command::Revoke(name) => revoke(&client, &name.key(&client)).await,
        Command::Reset(args) => reset::run(&args, &client, target).await,
        Command::Unbind(name) => unbind(&client, &name.key(&client)).await,
        Command::Handover(args) => handover::run(&args, &client, target).await,
        Command::Clean(name) => clean(&client, &name.key(&client)).await,
    }
}

async fn revoke(client: &Client, key: &ObjectKey) -> Result<()> {
    let token_ids = hosts::revoke::revoke(client, key).await?;
    say(&format!("host {key} revoked"))?;
    for id in token_ids {
        let finding = match store::read(client, &id, TOKEN_GROUP).await {
            Ok(Ok(token)) if !token.has_expired(Timestamp::now()) && !token.scope.recover_only => "",
            Err(_) => "cannot tell whether ",
            Ok(_) => continue,
        };
        remark(&format!(
            "warning: {finding}its token {id} is still live; the machine may hold it, and can use it to ask \
             for other names. Run: hostgate token revoke {id}"
        ));
    }
    Ok(())
}

async fn unbind(client: &Client, key: &ObjectKey) -> Result<()> {
    if let Some(cluster) = claims::unbind(client, key).await? {
        remark(&format!(
            "warning: the machine may still run the Cluster {cluster}; hostgate does not wipe it"
        ));
    }
    say(&format!("host {key} is in the pool, unbound"))
}

async fn clean(client: &Client, key: &ObjectKey) -> Result<()> {
    match claims::clean::order(client, key).await? {
        true => say(&format!("host {key} is ordered to clean itself, and is Dirty until it has")),
        false => say(&format!("host {key} has nothing to clean")),
    }
}
