//! The way to another API server, which the agent keeps for when its own no longer accepts it.

mod follow;
mod outage;
mod store;

pub use follow::Follower;
pub use store::{Handover, Store};
