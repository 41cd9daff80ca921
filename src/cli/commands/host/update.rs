//! `hostgate host update`.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::{StreamExt, stream::FuturesUnordered};
use kube::{Client, api::Patch};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::names;
use crate::{
    api::{
        gateway::Published,
        host::Host,
        names::HOSTGATE,
        subject::ObjectKey,
        syntax,
        text::printable,
        update::{UpdateOrder, UpdateState},
    },
    cli::{
        output::{Format, remark},
        results::{Done, Results},
        target::{Labels, Reach},
    },
    crypto::random::random_text,
    k8s::{error::explain, written_by},
    store::{gateway, hosts},
};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Longer than the unit takes to start an agent that has ended.
const WATCH_FOR: Duration = Duration::from_mins(1);

#[derive(clap::Args)]
#[group(skip)]
#[command(group(clap::ArgGroup::new("which").required(true).args(["names", "selector", "all"])))]
pub struct Args {
    /// The Hosts' names
    #[arg(value_parser = syntax::object_name, value_name = "NAME", conflicts_with = "all_namespaces")]
    names: Vec<String>,
    #[command(flatten)]
    labels: Labels,
    /// Every Host that has joined
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    reach: Reach,
    /// How many go at a time, after the first of each architecture
    #[arg(long, default_value_t = 10, value_name = "NUMBER", value_parser = clap::value_parser!(u16).range(1..))]
    batch: u16,
    /// How long to wait for each box
    #[arg(long, default_value = "20m", value_parser = syntax::duration)]
    timeout: Duration,
    #[command(flatten)]
    format: Format,
}

struct Target {
    key: ObjectKey,
    digest: String,
    is_on_line: bool,
    /// Others get this binary only if it works here.
    leads: bool,
}

/// `None` for a Host that has the gateway's binary.
fn target(host: &Host, gateway: &Published) -> Result<Option<Target>> {
    let key = ObjectKey::of(host);
    let report = host.report().with_context(|| format!("no box reports for {key}"))?;
    let architecture = report.architecture.as_deref().unwrap_or_default();
    let digest = gateway.agent_digest(architecture).with_context(|| {
        format!("the gateway has no agent for {key}, whose architecture is {}", printable(architecture, 64))
    })?;
    match host.binary() {
        None => bail!(
            "the agent of {key} is too old to update itself; on the box, run `agent install` of a new binary"
        ),
        Some(binary) if binary.digest == digest && !is_on_trial(host) => Ok(None),
        Some(binary) if let Some(why) = &binary.refusal => {
            bail!("the agent of {key} refuses: {}", printable(why, 256))
        }
        Some(_) => {
            Ok(Some(Target { key, digest: digest.into(), is_on_line: host.is_marked_ready(), leads: false }))
        }
    }
}

fn is_on_trial(host: &Host) -> bool {
    host.binary().and_then(|binary| binary.update.as_ref()).is_some_and(|it| it.state == UpdateState::Trying)
}

/// One box of each binary alone, and then the others in batches. Those that are `off` come after all of them.
fn batches(targets: Vec<Target>, off: &[Target], size: usize) -> Vec<Vec<Target>> {
    let mut tried = BTreeSet::new();
    let (first, mut others): (Vec<_>, Vec<_>) =
        targets.into_iter().partition(|target| tried.insert(target.digest.clone()));
    let is_followed = |target: &Target| others.iter().chain(off).any(|it| it.digest == target.digest);
    let mut batches =
        Vec::from_iter(first.into_iter().map(|it| vec![Target { leads: is_followed(&it), ..it }]));
    while !others.is_empty() {
        batches.push(others.drain(..size.min(others.len())).collect());
    }
    batches
}

async fn chosen(args: &Args, client: &Client) -> Result<Vec<Host>> {
    let mut hosts = Vec::new();
    for key in names::keys(client, &args.names) {
        hosts.push(hosts::require(client, &key).await?);
    }
    if args.names.is_empty() {
        let keep = |host: Host| hosts.extend(host.report().is_some().then_some(host));
        hosts::for_each(client, args.reach.namespace(client), args.labels.params(), None, keep).await?;
        ensure!(!hosts.is_empty(), "no Host that has joined matches; see `hostgate host list`");
    }
    Ok(hosts)
}

pub async fn run(args: &Args, client: &Client) -> Result<()> {
    let gateway = gateway::require(client).await?;
    let hosts = chosen(args, client).await?;
    let (mut results, mut targets) = (Results::new(&args.format, hosts.len()), Vec::new());
    for host in hosts {
        let key = ObjectKey::of(&host);
        match target(&host, &gateway) {
            Ok(Some(target)) => targets.push(target),
            Ok(None) => results.add(&key, keep(client, &host).await)?,
            // That says nothing of the binary, so the others go on.
            Err(error) => results.add(&key, Err(error))?,
        }
    }
    let mut left = targets.len();
    let (on_line, off): (Vec<_>, Vec<_>) = targets.into_iter().partition(|target| target.is_on_line);
    for batch in batches(on_line, &off, args.batch.into()) {
        let mut updates: FuturesUnordered<_> = batch
            .iter()
            .map(|target| async move { (&target.key, update(client, target, args.timeout).await) })
            .collect();
        let mut has_failed = false;
        while let Some((key, outcome)) = updates.next().await {
            has_failed |= outcome.is_err();
            results.add(key, outcome)?;
        }
        left -= batch.len();
        if has_failed {
            remark(&format!("stopped; {left} more Host(s) were not ordered to update"));
            return results.finish("Host(s) were not updated");
        }
    }
    // Last, since nobody will be watching when they return.
    for target in off {
        let done =
            Done::new("ordered", format!("host {} is off, and updates itself when it returns", target.key));
        results.add(&target.key, order(client, &target).await.map(|_| done))?;
    }
    results.finish("Host(s) were not updated")
}

