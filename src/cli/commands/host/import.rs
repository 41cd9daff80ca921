//! `hostgate host import`.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    pin::pin,
};

use anyhow::{Context, Result, bail};
use futures::TryStreamExt;
use kube::Client;
use serde::Serialize;

use crate::cli::{
    import::{self, CheckedRow, Effect, Inventory},
    output::{Format, print, progress, remark},
};

const MAX_FAULTS_SHOWN: usize = 50;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The file, of at most 20,000 rows and 8 MiB; - is stdin
    file: PathBuf,
    /// Check the file and say what would change, but write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Imported<'a> {
    namespace: &'a str,
    name: &'a str,
    cluster: Option<&'a str>,
    line: usize,
    result: Effect,
}

pub async fn run(args: &Args, client: &Client) -> Result<()> {
    let inventory = read(&args.file).with_context(|| format!("cannot import {}", args.file.display()))?;
    if let Some(line) = inventory.chosen_header {
        remark(&format!("note: the header is on line {line}; ignoring the title above it"));
    }
    if !inventory.ignored_columns.is_empty() {
        remark(&format!("note: ignoring the column(s) {}", inventory.ignored_columns.join(", ")));
    }
    let steps = match inventory.check(client).await? {
        Ok(steps) => steps,
        Err(faults) => {
            faults.iter().take(MAX_FAULTS_SHOWN).for_each(|fault| remark(&fault.to_string()));
            bail!("{} row(s) cannot be imported, so nothing was written", faults.len());
        }
    };
    let effects = if args.dry_run {
        steps.iter().map(|step| step.effect).collect()
    } else {
        write(client, &steps).await?
    };
    let imported = steps.iter().zip(effects).map(|(CheckedRow { row, .. }, result)| Imported {
        namespace: client.default_namespace(),
        name: &row.name,
        cluster: row.cluster.as_deref(),
        line: row.line,
        result,
    });
    print(&args.format.render(&Vec::from_iter(imported), |imported| Ok(as_text(imported, args.dry_run)))?)
}

fn read(path: &Path) -> Result<Inventory> {
    if path == "-" { Inventory::read(io::stdin()) } else { Inventory::read(File::open(path)?) }
}

async fn write(client: &Client, steps: &[CheckedRow]) -> Result<Vec<Effect>> {
    let (bar, mut outcomes, mut effects) =
        (progress(steps.len()), pin!(import::write(client, steps)), Vec::new());
    let stopped =
        |done| format!("stopped after {done} of {} rows; importing again goes on from there", steps.len());
    while let Some(effect) = outcomes.try_next().await.with_context(|| stopped(effects.len()))? {
        effects.push(effect);
        bar.inc(1);
    }
    Ok(effects)
}

fn as_text(imported: &[Imported<'_>], is_dry_run: bool) -> String {
    let note = if is_dry_run { " (dry run)" } else { "" };
    let changed = imported.iter().filter(|host| host.result != Effect::Unchanged);
    let lines = changed.map(|Imported { namespace, name, cluster, result, .. }| {
        let binding = cluster.map(|cluster| format!(", for the Cluster {cluster}")).unwrap_or_default();
        format!("host {namespace}/{name} {result}{binding}{note}\n")
    });
    let counts = [Effect::Created, Effect::Updated, Effect::Unchanged]
        .map(|effect| format!("{} {effect}", imported.iter().filter(|host| host.result == effect).count()));
    lines.chain([format!("{}{note}\n", counts.join(", "))]).collect()
}
