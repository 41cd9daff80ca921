//! Why a request is denied.

use super::text::printable;

/// In the order in which they are checked.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::EnumString, strum::EnumIter)]
pub enum Reason {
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
    /// The token's Secret is gone, expired, out of the group or unreadable.
    TokenInvalid,
    /// The token is not for this namespace, name or Cluster.
    OutOfScope,
    /// The Host has `spec.revoked`.
    HostRevoked,
    /// A renewal by anyone but the Host's holder, or a request from before its reset or deletion.
    NotOwner,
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
