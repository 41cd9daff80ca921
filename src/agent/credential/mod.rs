//! The host's own identity: joining, renewal and recovery.

mod bootstrap;
pub mod enrolled;
mod renewal;
mod request;
pub mod send;
