//! hostgate keeps a new Cluster API `Cluster` paused until its machines are there, and lets those machines in.
//!
//! The `hostgate` binary is built from these parts, and another controller can use any of them:
//!
//! | Part | Does | Extend it with |
//! |---|---|---|
//! | [`admission::router`] | Serves the webhooks | your own axum server |
//! | [`approver::Approver`] | Judges hosts' certificate requests | [`approver::Check`] |
//! | [`gate::Gate`] | Releases Clusters, and writes plans | [`gate::HostSource`] |
//! | [`agent::Agent`] | Joins, reports and renews, on a host | [`agent::Provisioner`] |
//! | [`gateway::Gateway`] | Lets hosts in that do not reach the API server | the approver's checks |
//!
//! They need a tokio runtime, log through `tracing`, and stop when their future is dropped.
//! `examples/embed.rs` uses them all.

pub mod agent;
pub mod api;
#[doc(hidden)]
pub mod cli;

mod crypto;
mod k8s;
mod link;
mod server;
mod store;

#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;

pub use server::{admission, approver, gate, gateway};

/// Any error of an extension.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What an extension's asynchronous methods return: `Box::pin(async move { ... })`.
pub type BoxFuture<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + Send + 'a>>;
