//! A Host's state.

pub mod presence;
