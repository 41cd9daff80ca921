//! The embedding program's own say in a verdict.

use super::csr::inspect::Request;
use crate::{BoxError, BoxFuture};

/// What a [`Check`] thinks of a request. It has no way to approve one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Opinion {
    /// The other checks decide.
    NoObjection,
    /// Deny with the reason `PolicyDenied` and this message.
    Deny(String),
}

/// An extra check on joins and renewals. It sees only requests that passed hostgate's own, before a use is spent.
///
/// ```
/// use hostgate::{BoxError, BoxFuture, approver::{Check, Opinion, Request}};
///
/// struct SerialNumbersOnly;
///
/// impl Check for SerialNumbersOnly {
///     fn check<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Result<Opinion, BoxError>> {
///         Box::pin(async move {
///             let known = request.name().starts_with("sn-");
///             Ok(if known { Opinion::NoObjection } else { Opinion::Deny("name it sn-SERIAL".into()) })
///         })
///     }
/// }
/// ```
pub trait Check: Send + Sync + 'static {
    /// May be asked more than once about a request. An error, or no answer in 10 s, leaves it pending for a retry.
    fn check<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Result<Opinion, BoxError>>;
}
