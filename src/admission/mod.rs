//! The admission webhooks. Each decides from the request alone, without I/O.
//!
//! | Path | Decision |
//! |---|---|
//! | `/mutate-cluster` | Creates a Cluster paused, and keeps a waiting one so |
//! | `/validate-cluster` | Refuses malformed settings, CIDRs, ports, versions and names |
//! | `/mutate-host` | Stamps a report with the time and the sender's credential |
//! | `/validate-host` | Confines a host to its own report |

mod body;
mod document;
mod guard_host;
mod mutate_cluster;
pub(crate) mod offline;
mod review;
mod routes;
mod stamp_report;
mod validate_cluster;
mod verdict;

#[cfg(test)]
mod properties;

pub(crate) use guard_host::HostRefusal;
#[cfg(fuzzing)]
pub(crate) use review::Webhook;
pub use routes::router;
