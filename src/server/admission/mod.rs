//! The admission webhooks. Each decides from the request alone, without I/O.
//!
//! | Path | Decision |
//! |---|---|
//! | `/mutate-cluster` | Creates a Cluster paused, and keeps a waiting one so |
//! | `/validate-cluster` | Refuses malformed settings, CIDRs, ports, versions and names |
//! | `/mutate-host` | Stamps a report with the time and the sender's credential |
//! | `/validate-host` | Confines a host to its own report |

pub(crate) mod body;
pub(crate) mod cluster;
pub(crate) mod host;
mod json;
mod review;
mod routes;
mod user;
mod verdict;

#[cfg(test)]
mod properties;

#[cfg(fuzzing)]
pub(crate) use review::Webhook;
pub use routes::router;
