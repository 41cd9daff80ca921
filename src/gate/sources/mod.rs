//! The built-in sources of hosts.

pub mod byoh;
