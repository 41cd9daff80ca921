//! What a webhook decides.

use serde::Serialize;
use serde_json::Value;

use crate::api::refusal::HostRefusal;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Admit { patch: Vec<Edit>, warnings: Vec<String> },
    Refuse(Refusal),
}

/// One operation of a JSON patch.
#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "op", rename_all = "lowercase")]
pub enum Edit {
    Add { path: &'static str, value: Value },
    Remove { path: &'static str },
}

#[derive(Debug, PartialEq)]
pub enum Refusal {
    /// The review, or the object in it, cannot be read.
    Malformed(String),
    /// The object breaks these rules.
    Invalid(Vec<String>),
    /// A host may not do this.
    Forbidden(HostRefusal, String),
}

impl Verdict {
    pub const UNTOUCHED: Self = Self::Admit { patch: Vec::new(), warnings: Vec::new() };
}

impl From<Refusal> for Verdict {
    fn from(refusal: Refusal) -> Self {
        Self::Refuse(refusal)
    }
}
