//! `hostgate host logs`.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kube::{Client, api::Patch};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::names::Name;
use crate::{
    agent::install::SERVICE,
    api::{
        logs::{LogRequest, unit_name},
        subject::ObjectKey,
        syntax,
        text::printable,
    },
    cli::{output::print, process::stop_signal},
    crypto::{
        random::random_text,
        seal::{Key, Purpose},
    },
    k8s::{clock, written_by},
    server::pool::state::State,
    store::hosts,
};

const FIELD_MANAGER: &str = "hostgate-logs";

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    name: Name,
    /// The output of the Machine's bootstrap, in place of the agent's journal
    #[arg(long, conflicts_with = "unit")]
    bootstrap: bool,
    /// What kubeadm printed in the last upgrade, or renewal of certificates
    #[arg(long, conflicts_with_all = ["unit", "bootstrap"])]
    upgrade: bool,
    /// The journal of this systemd unit, such as kubelet
    #[arg(long, value_parser = unit_name)]
    unit: Option<String>,
    /// How many lines; fewer if they do not fit in 30 KB, compressed
    #[arg(long, default_value_t = 200, value_name = "LINES", value_parser = clap::value_parser!(u32).range(1..=5000))]
    tail: u32,
    /// How long to wait for the box
    #[arg(long, default_value = "1m", value_parser = syntax::duration)]
    timeout: Duration,
}

pub async fn run(args: &Args, client: &Client) -> Result<()> {
    let (host, key, stop) = (args.name.key(client), Key::generate()?, stop_signal()?);
    let found = hosts::require(client, &host).await?;
    if let Some(objection) = State::as_recorded(&found).objection().filter(|_| !found.is_marked_ready()) {
        bail!("the Host {host} {objection}, so nothing can be asked of its box");
    }
    ensure!(found.runs_bootstrap(), "the agent of {host} runs without --run-bootstrap, and so shows no log");
    ensure!(
        !args.upgrade || found.node().is_some(),
        "{host} has had no upgrade in place: kubeadm has not built its Node, or its agent is too old"
    );
    let is_a_journal = !args.bootstrap && !args.upgrade;
    let request = LogRequest {
        id: random_text(12)?,
        recipient: key.public().into(),
        unit: is_a_journal.then(|| args.unit.clone().unwrap_or_else(|| SERVICE.into())),
        upgrade: args.upgrade.then_some(true),
        lines: args.tail,
        until: clock::synced_now(client).await?.checked_add(args.timeout)?,
    };
    let put = json!([{ "op": "add", "path": "/spec/logRequest", "value": request }]);
    patch(client, &host, put).await.context("cannot ask for the log")?;
    let sealed = tokio::select! {
        sealed = timeout(args.timeout, await_answer(client, &host, &request.id)) => {
            sealed.ok().with_context(|| format!("{host} has not answered; it may be off, or its agent too old")).flatten()
        }
        () = stop => Err(anyhow::anyhow!("interrupted")),
    };
    // If this fails, the request ends by itself.
    let own = json!({ "op": "test", "path": "/spec/logRequest/id", "value": request.id });
    let _ = patch(client, &host, json!([own, { "op": "remove", "path": "/spec/logRequest" }])).await;
    let text = key.open(&host, Purpose::Log { id: &request.id }, &sealed?)?;
    let shown = |line: &str| printable(&line.replace('\t', "    "), usize::MAX) + "\n";
    print(&String::from_iter(String::from_utf8_lossy(&text).lines().map(shown)))
}

async fn patch(client: &Client, host: &ObjectKey, steps: serde_json::Value) -> Result<()> {
    let steps = Patch::<()>::Json(serde_json::from_value(steps)?);
    hosts::api(client, &host.namespace).patch(&host.name, &written_by(FIELD_MANAGER), &steps).await?;
    Ok(())
}

async fn await_answer(client: &Client, key: &ObjectKey, id: &str) -> Result<String> {
    loop {
        sleep(Duration::from_millis(200)).await;
        let host = hosts::require(client, key).await?;
        if let Some(answer) =
            host.agent().and_then(|agent| agent.log.clone()).filter(|answer| answer.id == id)
        {
            let why = printable(&answer.error.unwrap_or_default(), 1000);
            return answer.ciphertext.with_context(|| format!("{key} gives no log: {why}"));
        }
        ensure!(
            host.spec.log_request.is_some_and(|request| request.id == id),
            "someone else has asked {key} for a log meanwhile; try again"
        );
    }
}