/// An order for another binary is from before the gateway went back to this one, and the box may have fetched that.
async fn keep(client: &Client, host: &Host) -> Result<Done> {
    let key = ObjectKey::of(host);
    if host.spec.update.as_ref().zip(host.binary()).is_some_and(|(order, own)| order.digest != own.digest) {
        set_order(client, &key, None).await.with_context(|| format!("cannot withdraw the order of {key}"))?;
    }
    Ok(Done::new("unchanged", format!("host {key} has the gateway's agent")))
}

async fn order(client: &Client, Target { key, digest, .. }: &Target) -> Result<UpdateOrder> {
    let order = UpdateOrder { id: random_text(12)?, digest: digest.clone() };
    set_order(client, key, Some(&order))
        .await
        .with_context(|| format!("cannot order the update of {key}"))?;
    Ok(order)
}

async fn set_order(client: &Client, key: &ObjectKey, order: Option<&UpdateOrder>) -> kube::Result<()> {
    let (api, change) = (hosts::api(client, &key.namespace), json!({ "spec": { "update": order } }));
    api.patch(&key.name, &written_by(HOSTGATE).validation_strict(), &Patch::Merge(change)).await.map(drop)
}

async fn update(client: &Client, target: &Target, timeout: Duration) -> Result<Done> {
    let (key, order, started) = (&target.key, order(client, target).await?, Instant::now());
    loop {
        sleep(LOOK_EVERY).await;
        let seen = hosts::require(client, key).await;
        if let Ok(host) = &seen
            && let Some(done) = outcome(host, &order).transpose()?
        {
            if target.leads {
                watch(client, host).await?;
            }
            return Ok(done);
        }
        if started.elapsed() >= timeout {
            let why = seen.err().map_or("its order stands".into(), |error| explain(&error));
            bail!("{key} has not updated itself within {}; {why}", humantime::format_duration(timeout));
        }
    }
}

/// On trial an agent only reports, so a fault in the rest of it shows only now.
async fn watch(client: &Client, updated: &Host) -> Result<()> {
    let key = ObjectKey::of(updated);
    remark(&format!(
        "watching {key} for {}, before the others follow",
        humantime::format_duration(WATCH_FOR)
    ));
    sleep(WATCH_FOR).await;
    let host = hosts::require(client, &key).await?;
    // Each process makes its own.
    let process = |host: &Host| host.agent()?.sealing_key.clone();
    ensure!(
        host.is_marked_ready() && process(&host) == process(updated),
        "the new agent of {key} has not kept running; see `hostgate host logs {}`",
        key.name
    );
    Ok(())
}

/// `None` while it is under way.
fn outcome(host: &Host, order: &UpdateOrder) -> Option<Result<Done>> {
    let key = ObjectKey::of(host);
    if host.spec.update.as_ref() != Some(order) {
        return Some(Err(anyhow!("someone else has changed the order of {key}")));
    }
    let progress = host.binary()?.update.as_ref().filter(|progress| progress.id == order.id)?;
    match progress.state {
        UpdateState::Updated => {
            let version = printable(host.report()?.agent_version.as_deref().unwrap_or_default(), 64);
            Some(Ok(Done::new(
                "updated",
                format!("host {key} runs the agent {version} ({:.12})", order.digest),
            )))
        }
        UpdateState::UpdateFailed | UpdateState::UpdateRolledBack => {
            let why = printable(progress.message.as_deref().unwrap_or_default(), 1000);
            Some(Err(anyhow!("{key}: {}: {why}", <&str>::from(progress.state))))
        }
        UpdateState::Updating | UpdateState::Trying | UpdateState::Unknown => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_box_of_each_architecture_goes_first_and_leads_if_others_follow() {
        let target = |(name, digest): (&str, &str)| Target {
            key: ObjectKey::new("", name),
            digest: digest.into(),
            is_on_line: true,
            leads: false,
        };
        let all = [("a", "x"), ("b", "x"), ("c", "y"), ("d", "x"), ("e", "x")];
        let names = |off: &[Target]| {
            let name = |it: Target| if it.leads { it.key.name.to_uppercase() } else { it.key.name };
            let batches = batches(all.map(target).into(), off, 2).into_iter();
            Vec::from_iter(batches.map(|batch| String::from_iter(batch.into_iter().map(name))))
        };
        assert_eq!(names(&[]), ["A", "c", "bd", "e"]);
        assert_eq!(names(&[target(("f", "y"))]), ["A", "C", "bd", "e"]);
    }
}
