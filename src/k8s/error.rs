//! Reading errors: which are lost races, and how to put one on a single line.

use std::{error::Error, io};

use kube::core::Status;
use rustls::CertificateError;

use crate::api::text::printable;

/// The facts behind a write changed before it was made. The cure is to look again.
#[derive(Debug, thiserror::Error)]
#[error("the object changed in the meantime")]
pub struct Outdated;

pub fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// The API server's answer, if that is what the error is.
pub fn status<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a Status> {
    causes(error).find_map(|cause| match cause.downcast_ref() {
        Some(kube::Error::Api(status)) => Some(&**status),
        _ => None,
    })
}

pub fn is_lost_race(error: &anyhow::Error) -> bool {
    error.chain().any(<dyn Error>::is::<Outdated>)
        || status(error.as_ref()).is_some_and(|status| status.code == 409)
}

/// Whether RBAC refused, and not a webhook or a quota.
pub fn lacks_a_right(error: &anyhow::Error) -> bool {
    status(error.as_ref())
        .is_some_and(|status| status.code == 403 && status.message.contains("is forbidden: User"))
}

/// Why the server's certificate was refused, if that is what the error is.
pub fn certificate_fault(error: &anyhow::Error) -> Option<&CertificateError> {
    error.chain().find_map(|mut cause| {
        // An I/O error's `source` skips the error that it wraps.
        while let Some(inner) = cause.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
            cause = inner;
        }
        match cause.downcast_ref()? {
            rustls::Error::InvalidCertificate(fault) => Some(fault),
            _ => None,
        }
    })
}

/// The error and its causes on one line, without kube's debug output.
pub fn explain(error: &anyhow::Error) -> String {
    let mut parts: Vec<String> = Vec::new();
    for cause in error.chain() {
        match cause.downcast_ref() {
            Some(kube::Error::Api(status)) => {
                parts.push(status.message.trim().to_owned());
                break;
            }
            Some(kube::Error::Service(_) | kube::Error::HyperError(_)) => {
                parts.push("no answer from the API server".into());
            }
            _ if parts.last().is_some_and(|last| last.contains(&cause.to_string())) => {}
            _ => parts.push(cause.to_string()),
        }
    }
    printable(&parts.join(": "), 2000)
}

/// The same, short enough for a field of a report.
pub fn for_a_report(error: &anyhow::Error) -> String {
    printable(&explain(error), 1000)
}
