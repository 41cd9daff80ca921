//! The two webhooks on Hosts.

mod author;
mod clones;
pub mod guard;
mod replace;
mod stamp;

use jiff::Timestamp;

use kube::core::Status;
use serde_json::Value;

use super::{
    user::User,
    verdict::{self, Edit, Verdict},
};
use crate::api::subject::ObjectKey;

/// `/mutate-host`.
pub fn mutate(write: &guard::Write<'_>, now: Timestamp) -> Verdict {
    if write.is_status_update || write.user.is_host() {
        return stamp::decide(write, now);
    }
    let Some(kept) = replace::with_what_hostgate_wrote(write.new, write.old, write.is_by_hostgate) else {
        return Verdict::Admit { patch: Vec::from_iter(author::edit(write, now)), warnings: Vec::new() };
    };
    let put_back = [("/metadata", "metadata"), ("/spec", "spec")];
    let put_back = put_back.map(|(path, section)| Edit::Add { path, value: kept[section].clone() });
    let patch =
        put_back.into_iter().chain(author::edit(&guard::Write { new: &kept, ..*write }, now)).collect();
    Verdict::Admit { patch, warnings: vec![replace::WARNING.into()] }
}

/// What both webhooks make of a host's update, for the gateway: the status to store, or the refusal.
pub fn admit_report(
    host: &ObjectKey,
    credential_id: &str,
    sent: &Value,
    stored: &Value,
    now: Timestamp,
) -> Result<Value, Box<Status>> {
    let user = &User::host(host, credential_id);
    let write = guard::Write { user, is_status_update: true, is_by_hostgate: false, new: sent, old: stored };
    match stamp::with_the_report(&write, now) {
        Ok(mut whole) => Ok(whole["status"].take()),
        Err(refusal) => Err(serde_json::from_value(verdict::status(&refusal)).unwrap_or_default()),
    }
}
