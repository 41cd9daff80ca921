//! Applying the Host's plan.

mod executable;
mod offer;
mod provisioning;

pub use executable::Executable;
pub use provisioning::{Provisioner, Provisioning};
