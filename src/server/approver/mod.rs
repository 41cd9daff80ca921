//! The CSR approver: it admits hosts that hold a bootstrap token, and renews their certificates.
//!
//! `api::denial` is the table of denials. `csr` holds the checks on the request itself, `tpm` those on its
//! evidence, `decide` those on its sender, and `admit` spends the token's use and gives the Host its key.

mod admit;
mod announce;
mod check;
mod controller;
pub(crate) mod csr;
mod decide;
mod history;
pub(crate) mod joins;
mod lanes;
mod record;
pub(crate) mod token;
pub(crate) mod tpm;

#[cfg(test)]
mod fixtures;
#[cfg(test)]
mod properties;

use std::time::Duration;

pub use check::{Check, Opinion};
pub use csr::inspect::Request;
use kube::Client;

/// The approver's settings, and the way to run it.
///
/// ```no_run
/// # async fn example(client: kube::Client) {
/// hostgate::approver::Approver::new(client).default_namespace("edge").run().await;
/// # }
/// ```
#[must_use]
pub struct Approver {
    client: Client,
    default_namespace: String,
    max_cert_lifetime: Duration,
    byoh: bool,
    checks: Vec<Box<dyn Check>>,
}

impl Approver {
    /// An approver with the defaults of `hostgate serve`. The client needs the RBAC of `SecureAccess`.
    pub fn new(client: Client) -> Self {
        let max_cert_lifetime = Duration::from_hours(365 * 24);
        Self {
            client,
            default_namespace: "default".into(),
            max_cert_lifetime,
            byoh: false,
            checks: Vec::new(),
        }
    }

    /// The namespace of tokens that name none.
    pub fn default_namespace(self, namespace: impl Into<String>) -> Self {
        Self { default_namespace: namespace.into(), ..self }
    }

    /// The longest certificate that may be asked for.
    pub fn max_cert_lifetime(self, max_cert_lifetime: Duration) -> Self {
        Self { max_cert_lifetime, ..self }
    }

    /// Whether to judge the requests of BYOH's bootstrap tokens too.
    pub fn byoh(self, byoh: bool) -> Self {
        Self { byoh, ..self }
    }

    /// Adds a check that can deny what hostgate would approve.
    pub fn check(mut self, check: impl Check) -> Self {
        self.checks.push(Box::new(check));
        self
    }

    /// Runs until it is dropped, and retries every error. Several may run at once.
    pub async fn run(&self) {
        controller::run(self).await;
    }
}
