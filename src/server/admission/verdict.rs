//! What a webhook decides.

use serde::Serialize;
use serde_json::{Value, json};

use crate::api::refusal::HostRefusal;

/// An answer stays in memory until its client reads it, so it must be small.
const MAX_MESSAGE_BYTES: usize = 2500;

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

/// As a Kubernetes `Status`.
pub fn status(refusal: &Refusal) -> Value {
    match refusal {
        Refusal::Malformed(fault) => json!({ "code": 400, "reason": "BadRequest", "message": cut(fault) }),
        Refusal::Invalid(faults) => json!({ "code": 422, "reason": "Invalid", "message": listed(faults) }),
        Refusal::Forbidden(why, message) => {
            let why: &str = why.into();
            let details = json!({ "causes": [{ "reason": why }] });
            json!({ "code": 403, "reason": "Forbidden", "message": format!("{why}: {}", cut(message)), "details": details })
        }
    }
}

fn cut(message: &str) -> &str {
    &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)]
}

/// As many faults as fit, and the number of the others.
fn listed(faults: &[String]) -> String {
    let mut message = String::new();
    for (index, fault) in faults.iter().enumerate() {
        if index > 0 {
            if message.len() + fault.len() > MAX_MESSAGE_BYTES {
                return format!("{message}; and {} more, which `hostgate check` lists", faults.len() - index);
            }
            message += "; ";
        }
        message += cut(fault);
    }
    message
}
