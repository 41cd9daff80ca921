//! The CSR approver: it admits hosts that hold a token, and renews their certificates, through either door.
//!
//! `api::denial` is the table of denials. `csr` holds the checks on the request itself, `tpm` those on its
//! evidence, `decide` those on its sender, and `admit` spends the token's use and gives the Host its key.

mod admit;
mod announce;
mod backlog;
mod check;
mod controller;
pub(crate) mod csr;
mod decide;
mod history;
pub(crate) mod joins;
mod record;
mod settings;
pub(crate) mod token;
pub(crate) mod tpm;

#[cfg(test)]
mod fixtures;
#[cfg(test)]
mod properties;

pub use check::{Check, Opinion};
pub use csr::inspect::Request;
pub use settings::Approver;
