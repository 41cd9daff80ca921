//! A box's part in a site with `tunnel` or `nodeCIDR`.
//!
//! | Part | Does |
//! |---|---|
//! | `install`, `files` | Sets up the service `hostgate-site`, and all that it needs on disk |
//! | `service`, `forward` | That service: keeps the name and the address, and passes connections to a control plane |
//! | `door` | Lets the link's streams reach this box's own API server, and nothing else |
//! | `probe` | Asks an API server whether it is ready |

pub mod door;
pub mod files;
mod forward;
pub mod install;
pub mod probe;
pub mod service;
