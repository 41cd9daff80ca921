//! Bootstrap tokens: Kubernetes' standard Secrets, with a scope and a count of uses in their annotations.

pub mod ledger;
mod scope;
mod secret;
pub mod store;

pub use ledger::{Ledger, Room};
pub use scope::{Scope, TpmPolicy, host_glob, tpm_policy, uses};
pub use secret::{NewToken, Token};
