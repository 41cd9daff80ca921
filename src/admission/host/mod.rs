//! The two webhooks on Hosts.

mod author;
pub mod guard;
mod stamp;

use jiff::Timestamp;

use super::verdict::Verdict;

/// `/mutate-host`.
pub fn mutate(write: &guard::Write<'_>, now: Timestamp) -> Verdict {
    if write.is_status_update || write.user.is_host() {
        stamp::decide(write, now)
    } else {
        author::decide(write, now)
    }
}
