//! `hostgate host reset`.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kube::{Client, ResourceExt};
use serde_json::json;

use super::{Name, change, read};
use crate::{
    api::{Plan, Role, host::Host, names::annotation},
    approver::token::{Scope, store},
    cli::{
        output::{print, remark},
        target::Target,
        token::Handout,
    },
    k8s::hosts,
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
    #[command(flatten)]
    handout: Handout,
}

pub async fn run(args: &Args, client: &Client, target: &Target) -> Result<()> {
    let key = args.name.key(client);
    let host = read(client, &key).await?;
    let mut siblings = hosts::list(client, Some(&key.namespace)).await?;
    siblings.retain(|other| other.name() != key.name && other.cluster_name() == host.cluster_name());
    // A refusal comes before the token, and the token before the reset, so that a failure loses nothing.
    cleared(host, &siblings, args.role, args.unrevoke)?;
    let scope = Scope { host: Some(key.name.clone()), existing_only: true, uses: 1, ..Scope::default() };
    let token = args.handout.mint(target, scope).await?;
    let reset = change(client, &key, |host| {
        let mut host = cleared(host, &siblings, args.role, args.unrevoke)?;
        host.annotations_mut().insert(annotation::RESET_AT.into(), token.created.to_string());
        Ok(host)
    });
    if let Err(error) = reset.await {
        let _ = store::revoke(client, &token.id).await;
        return Err(error);
    }
    let forget = hosts::patch_status(client, &key, json!({ "report": null, "lastDenial": null })).await;
    forget.context("the identity is cleared, but not the last report; run the reset again")?;
    // Requests up to the reset's second are void, and a CSR's time has whole seconds.
    tokio::time::sleep(Duration::from_secs(1)).await;
    remark(&format!("host {key} reset; its old certificate no longer works"));
    print(&token.text)
}

fn cleared(mut host: Host, siblings: &[Host], role: Option<Role>, unrevoke: bool) -> Result<Host> {
    let name = host.name();
    ensure!(
        unrevoke || !host.is_revoked(),
        "the Host {name} is revoked; to lift the ban as well, add --unrevoke"
    );
    match (role, host.plan()) {
        (None, _) if host.is_initial() && siblings.iter().any(|other| other.plan().is_some()) => bail!(
            "{name} is the initial Host of several, and its plan would start a new cluster; \
             add --role member to join the others, or --role initial to start again"
        ),
        (Some(Role::Initial), _) if siblings.iter().any(Host::is_initial) => {
            bail!("another Host is the initial one, and there is only one; use --role member")
        }
        (Some(_), None) => bail!("the Host {name} has no plan, so no role to set; leave out --role"),
        (Some(role), Some(plan)) => {
            let cluster = host.cluster_name().unwrap_or_default();
            host.spec.plan = Some(Plan::new(cluster, &plan.cluster_uid, role, plan.version.as_deref()));
        }
        (None, _) => {}
    }
    (host.spec.identity, host.spec.revoked) = (None, None);
    Ok(host)
}
