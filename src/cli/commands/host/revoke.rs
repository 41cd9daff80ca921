//! `hostgate host revoke`.

use anyhow::Result;
use jiff::Timestamp;
use kube::Client;

use super::names::keys;
use crate::{
    api::{csr::Door, subject::ObjectKey, syntax},
    cli::{
        output::Format,
        results::{Done, Results},
    },
    k8s::whoami,
    server::{approver::token::TokenName, pool::revoke::Ban},
    store::gateway,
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
    let doors = gateway::doors(client).await;
    let mut results = Results::new(&args.format, keys.len());
    for key in &keys {
        results.add(key, revoke(&ban, key, doors).await)?;
    }
    results.finish("host(s) not revoked")
}

async fn revoke(ban: &Ban<'_>, key: &ObjectKey, doors: &[Door]) -> Result<Done> {
    let mut warnings = Vec::new();
    for id in ban.revoke(key).await? {
        // A Host does not say which kind its token was.
        let mut found = Vec::new();
        for &door in doors {
            found.push((door, TokenName::new(door, &key.namespace, &id).read(ban.client).await));
        }
        let is_a_join_token = found.iter().any(|it| matches!(it, (Door::Gateway, Ok(Ok(_)))));
        for (door, token) in found {
            let finding = match token {
                Ok(Ok(token)) if !token.has_expired(Timestamp::now()) && !token.scope.recover_only => "",
                Err(_) if !is_a_join_token => "cannot tell whether ",
                _ => continue,
            };
            let flags = match door {
                Door::Gateway => format!("-n {} --gateway ", key.namespace),
                Door::Direct if doors.contains(&Door::Gateway) => "--direct ".into(),
                Door::Direct => String::new(),
            };
            warnings.push(format!(
                "{}: {finding}its token {id} is still live; the machine may hold it, and can ask for any name that \
                 it covers. Run: hostgate token revoke {flags}{id}",
                key.name
            ));
        }
    }
    Ok(Done::new("revoked", format!("host {key} revoked")).warning(warnings))
}
