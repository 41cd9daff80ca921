//! `hostgate host handover`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kube::Client;

use crate::{
    api::syntax,
    cli::{
        commands::{
            entrance::{self, Entrance},
            serve::at_least,
            token::https_url,
        },
        output::{Format, print, progress, remark, table},
        target::Target,
    },
    crypto::random::random_text,
    k8s::{
        client::{connect, load_kubeconfig},
        endpoint::Destination,
    },
    server::{
        approver::token::{NewToken, Scope, TokenName},
        pool::handover::{Choice, Offer, Outcome, Verdict},
    },
    store::{gateway, hosts},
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
    /// Move the hosts to the gateway
    #[arg(long, group = "destination", conflicts_with = "direct")]
    gateway: bool,
    /// Move the hosts to the API server, even if there is a gateway
    #[arg(long, group = "destination")]
    direct: bool,
    /// A kubeconfig for the new cluster. Hosts get the address and CA of its gateway, or else of its API server [default: this cluster's]
    #[arg(long, value_name = "FILE", group = "destination")]
    to_kubeconfig: Option<PathBuf>,
    /// The new server's address as hosts reach it [default: the gateway's, or else the kubeconfig's]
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
    let (there, namespace) = (connect(config.clone())?, client.default_namespace());
    hosts::list(&there, Some(namespace))
        .await
        .context("cannot use the new server; is hostgate installed there?")?;
    let entrance = Entrance::choose(&there, entrance::wanted(args.gateway, args.direct)).await?;
    let cluster = entrance.endpoint(&config, args.server.as_deref())?;
    let token = NewToken::generate(Timestamp::now().checked_add(args.ttl)?)?;
    let scope = Scope { recover_only: true, ..Scope::default() };
    let (name, _) = entrance.store(&there, namespace, &token, scope).await?;
    remark(&format!("token {} created on the new server; it expires at {}", token.id, token.expires));
    Ok(Offer {
        id: random_text(20)?,
        expires: token.expires,
        is_move: are_two_clusters(client, &there, &name).await?,
        destination: Destination { cluster, namespace: namespace.into(), token: token.reveal() },
    })
}

/// Two kubeconfigs can differ in everything, and still be one cluster's. Then both see the token that was just made.
async fn are_two_clusters(here: &Client, there: &Client, token: &TokenName) -> Result<bool> {
    // Asked first, since the right to read one kind of token may be all that there is on this side.
    let has_another_gate = gateway::is_on(here).await != gateway::is_on(there).await;
    Ok(has_another_gate || token.read(here).await?.is_err())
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
