//! What `status` and the listings show, gathered by the same rules that the controllers follow.

pub mod clusters;
pub mod detail;
pub mod hosts;
mod notes;
pub mod tokens;
