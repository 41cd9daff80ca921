//! Clusters with `tunnel` or `nodeCIDR`.
//!
//! | Part | Does |
//! |---|---|
//! | `routes` | Says which boxes a tunnel may lead to. The gateway goes by it too |
//! | `reach` | Says on which leg a site cannot be reached |
//! | `names` | Keeps the Service that makes each tunnel name resolve |
//! | `members` | Tells each box where its site's control planes are |
//! | `addresses` | Hands out lasting addresses |

pub(super) mod addresses;
pub(super) mod members;
pub(super) mod names;
pub mod reach;
pub mod routes;
