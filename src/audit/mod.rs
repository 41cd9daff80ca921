//! The trail of what happens to Hosts: an Event and a log line for each change.
//!
//! Only admission sees who writes, and only a watch sees that the write was stored. So a webhook notes the writer on
//! the Host (`authors`), and the leader reports each change that it sees (`changes`) with that note.

pub mod authors;
pub mod changes;
pub mod controller;

/// The `tracing` target of every audit line.
pub const TARGET: &str = "hostgate::audit";

/// The `action` of an audit line, and the reason of its Event.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::EnumIter)]
pub enum Action {
    Joined,
    Renewed,
    Approved,
    Denied,
    Restored,
    Revoked,
    Unrevoked,
    Reset,
    Bound,
    Unbound,
    Planned,
    Claimed,
    CleanupOrdered,
    Cleaned,
    NeverCleaned,
    Deleted,
}

impl Action {
    pub fn name(self) -> &'static str {
        self.into()
    }
}
