//! What the two Cluster webhooks would do with a create, for `hostgate check`.

use anyhow::Result;
use serde_json::Value;

use super::{document::Document, mutate, validate};
use crate::{
    api::cluster::Phase,
    server::admission::{
        json::from_json,
        verdict::{Refusal, Verdict},
    },
};

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, strum::Display)]
pub enum Outcome {
    /// Stored paused, to wait for hosts.
    Gated,
    /// Stored as it is, and not gated.
    Untouched,
    Refused,
}

#[derive(Debug, serde::Serialize)]
pub struct Preview {
    pub outcome: Outcome,
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
}

pub fn preview(mut cluster: Value) -> Result<Preview> {
    let mut preview = Preview { outcome: Outcome::Untouched, errors: Vec::new(), warnings: Vec::new() };
    for decide in [mutate::decide, validate::decide] {
        let verdict = match from_json::<Document>(&cluster.to_string()) {
            Ok(document) => {
                if document.phase() == Phase::Waiting {
                    preview.outcome = Outcome::Gated;
                }
                decide(&document, None)
            }
            Err(fault) => Refusal::Malformed(fault).into(),
        };
        match verdict {
            Verdict::Admit { patch, warnings } => {
                let patch: json_patch::Patch = serde_json::from_value(serde_json::to_value(patch)?)?;
                json_patch::patch(&mut cluster, &patch)?;
                preview.warnings.extend(warnings);
            }
            Verdict::Refuse(refusal) => {
                let errors = match refusal {
                    Refusal::Invalid(faults) => faults,
                    Refusal::Malformed(fault) | Refusal::Forbidden(_, fault) => vec![fault],
                };
                return Ok(Preview { outcome: Outcome::Refused, errors, ..preview });
            }
        }
    }
    Ok(preview)
}
