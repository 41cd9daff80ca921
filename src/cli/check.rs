//! `hostgate check`.

use std::{
    fs::File,
    io::{
        Read, {self},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::Value;

use super::output::{Format, print, remark};
use crate::{
    admission::cluster::offline::{Outcome, Preview, preview},
    api::{cluster, names::label, text::printable},
    k8s::error::explain,
    yaml,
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

#[derive(Serialize)]
struct Checked {
    file: String,
    /// Counted from 1, without the empty ones.
    document: usize,
    namespace: Option<String>,
    name: Option<String>,
    #[serde(flatten)]
    preview: Preview,
}

#[derive(Default)]
struct Manifests {
    clusters: Vec<(String, usize, Value)>,
    ignored_namespaces: Vec<Value>,
}

impl Manifests {
    fn read(&mut self, path: &Path) -> Result<()> {
        let file = path.display().to_string();
        let input: Box<dyn Read> = match file.as_str() {
            "-" => Box::new(io::stdin()),
            _ => Box::new(File::open(path).with_context(|| format!("cannot read {file}"))?),
        };
        let mut document = 1;
        let added = yaml::read(input, |object| self.add(&file, document, object).map(|()| document += 1));
        added.with_context(|| format!("{file}, document {document}"))
    }

    fn add(&mut self, file: &str, document: usize, mut object: Value) -> Result<()> {
        let (Some(api_version), Some(kind)) = (object["apiVersion"].as_str(), object["kind"].as_str()) else {
            // It could be a Cluster whose kind was lost, so it cannot pass as another kind.
            bail!("this is not a Kubernetes object: it needs an apiVersion and a kind");
        };
        let (api_version, kind) = (api_version.to_owned(), kind.to_owned());
        if let Some(item_kind) = kind.strip_suffix("List")
            && let Value::Array(items) = object["items"].take()
        {
            for mut item in items {
                // The items of a typed list may leave their type to it.
                if item.is_object() && item["kind"].is_null() && !item_kind.is_empty() {
                    (item["apiVersion"], item["kind"]) = (api_version.as_str().into(), item_kind.into());
                }
                self.add(file, document, item)?;
            }
        } else if kind == "Cluster" && api_version.split('/').next() == Some(cluster::GROUP) {
            self.clusters.push((file.into(), document, object));
        } else if kind == "Namespace" && object["metadata"]["labels"][label::IGNORE] == "true" {
            self.ignored_namespaces.extend(object["metadata"].get("name").cloned());
        }
        Ok(())
    }

    fn check(self) -> Result<Vec<Checked>> {
        let check = |(file, document, cluster): (String, usize, Value)| {
            let [namespace, name] =
                ["namespace", "name"].map(|field| cluster["metadata"][field].as_str().map(Into::into));
            let preview = match self.ignored_namespaces.contains(&cluster["metadata"]["namespace"]) {
                true => Preview { outcome: Outcome::Untouched, errors: Vec::new(), warnings: Vec::new() },
                false => preview(cluster)?,
            };
            Ok(Checked { file, document, namespace, name, preview })
        };
        self.clusters.into_iter().map(check).collect()
    }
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
