//! `hostgate ca`.

use anyhow::{Context, Result};
use serde_json::json;

use crate::{
    api::names::CA_SECRET,
    cli::{
        output::{Format, print, remark},
        target::Target,
    },
    k8s::clock,
    server::gateway::ca::{Ca, store},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Replace the gateway's CA. Linked hosts follow at once, and others when they return
    Rotate {
        /// The CA is lost: make one that no box knows. Each then needs a token from `token create --recover-only`
        #[arg(long)]
        lost: bool,
        #[command(flatten)]
        format: Format,
    },
}

pub async fn run(Command::Rotate { lost, format }: Command, target: &Target) -> Result<()> {
    let client = target.client().await?;
    let secret = store::get(&client).await?;
    let old =
        secret.as_ref().with_context(|| format!("there is no Secret {CA_SECRET}; is the gateway installed?"));
    // Even with --lost, a CA that can be read vouches for the new one, so that the flag locks nobody out.
    let old = match old.and_then(store::parse) {
        Err(_) if lost => None,
        old => Some(old.context("cannot rotate the CA (add --lost only if no backup has it)")?),
    };
    let new = Ca::generate(old.as_ref(), clock::synced_now(&client).await?)?;
    store::save(&client, secret.as_ref(), &new).await?;
    let name = new.names().into_iter().next().unwrap_or_default();
    let text = format!("the gateway's CA is now {name}; back up the Secret {CA_SECRET} again\n");
    if old.is_none() {
        remark("no box knows the new CA; give each a token from `hostgate token create --recover-only`");
    } else if lost {
        remark("the old CA was not lost, so it vouches for the new one, and every box follows");
    }
    print(&format.render(&json!({ "name": name, "expires": new.not_after() }), |_| Ok(text.clone()))?)
}
