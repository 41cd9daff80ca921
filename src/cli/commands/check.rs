//! `hostgate check`.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::{
    api::text::printable,
    cli::{
        check::{Checked, Manifests},
        output::{Format, print, remark},
    },
    k8s::error::explain,
    server::admission::cluster::offline::Outcome,
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// YAML or JSON manifests; - is stdin
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: &Args) -> Result<()> {
    let mut manifests = Manifests::default();
    let unreadable = args.files.iter().filter_map(|path| manifests.read(path).err());
    let unreadable = unreadable.inspect(|error| remark(&format!("error: {}", explain(error)))).count();
    let checked = manifests.check()?;
    print(&args.format.render(&checked, |checked| Ok(checked.iter().map(as_text).collect()))?)?;
    ensure!(unreadable == 0, "{unreadable} file(s) could not be read to the end");
    if checked.is_empty() {
        remark("no Cluster found");
    }
    let refused = checked.iter().filter(|cluster| cluster.preview.outcome == Outcome::Refused).count();
    ensure!(refused == 0, "{refused} of {} Cluster(s) would be refused", checked.len());
    Ok(())
}

fn as_text(Checked { file, document, name, preview, .. }: &Checked) -> String {
    let outcome = match preview.outcome {
        Outcome::Gated => "would be created paused, to wait for hosts",
        Outcome::Untouched => "would be created as it is, and not gated",
        Outcome::Refused => "would be refused",
    };
    let head =
        format!("{file}, document {document}: Cluster {} {outcome}", name.as_deref().unwrap_or("(unnamed)"));
    let errors = preview.errors.iter().map(|error| format!("  error: {error}"));
    let warnings = preview.warnings.iter().map(|warning| format!("  warning: {warning}"));
    [head].into_iter().chain(errors).chain(warnings).map(|line| printable(&line, 2000) + "\n").collect()
}
