//! The box as a Linux system: what it lacks to be a Node, how it gets that, and how it is given back as it was.
//!
//! Everything here blocks its thread.

pub mod changes;
pub mod check;
pub mod containerd;
pub mod distributions;
mod kernel;
pub mod kubeadm;
pub mod network;
pub mod packages;
pub mod prepare;
pub mod proxy;
pub mod route;
pub mod system;
pub mod workloads;
