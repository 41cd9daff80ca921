//! Manual approval or denial of a CSR. Kubernetes does not keep who gave it, so the message says.

use super::{
    csr::{self, Csr},
    text::printable,
};

pub const DENIED: &str = "DeniedManually";
const APPROVED: &str = "ApprovedManually";
const COMMAND: &str = " with `hostgate host ";

#[derive(Clone, Copy, PartialEq)]
pub enum Decision {
    Approve,
    Deny,
}

pub fn with_decision(csr: Csr, decision: Decision, user: Option<&str>) -> Csr {
    let (kind, reason, verb) = match decision {
        Decision::Approve => ("Approved", APPROVED, "approve"),
        Decision::Deny => ("Denied", DENIED, "deny"),
    };
    let who = user.map_or_else(|| "given".into(), |user| format!("by {user}"));
    csr::with_condition(csr, kind, true, reason, &format!("{who}{COMMAND}{verb}`"))
}

/// Who approved or denied the request, by their own account.
pub fn author(csr: &Csr) -> Option<String> {
    let mut conditions = csr.status.as_ref()?.conditions.iter().flatten();
    let decision = conditions.find(|it| matches!(it.reason.as_deref(), Some(APPROVED | DENIED)))?;
    Some(printable(decision.message.as_ref()?.strip_prefix("by ")?.rsplit_once(COMMAND)?.0, 253))
}
