//! The box as a Linux system.

pub mod distributions;
pub mod route;
