//! `/mutate-host`, for a write to a Host itself: notes who made it. It refuses nothing.

use jiff::Timestamp;
use serde_json::json;

use super::guard::Write;
use crate::{
    api::{audit::authors, host::Host, names::annotation::CHANGED_BY},
    server::admission::verdict::Edit,
};

const PATH: &str = "/metadata/annotations/hostgate.dev~1changed-by";

pub fn edit(write: &Write<'_>, now: Timestamp) -> Option<Edit> {
    // The API server drops the status of such a write, but only after this webhook.
    let sent =
        json!({ "metadata": write.new["metadata"], "spec": write.new.get("spec").unwrap_or(&json!({})) });
    let old = write.old.is_object().then(|| Host::salvaged(write.old.clone()));
    let status = old.as_ref().map(|old| old.status.clone()).unwrap_or_default();
    let wanted =
        authors::after(old.as_ref(), &Host { status, ..Host::salvaged(sent) }, &write.user.username, now);
    let annotations = &write.new["metadata"]["annotations"];
    match wanted {
        wanted if wanted.as_deref() == annotations[CHANGED_BY].as_str() => None,
        None => Some(Edit::Remove { path: PATH }),
        Some(wanted) if annotations.is_object() => Some(Edit::Add { path: PATH, value: wanted.into() }),
        Some(wanted) => {
            Some(Edit::Add { path: "/metadata/annotations", value: json!({ CHANGED_BY: wanted }) })
        }
    }
}
