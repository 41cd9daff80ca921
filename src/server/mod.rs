//! The program that runs in the management cluster. `serve` starts all of it.

pub mod admission;
pub mod approver;
pub(crate) mod extension;
pub mod gate;
pub mod gateway;
mod limiter;
pub mod observe;
pub mod plans;
pub mod pool;
mod provider;
pub mod serve;
mod thread;
