//! Applying the Host's plan.

mod executable;
mod provisioning;

pub use executable::Executable;
pub use provisioning::{Provisioner, Provisioning};
