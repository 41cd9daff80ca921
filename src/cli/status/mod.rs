//! `hostgate status`.

mod detail;

use std::{io::IsTerminal, sync::Arc, time::Duration};

use anyhow::Result;
use kube::{Client, ResourceExt, api::ListParams};
use serde::Serialize;
use serde_json::Value;

use super::{
    host::list::State,
    output::{Format, print, remark, table},
    stop_signal,
    target::{Reach, Target},
};
use crate::{
    api::{Cluster, cluster::Phase, host::Host, subject::ObjectKey, syntax},
    gate::{
        pool::index::Index,
        sources::byoh::{
            ByoHost, {self},
        },
    },
    k8s::{clusters, error::explain, hosts, watch},
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// A Cluster to explain
    #[arg(conflicts_with = "all_namespaces", value_parser = syntax::object_name)]
    name: Option<String>,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    format: Format,
    /// Keep looking, and print each change
    #[arg(short, long)]
    watch: bool,
}

#[derive(Serialize)]
struct Summary {
    namespace: String,
    name: String,
    phase: Phase,
    paused: bool,
    ready: usize,
    needed: usize,
    /// Of the `HostsReady` condition.
    reason: Option<String>,
    message: Option<String>,
}

impl Summary {
    /// `byo_hosts` is `None` if BYOH is not installed.
    fn of(cluster: &Cluster, bound: &[Arc<Host>], byo_hosts: Option<&[ByoHost]>) -> Self {
        let ready = match byo_hosts.filter(|_| cluster.wants_byo_hosts()) {
            Some(all) => {
                let nearby = all.iter().filter(|host| host.metadata.namespace == cluster.metadata.namespace);
                byoh::count(cluster, nearby.filter(|host| byoh::is_free(host)).map(ResourceExt::labels))
            }
            None => bound.iter().filter(|host| State::of(host) == State::Ready).count(),
        };
        Self {
            namespace: cluster.namespace().into(),
            name: cluster.name().into(),
            phase: cluster.phase(),
            paused: cluster.paused,
            ready,
            needed: cluster.min_hosts(),
            reason: cluster.hosts_ready.as_ref().map(|condition| condition.reason.clone()),
            message: cluster.hosts_ready.as_ref().map(|condition| condition.message.clone()),
        }
    }
}

/// What to print, and a form of it without ages, which changes only when there is news.
struct Screen {
    text: String,
    news: Value,
}

impl Screen {
    fn new<T: Serialize>(
        format: &Format,
        value: &T,
        as_text: impl FnOnce(&T) -> Result<String>,
    ) -> Result<Self> {
        let mut news = serde_json::to_value(value)?;
        for host in news.get_mut("hosts").and_then(Value::as_array_mut).into_iter().flatten() {
            host["lastReport"].take();
        }
        Ok(Self { text: format.render(value, as_text)?, news })
    }
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let client = target.client().await?;
    let mut shown = look(&args, &client).await?;
    print(&shown.text)?;
    if !args.watch {
        return Ok(());
    }
    let (stop, mut last_error) = (stop_signal()?, String::new());
    let follow = async {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            match look(&args, &client).await.map_err(|error| explain(&error)) {
                Ok(screen) if screen.news != shown.news => {
                    print(if std::io::stdout().is_terminal() { "\x1b[H\x1b[2J" } else { "\n" })?;
                    print(&screen.text)?;
                    shown = screen;
                }
                Ok(_) => last_error.clear(),
                Err(error) if error != last_error => {
                    remark(&format!("warning: {error}"));
                    last_error = error;
                }
                Err(_) => {}
            }
        }
    };
    tokio::select! {
        outcome = follow => outcome,
        () = stop => Ok(()),
    }
}

async fn look(args: &Args, client: &Client) -> Result<Screen> {
    let namespace = args.reach.namespace(client);
    let clusters = match &args.name {
        Some(name) => vec![clusters::get(client, name).await?],
        None => clusters::list(client, namespace, ListParams::default()).await?,
    };
    let hosts: Vec<Arc<Host>> = hosts::list(client, namespace).await?.into_iter().map(Arc::new).collect();
    let byo_hosts = byo_hosts(client, namespace, &clusters).await?;
    let mut index = Index::default();
    hosts.iter().for_each(|host| _ = index.insert(host.clone()));
    let bound_to = |cluster: &Cluster| index.bound_to(&ObjectKey::of(cluster));
    let summary = |cluster: &Cluster| Summary::of(cluster, &bound_to(cluster), byo_hosts.as_deref());
    if let (Some(_), [cluster]) = (&args.name, &clusters[..]) {
        let detail = detail::gather(client, cluster, summary(cluster), &bound_to(cluster), &hosts).await;
        return Screen::new(&args.format, &detail, detail::as_text);
    }
    Screen::new(&args.format, &clusters.iter().map(summary).collect::<Vec<_>>(), |summaries| {
        let rows =
            summaries.iter().map(|Summary { namespace, name, phase, ready, needed, reason, .. }| {
                let hosts =
                    if *phase == Phase::Unmanaged { String::new() } else { format!("{ready}/{needed}") };
                [
                    namespace.clone(),
                    name.clone(),
                    phase.to_string(),
                    hosts,
                    reason.clone().unwrap_or_default(),
                ]
            });
        table(["NAMESPACE", "NAME", "PHASE", "HOSTS", "REASON"], rows, namespace.is_none())
    })
}

async fn byo_hosts(
    client: &Client,
    namespace: Option<&str>,
    wanted_by: &[Cluster],
) -> Result<Option<Vec<ByoHost>>> {
    let resource = byoh::resource();
    if !wanted_by.iter().any(Cluster::wants_byo_hosts) || !clusters::is_served(client, &resource).await? {
        return Ok(None);
    }
    Ok(Some(watch::list(&watch::within(client, namespace, &resource), ListParams::default()).await?))
}
