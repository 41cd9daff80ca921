//! Which plan each Host gets, and when.

pub mod roll;
