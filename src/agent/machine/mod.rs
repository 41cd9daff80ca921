//! Makes the host a Cluster API Machine: runs its bootstrap data once, and cleans up on an order.

pub(crate) mod cloud_config;
mod decide;
mod files;
mod lifecycle;
mod output;
pub(super) mod pace;
#[cfg(test)]
mod tests;
mod work;

pub use lifecycle::{Machine, Settings};
pub use work::{LOOK_EVERY, System};
