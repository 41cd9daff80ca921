//! The two webhooks on Hosts.

mod author;
mod clones;
pub mod guard;
mod replace;
mod stamp;

use jiff::Timestamp;

use super::verdict::{Edit, Verdict};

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
