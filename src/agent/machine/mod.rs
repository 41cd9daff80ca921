//! Makes the host a Cluster API Machine: runs its bootstrap data once, and cleans up on an order.

pub(crate) mod cloud_config;
mod decide;
mod lifecycle;
mod logs;
mod output;
pub(super) mod pace;
mod registration;
mod setup;
mod site_api;
#[cfg(test)]
mod tests;
mod tunnel;
pub(super) mod upkeep;
mod work;

pub use lifecycle::{Machine, Settings};
pub use work::{CHANGES, LOOK_EVERY, SUCCESS_FILE, UPKEEP_FOLDER};
