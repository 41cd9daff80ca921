//! Which plan each Host gets, and when. `assign`, `context`, `newcomers` and `roll` decide, and the `Planner` writes.

pub mod assign;
mod context;
pub mod newcomers;
mod planner;
pub mod roll;

pub use planner::Planner;
