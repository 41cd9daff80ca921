//! The trail of what happens to Hosts: an Event and a log line for each change.
//!
//! Only admission sees who writes, and only a watch sees that the write was stored. So a webhook notes the writer on
//! the Host (`authors`), and the leader reports each change that it sees (`changes`) with that note.

pub mod controller;

/// The `tracing` target of every audit line.
pub const TARGET: &str = "hostgate::audit";
