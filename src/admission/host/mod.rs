//! The two webhooks on Hosts.

pub mod guard;
pub mod stamp;
