//! Passes connections to a Cluster's endpoint, unopened, down the link of one of its control-plane boxes.
//!
//! | Part | Does |
//! |---|---|
//! | `listener`, `server_name` | Finds out which Cluster a connection is for |
//! | `router`, `hop` | Finds a box that answers, on this replica's links or another's |
//! | `usage` | Counts the bytes, and bounds those that wait for stalled readers |

mod hop;
mod listener;
mod refusal;
mod router;
mod server_name;
mod usage;

pub use listener::Listener;
pub use router::Router;
