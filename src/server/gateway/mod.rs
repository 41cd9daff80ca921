//! The gateway: a door for hosts, so that they need not reach the API server.
//!
//! | Part | Does |
//! |---|---|
//! | `listener` | Ends TLS, and finds out who calls |
//! | `requests`, `csrs`, `signer` | Files a caller's request for the approver, and signs it once that is admitted |
//! | `session`, `reports` | Holds a link: reports go up, changes to the Host come down |
//! | `links`, `lease` | Says which Hosts are alive, without writing them |
//! | `tunnel`, `streams` | Passes connections to a Cluster's API server down a link |
//! | `download` | Hands out the agent |
//! | `ca`, `keeper` | The CA, and where commands find it |

mod account;
pub(crate) mod ca;
mod csrs;
mod download;
mod keeper;
mod lease;
mod limits;
mod links;
mod listener;
mod refusal;
mod reports;
mod requests;
mod session;
mod settings;
mod signer;
mod state;
mod streams;
mod timing;
mod tls;
mod tokens;
mod tunnel;

pub(crate) use keeper::withdraw;
pub use settings::Gateway;
pub(crate) use settings::{DEFAULT_MAX_LINKS, Replica, Tunnel};

pub use crate::api::gateway::Origin;
