//! The host's own identity: joining, renewal and recovery.
//!
//! [`lifecycle`] decides, and does no I/O. [`Driver`] carries out its actions, with the other modules here.

mod background;
mod bootstrap;
mod driver;
mod gateway;
mod handover;
pub mod keys;
mod lifecycle;
mod link;
mod renewal;
mod request;
pub mod send;
mod tpm_key;

pub use bootstrap::Bootstrap;
pub use driver::Driver;
pub use link::LinkHooks;
