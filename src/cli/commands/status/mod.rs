//! `hostgate status`.

mod detail;

use std::{
    io::{IsTerminal, Write},
    time::Duration,
};

use anyhow::Result;
use kube::Client;
use serde::Serialize;
use serde_json::Value;

use self::detail::{phase_in_brief, running, wanted};
use crate::{
    api::{cluster::Phase, syntax, text::printable},
    cli::{
        output::{Format, print, remark, table},
        process::stop_signal,
        status::{self, clusters::Summary},
        target::{Labels, Reach, Target},
    },
    k8s::error::explain,
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// A Cluster to explain
    #[arg(conflicts_with_all = ["all_namespaces", "selector", "unhealthy"], value_parser = syntax::object_name)]
    name: Option<String>,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    labels: Labels,
    /// Only the Clusters that have a problem
    #[arg(long)]
    unhealthy: bool,
    #[command(flatten)]
    format: Format,
    /// Keep looking, and print each change
    #[arg(short, long)]
    watch: bool,
    /// Wait this long for the named Cluster to be healthy on the version that it wants, and exit 1 if it is not
    #[arg(long, value_name = "DURATION", requires = "name", conflicts_with = "watch", value_parser = syntax::duration)]
    wait: Option<Duration>,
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
    if let Some((name, limit)) = args.name.as_ref().zip(args.wait) {
        status::wait::until_healthy(&client, name, limit, |obstacle| remark(&format!("waiting: {obstacle}")))
            .await?;
    }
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
                    // Not through `print`, which takes every escape for a colour.
                    let mut stdout = std::io::stdout();
                    stdout.write_all(if stdout.is_terminal() { b"\x1b[H\x1b[2J" } else { b"\n" })?;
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
    if let Some(name) = &args.name {
        return Screen::new(&args.format, &status::detail::gather(client, name).await?, detail::as_text);
    }
    let namespace = args.reach.namespace(client);
    let mut summaries = status::clusters::list(client, namespace, args.labels.params()).await?;
    summaries.retain(|summary| !args.unhealthy || summary.healthy == Some(false));
    let heads = ["NAMESPACE", "NAME", "PHASE", "HOSTS", "REASON", "RUNNING", "WANTED", "PROBLEM"];
    Screen::new(&args.format, &summaries, |summaries| {
        table(heads, summaries.iter().map(row), namespace.is_none())
    })
}

fn row(summary: &Summary) -> [String; 8] {
    let Summary { phase, ready, needed, .. } = summary;
    [
        summary.namespace.clone(),
        summary.name.clone(),
        phase_in_brief(summary),
        if *phase == Phase::Unmanaged { String::new() } else { format!("{ready}/{needed}") },
        reason(summary).unwrap_or_default().into(),
        running(summary),
        wanted(summary).unwrap_or_default(),
        summary.problems.first().map(|worst| printable(&worst.message, 100)).unwrap_or_default(),
    ]
}

/// Of its health if that is known, else of the gate.
fn reason(summary: &Summary) -> Option<&str> {
    match (summary.problems.first(), summary.healthy) {
        _ if summary.deleting => None,
        (Some(worst), _) => Some(&worst.reason),
        (None, Some(true)) => Some("Healthy"),
        (None, _) => summary.reason.as_deref(),
    }
}
