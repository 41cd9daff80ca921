//! Whether a released Cluster's hosts are there and run what they should. The controller, the metrics and `status`
//! all go by `decide`.

mod controller;
pub mod decide;
pub mod gauges;
mod host_counts;
mod machine;
#[cfg(test)]
mod tests;

pub use controller::Controller;
pub use decide::{Infrastructure, assess};
pub use machine::MachineState;
