//! Finds the Clusters in manifests, and says what the webhooks would do with each.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::Value;

use crate::{
    api::{cluster, names::label, text::quoted},
    k8s::yaml,
    server::admission::cluster::offline::{Outcome, Preview, preview},
};

/// Cluster API's own webhook wants one of these in a Cluster's spec.
const REFERENCES: [&str; 3] = ["infrastructureRef", "controlPlaneRef", "topology"];

#[derive(Serialize)]
pub struct Checked {
    pub file: String,
    /// Counted from 1, without the empty ones.
    pub document: usize,
    namespace: Option<String>,
    pub name: Option<String>,
    #[serde(flatten)]
    pub preview: Preview,
}

#[derive(Default)]
pub struct Manifests {
    clusters: Vec<(String, usize, Value)>,
    ignored_namespaces: Vec<Value>,
}

impl Manifests {
    /// `-` is standard input. The Clusters before an error are kept.
    pub fn read(&mut self, path: &Path) -> Result<()> {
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
        ensure!(
            is_well_spelt(api_version, kind),
            "apiVersion {} with kind {} is misspelt; mind capitals, spaces and punctuation",
            quoted(api_version),
            quoted(kind)
        );
        let (api_version, kind) = (api_version.to_owned(), kind.to_owned());
        if let Some(item_kind) = kind.strip_suffix("List")
            && let Value::Array(items) = object["items"].take()
        {
            for mut item in items {
                // The items of a typed list may leave their type to it.
                if item.is_object() && item["kind"].is_null() && !item_kind.is_empty() {
                    item["apiVersion"] = api_version.as_str().into();
                    item["kind"] = item_kind.into();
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

    pub fn check(self) -> Result<Vec<Checked>> {
        let check = |(file, document, cluster): (String, usize, Value)| {
            let [namespace, name] =
                ["namespace", "name"].map(|field| cluster["metadata"][field].as_str().map(Into::into));
            let refers_to_nothing = REFERENCES.iter().all(|field| cluster["spec"][field].is_null());
            let mut preview = if self.ignored_namespaces.contains(&cluster["metadata"]["namespace"]) {
                Preview { outcome: Outcome::Untouched, errors: Vec::new(), warnings: Vec::new() }
            } else {
                preview(cluster)?
            };
            if refers_to_nothing {
                let warning = "Cluster API refuses a Cluster without spec.infrastructureRef, spec.controlPlaneRef \
                               or spec.topology; set one";
                preview.warnings.push(warning.into());
            }
            Ok(Checked { file, document, namespace, name, preview })
        };
        self.clusters.into_iter().map(check).collect()
    }
}

/// A misspelt Cluster must not be skipped as an object of another kind.
fn is_well_spelt(api_version: &str, kind: &str) -> bool {
    let is_name = |text: &str, others: &[char]| {
        text.ends_with(|last: char| last.is_ascii_alphanumeric())
            && text.chars().all(|each| each.is_ascii_alphanumeric() || others.contains(&each))
    };
    is_name(api_version, &['.', '-', '/'])
        && api_version == api_version.to_ascii_lowercase()
        && is_name(kind, &['-'])
        && (kind == "Cluster" || !kind.eq_ignore_ascii_case("Cluster"))
}
