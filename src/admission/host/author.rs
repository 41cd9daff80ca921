//! `/mutate-host`, for a write to a Host itself: notes who made it. It refuses nothing.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::guard::Write;
use crate::{
    admission::verdict::{Edit, Verdict},
    api::{host::Host, names::annotation::CHANGED_BY},
    audit::authors,
};

const PATH: &str = "/metadata/annotations/hostgate.dev~1changed-by";

pub fn decide(write: &Write<'_>, now: Timestamp) -> Verdict {
    // The API server drops the status of such a write, but only after this webhook.
    let sent =
        json!({ "metadata": write.new["metadata"], "spec": write.new.get("spec").unwrap_or(&json!({})) });
    let wanted = match (Option::<Host>::deserialize(write.old), Host::deserialize(sent)) {
        (Ok(old), Ok(mut new)) => {
            new.status = old.as_ref().map(|old| old.status.clone()).unwrap_or_default();
            authors::after(old.as_ref(), &new, &write.user.username, now)
        }
        _ => write.old["metadata"]["annotations"][CHANGED_BY].as_str().map(String::from),
    };
    let annotations = &write.new["metadata"]["annotations"];
    let edit = match wanted {
        wanted if wanted.as_deref() == annotations[CHANGED_BY].as_str() => None,
        None => Some(Edit::Remove { path: PATH }),
        Some(wanted) if annotations.is_object() => Some(Edit::Add { path: PATH, value: wanted.into() }),
        Some(wanted) => {
            Some(Edit::Add { path: "/metadata/annotations", value: json!({ CHANGED_BY: wanted }) })
        }
    };
    Verdict::Admit { patch: edit.into_iter().collect(), warnings: Vec::new() }
}
