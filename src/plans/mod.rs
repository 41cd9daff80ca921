//! Which plan each Host gets, and when. `assign`, `newcomers` and `roll` decide, and the `Planner` writes.

pub mod assign;
pub mod newcomers;
mod planner;
pub mod roll;

pub use planner::Planner;
