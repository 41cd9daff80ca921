//! What `status` and the listings show, gathered by the same rules that the controllers follow.

pub mod clusters;
pub mod detail;
pub mod hosts;
pub mod machines;
mod notes;
mod overdue;
pub mod requests;
mod rollout;
pub mod tokens;
pub mod wait;
