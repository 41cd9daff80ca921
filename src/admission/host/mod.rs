//! The two webhooks on Hosts.

mod author;
pub mod guard;
pub mod stamp;
