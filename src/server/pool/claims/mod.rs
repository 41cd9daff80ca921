//! Which Hosts a waiting Cluster or Machine gets.

pub mod allocate;
mod backlog;
pub mod candidates;
pub mod controller;
pub mod refusals;
