//! Why a request is denied.

use std::fmt;

use super::text::printable;

/// In the order in which they are checked.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::EnumString, strum::EnumIter)]
pub enum Reason {
    /// It is for the gateway's signer, and the gateway did not file it.
    ForeignRequest,
    /// Not one PEM block, DER that the signer could read differently, or a signature that does not hold.
    InvalidRequest,
    /// Anything but exactly a host's O and CN.
    InvalidSubject,
    /// A subject alternative name, CA:true, or an extension that is not on the list.
    ForbiddenExtension,
    /// RSA under 2048 bits.
    WeakKey,
    /// Not a client certificate, or more than one.
    InvalidUsage,
    /// `expirationSeconds` is absent or too high.
    LifetimeTooLong,
    /// The token is gone, expired, out of the group or unreadable.
    TokenInvalid,
    /// The token is not for this namespace, name or Cluster.
    OutOfScope,
    /// The Host has `spec.revoked`.
    HostRevoked,
    /// A renewal by anyone but the Host's holder, or a request from before its reset.
    NotOwner,
    /// A renewal while two boxes have the identity.
    HostCloned,
    /// The Host was deleted after the request was filed, or was deleted or reset after this box joined.
    HostRemoved,
    /// It would make a Host, and has waited too long to tell whether one was deleted meanwhile.
    RequestTooOld,
    /// The token or the Host calls for a TPM, and the request has no proof of one.
    AttestationRequired,
    /// Its evidence or its answer to the challenge does not hold, or is another TPM's.
    AttestationFailed,
    /// A join for a Host that holds another key.
    NameTaken,
    /// A `Check` of the embedding program objects.
    PolicyDenied,
    /// Every use of the token is spent.
    TokenExhausted,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Denial {
    pub reason: Reason,
    /// What a person should do about it.
    pub message: String,
}

impl Reason {
    pub fn because(self, message: impl AsRef<str>) -> Denial {
        Denial { reason: self, message: printable(message.as_ref(), 1000) }
    }

    /// Passes if `holds`, else denies.
    pub fn unless(self, holds: bool, message: impl FnOnce() -> String) -> Result<(), Denial> {
        if holds { Ok(()) } else { Err(self.because(message())) }
    }
}

/// The message of a `LifetimeTooLong` denial, from which the agent learns how much it may ask for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LifetimeLimit {
    pub seconds: u64,
}

impl LifetimeLimit {
    const PREFIX: &str = "spec.expirationSeconds must be set, to at most ";

    pub fn from_message(message: &str) -> Option<Self> {
        Some(Self { seconds: message.strip_prefix(Self::PREFIX)?.parse().ok()? })
    }
}

impl fmt::Display for LifetimeLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", Self::PREFIX, self.seconds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Released servers send this text, and released agents read its last word.
    #[test]
    fn the_text_of_a_lifetime_limit_is_stable() {
        let (limit, text) =
            (LifetimeLimit { seconds: 3600 }, "spec.expirationSeconds must be set, to at most 3600");
        assert_eq!(Reason::LifetimeTooLong.because(limit.to_string()).message, text);
        assert_eq!(LifetimeLimit::from_message(text), Some(limit));
        assert_eq!(LifetimeLimit::from_message("see ticket 3600"), None);
    }
}
