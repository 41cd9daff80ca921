//! `hostgate host`.

mod approve;
pub mod list;
mod reset;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::Client;

use super::{
    output::{remark, say},
    target::Target,
};
use crate::{
    api::{host::Host, identity::Identity, names::TOKEN_GROUP, subject::ObjectKey, syntax},
    approver::token::store,
    k8s::{error::is_lost_race, hosts},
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
    }
}

async fn read(client: &Client, key: &ObjectKey) -> Result<Host> {
    hosts::get(client, key)
        .await?
        .with_context(|| format!("there is no Host {key}; see `hostgate host list -A`"))
}

/// Returns the Host as it was. A report that lands in between only costs another try.
async fn change(client: &Client, key: &ObjectKey, edit: impl Fn(Host) -> Result<Host>) -> Result<Host> {
    let mut tries_left = 20;
    loop {
        let old = read(client, key).await?;
        match hosts::save(client, Some(&old), &edit(old.clone())?).await {
            Err(error) if is_lost_race(&error) && tries_left > 0 => tries_left -= 1,
            outcome => return outcome.map(|_| old),
        }
    }
}

async fn revoke(client: &Client, key: &ObjectKey) -> Result<()> {
    let old = change(client, key, |mut host| {
        host.spec.revoked = Some(true);
        // Without its keys, the old certificate stays dead even if the ban is lifted.
        host.spec.identity = host.spec.identity.map(|held| Identity { current: None, pending: None, ..held });
        Ok(host)
    });
    let identity = old.await?.spec.identity;
    say(&format!("host {key} revoked"))?;
    for id in identity.into_iter().flat_map(|held| [Some(held.token_id), held.recovery_token_id]).flatten() {
        let finding = match store::read(client, &id, TOKEN_GROUP).await {
            Ok(Ok(token)) if !token.has_expired(Timestamp::now()) => "",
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
    let old = change(client, key, |host| Ok(host.unbound())).await?;
    if let Some(cluster) = old.cluster_name().filter(|_| old.plan().is_some()) {
        remark(&format!(
            "warning: the machine may still run the Cluster {cluster}; hostgate does not wipe it"
        ));
    }
    say(&format!("host {key} is in the pool, unbound"))
}
