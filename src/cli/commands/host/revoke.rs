//! `hostgate host revoke`.

use anyhow::Result;
use jiff::Timestamp;
use kube::Client;

use super::names::keys;
use crate::{
    api::{names::TOKEN_GROUP, subject::ObjectKey, syntax},
    cli::{
        output::Format,
        results::{Done, Results},
    },
    k8s::whoami,
    server::{approver::token::store, pool::revoke::Ban},
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The Hosts' names
    #[arg(value_name = "NAME", required = true, value_parser = syntax::object_name)]
    names: Vec<String>,
    /// Also ban a name that has no Host, by making a revoked one
    #[arg(long)]
    absent: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: &Args, client: &Client) -> Result<()> {
    let ban = Ban { client, user: whoami::username(client).await, even_if_absent: args.absent };
    let keys = keys(client, &args.names);
    let mut results = Results::new(&args.format, keys.len());
    for key in &keys {
        results.add(key, revoke(&ban, key).await)?;
    }
    results.finish("host(s) not revoked")
}

async fn revoke(ban: &Ban<'_>, key: &ObjectKey) -> Result<Done> {
    let mut warnings = Vec::new();
    for id in ban.revoke(key).await? {
        let finding = match store::read(ban.client, &id, TOKEN_GROUP).await {
            Ok(Ok(token)) if !token.has_expired(Timestamp::now()) && !token.scope.recover_only => "",
            Err(_) => "cannot tell whether ",
            Ok(_) => continue,
        };
        warnings.push(format!(
            "{}: {finding}its token {id} is still live; the machine may hold it, and can ask for any name that it \
             covers. Run: hostgate token revoke {id}",
            key.name
        ));
    }
    Ok(Done::new("revoked", format!("host {key} revoked")).warning(warnings))
}
