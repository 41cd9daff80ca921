//! Why admission refuses a host's write.

/// Why a host's write was refused. The agent reads it from the status's `details.causes`.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::EnumString, strum::EnumIter)]
pub enum HostRefusal {
    NotOwner,
    HostRevoked,
    CertificateNotHeld,
    /// Not held, but a request is approved whose certificate hostgate has yet to record.
    CertificateNotRecorded,
    NotAReport,
}
