//! `hostgate host handover`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kube::Client;

use crate::{
    api::{names::TOKEN_GROUP, syntax},
    cli::{
        commands::{serve::at_least, token::https_url},
        output::{Format, print, progress, remark, table},
        target::Target,
    },
    crypto::random::random_text,
    k8s::{
        client::{connect, load_kubeconfig},
        endpoint::{Destination, Endpoint},
    },
    server::{
        approver::token::{NewToken, Scope, store},
        pool::handover::{Choice, Offer, Outcome, Verdict},
    },
    store::hosts,
};

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("hosts").required(true))]
#[command(group = clap::ArgGroup::new("destination").required(true).multiple(true))]
pub struct Args {
    /// The Hosts' names
    #[arg(value_name = "NAME", value_parser = syntax::object_name, group = "hosts")]
    names: Vec<String>,
    /// The Hosts with these labels
    #[arg(short = 'l', long, group = "hosts")]
    selector: Option<String>,
    /// All Hosts of the namespace
    #[arg(long, group = "hosts")]
    all: bool,
    /// An administrator's kubeconfig for the new server. Hosts get its address and its CAs [default: this cluster's]
    #[arg(long, value_name = "FILE", group = "destination")]
    to_kubeconfig: Option<PathBuf>,
    /// The new server's address as hosts reach it [default: the kubeconfig's]
    #[arg(long, value_name = "URL", value_parser = https_url, group = "destination")]
    server: Option<String>,
    /// How long hosts can get a certificate from the new server
    #[arg(long, default_value = "30d", value_parser = at_least::<1>)]
    ttl: Duration,
    /// How long to wait until the hosts have stored it
    #[arg(long, default_value = "2m", value_parser = syntax::duration)]
    timeout: Duration,
    #[command(flatten)]
    format: Format,
}

/// Makes the token on the new server.
async fn offer(args: &Args, client: &Client, target: &Target) -> Result<Offer> {
    let config = match &args.to_kubeconfig {
        Some(file) => load_kubeconfig(Some(file), None).await?,
        None => target.config().await?,
    };
    let (cluster, namespace) =
        (Endpoint::for_hosts(&config, args.server.as_deref())?, client.default_namespace());
    let there = connect(config)?;
    hosts::list(&there, Some(namespace))
        .await
        .context("cannot use the new server; is hostgate installed there?")?;
    let token = NewToken::generate(Timestamp::now().checked_add(args.ttl)?)?;
    let scope = Scope { namespace: Some(namespace.into()), recover_only: true, ..Scope::default() };
    store::create(&there, &token, &scope).await?;
    remark(&format!("token {} created on the new server; it expires at {}", token.id, token.expires));
    Ok(Offer {
        id: random_text(20)?,
        expires: token.expires,
        // Two kubeconfigs can differ in everything, and still be one cluster's.
        is_move: store::read(client, &token.id, TOKEN_GROUP).await?.is_err(),
        destination: Destination { cluster, namespace: namespace.into(), token: token.reveal() },
    })
}

pub async fn run(args: &Args, client: &Client, target: &Target) -> Result<()> {
    let choice = Choice { names: args.names.clone(), selector: args.selector.clone() };
    let count = choice.resolve(client).await?.len();
    let offer = offer(args, client, target).await?;
    remark(&format!("waiting for {count} host(s) to store the way to {}", offer.destination.cluster.server));
    let bar = progress(count);
    let outcomes =
        offer.deliver(client, &choice, args.timeout, |done, _| bar.set_position(done as u64)).await?;
    bar.finish_and_clear();
    print(&args.format.render(&outcomes, |outcomes| {
        let row = |Outcome { name, verdict, message }: &Outcome| {
            [name.clone(), verdict.to_string(), message.clone().unwrap_or_default()]
        };
        table(["HOST", "HANDOVER", "DETAIL"], outcomes.iter().map(row), true)
    })?)?;
    let missed = outcomes.iter().filter(|outcome| outcome.verdict == Verdict::NotReached).count();
    ensure!(missed == 0, "{missed} host(s) would not follow; mend them, and run this again for them");
    Ok(())
}
