//! Why the gateway turns a caller away, before the approver or the rule for reports has a say.

use kube::core::Status;

use crate::{k8s::error::explain, server::observe::metrics::METRICS};

/// These are counted and not logged, since anyone can cause them.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::EnumIter)]
pub enum Refusal {
    Handshake,
    UnknownCaller,
    /// Its connection had to make room for another.
    Evicted,
    TooManyRequests,
    TooManyPending,
    TooLarge,
    /// The replica holds `--gateway-max-links`.
    Full,
}

pub type Outcome<T> = Result<T, Box<Status>>;

pub fn status(code: u16, reason: &str, message: &str) -> Box<Status> {
    Status::failure(message, reason).with_code(code).boxed()
}

impl Refusal {
    pub fn count(self) {
        METRICS.gateway_refusals(self.into()).inc();
    }

    /// Counts it, and words it as the API server would.
    pub fn answer(self) -> Box<Status> {
        self.count();
        match self {
            Self::Handshake | Self::UnknownCaller => status(401, "Unauthorized", "Unauthorized"),
            Self::TooLarge => {
                status(413, "RequestEntityTooLarge", "the request is larger than the gateway takes")
            }
            Self::TooManyPending => status(
                429,
                "TooManyRequests",
                "too many requests of this token or host are waiting for an answer",
            ),
            Self::Evicted | Self::TooManyRequests | Self::Full => status(
                429,
                "TooManyRequests",
                "this token or host has made too many requests; try again later",
            ),
        }
    }
}

/// Only the API server's verdicts on the caller's own object are passed on. Its other errors are about hostgate.
pub fn from_api(error: kube::Error) -> Box<Status> {
    match error {
        kube::Error::Api(status) if matches!(status.code, 400 | 404 | 409 | 422) => status,
        error => {
            tracing::warn!(error = explain(&error.into()), "the gateway cannot pass on a request");
            unavailable()
        }
    }
}

pub fn unavailable() -> Box<Status> {
    status(503, "ServiceUnavailable", "the gateway cannot use its Kubernetes API; see hostgate's log")
}
