//! Tokens of both kinds, each with a scope and a count of uses.
//!
//! A bootstrap token is Kubernetes' standard Secret: see `secret` and `store`. A JoinToken is the gateway's: see
//! `resource` and `join_tokens`.

mod either;
pub mod join_tokens;
pub mod ledger;
mod model;
mod resource;
mod scope;
mod secret;
pub mod store;

pub use ledger::{Ledger, Room};
pub use model::{NewToken, Token, TokenName};
pub use scope::{Scope, TpmPolicy, host_glob, tpm_policy, uses};
