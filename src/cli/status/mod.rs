//! `hostgate status`.

mod detail;

use std::{io::IsTerminal, time::Duration};

use anyhow::Result;
use kube::Client;
use serde::Serialize;
use serde_json::Value;

use super::{
    output::{Format, print, remark, table},
    stop_signal,
    target::{Reach, Target},
};
use crate::{
    api::{cluster::Phase, syntax},
    k8s::error::explain,
    status::{self, clusters::Summary},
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
    if let Some(name) = &args.name {
        return Screen::new(&args.format, &status::detail::gather(client, name).await?, detail::as_text);
    }
    let namespace = args.reach.namespace(client);
    Screen::new(&args.format, &status::clusters::list(client, namespace).await?, |summaries| {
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
