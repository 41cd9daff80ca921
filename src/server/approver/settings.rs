//! The approver's settings.

use std::time::Duration;

use kube::Client;

use super::check::Check;

/// The approver's settings, and the way to run it.
///
/// ```no_run
/// # async fn example(client: kube::Client) {
/// hostgate::approver::Approver::new(client).default_namespace("edge").run().await;
/// # }
/// ```
#[must_use]
pub struct Approver {
    pub(super) client: Client,
    pub(super) default_namespace: String,
    pub(super) max_cert_lifetime: Duration,
    pub(super) byoh: bool,
    pub(super) gateway: bool,
    pub(super) direct_access: bool,
    pub(super) checks: Vec<Box<dyn Check>>,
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
            gateway: false,
            direct_access: true,
            checks: Vec::new(),
        }
    }

    /// The namespace of bootstrap tokens that name none.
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

    /// Whether to judge the requests for the signer `hostgate.dev/host`. Off by default.
    ///
    /// The client must have the same account as the gateway: what any other has filed is denied.
    pub fn gateway(self, gateway: bool) -> Self {
        Self { gateway, ..self }
    }

    /// Whether to judge the requests that hosts send to the API server. On by default.
    ///
    /// Without it, the client needs no right in `kube-system`, and none for Kubernetes' signer.
    pub fn direct_access(self, direct_access: bool) -> Self {
        Self { direct_access, ..self }
    }

    /// Adds a check that can deny what hostgate would approve.
    pub fn check(mut self, check: impl Check) -> Self {
        self.checks.push(Box::new(check));
        self
    }
}
