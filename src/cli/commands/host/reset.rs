//! `hostgate host reset`.

use anyhow::Result;
use kube::Client;

use super::names::Name;
use crate::{
    api::Role,
    cli::{
        commands::token::Handout,
        output::{print, remark},
        target::Target,
    },
    server::{
        approver::token::{Scope, TpmPolicy},
        pool::reset::{Options, Pin, Reset},
    },
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    name: Name,
    /// For the initial Host of several: whether the new machine joins the others, or starts the cluster again
    #[arg(long, value_name = "member|initial", value_parser = |text: &str| serde_json::from_value::<Role>(text.into()))]
    role: Option<Role>,
    /// Lift the ban on a revoked Host
    #[arg(long)]
    unrevoke: bool,
    /// For a new board: drop the Host's pin to a TPM. The token pins the one that joins with it
    #[arg(long, conflicts_with = "keep_tpm")]
    forget_tpm: bool,
    /// With --unrevoke: let the box with the pinned TPM back in
    #[arg(long)]
    keep_tpm: bool,
    #[command(flatten)]
    handout: Handout,
}

pub async fn run(args: &Args, client: &Client, target: &Target) -> Result<()> {
    let key = args.name.key(client);
    let pin = args.forget_tpm.then_some(Pin::Forget).or(args.keep_tpm.then_some(Pin::Keep));
    let reset = Reset::check(client, &key, Options { role: args.role, unrevoke: args.unrevoke, pin }).await?;
    if !reset.needs_a_token {
        reset.clear_identity(None).await?;
        reset.finish().await?;
        remark(&format!(
            "host {key} reset; without SecureAccess it needs no token, and counts when it next reports"
        ));
        return print(&args.handout.without_a_token()?);
    }
    // The token comes before the reset, so that a failure loses nothing.
    let tpm = reset.is_for_a_new_tpm.then_some(TpmPolicy::FirstUse);
    let scope = Scope { host: Some(key.name.clone()), existing_only: true, uses: 1, tpm, ..Scope::default() };
    let token = args.handout.mint(target, scope).await?;
    if let Err(error) = reset.clear_identity(Some(token.created)).await {
        let _ = token.name.revoke(client).await;
        return Err(error);
    }
    reset.finish().await?;
    remark(&format!("host {key} reset; its old certificate no longer works"));
    print(&token.text)
}
