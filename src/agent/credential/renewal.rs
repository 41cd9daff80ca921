//! When a certificate is due for renewal. The clock is an argument: the agent passes the server's, not its own.

use jiff::{SignedDuration, Timestamp};

use crate::api::time;

/// How far Kubernetes' own signer sets back the start of a certificate.
const USUAL_BACKDATING: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Copy)]
pub struct Validity {
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    /// From the serial number, so that a fleet that joined together does not renew together.
    pub spread: u8,
}

impl Validity {
    /// The first certificate in `pem`, if it is for the key with this DER SubjectPublicKeyInfo.
    pub fn read(pem: &str, public_key: &[u8]) -> Option<Self> {
        let block = pem::parse(pem).ok()?;
        let (_, certificate) = x509_parser::parse_x509_certificate(block.contents()).ok()?;
        (public_key == certificate.public_key().raw).then_some(())?;
        Some(Self {
            not_before: time::from_second(certificate.validity().not_before.timestamp()),
            not_after: time::from_second(certificate.validity().not_after.timestamp()),
            spread: certificate.raw_serial().last().copied()?,
        })
    }

    /// The time of issue of a certificate that is in use `now`, where the state folder does not have it.
    pub fn estimate_issue(&self, now: Timestamp) -> Timestamp {
        self.not_before.checked_add(USUAL_BACKDATING).unwrap_or(now).min(now)
    }

    /// From between 45% and 55% of the way from its issue to its end.
    pub fn is_due(&self, issued_at: Timestamp, now: Timestamp) -> bool {
        let start = issued_at.max(self.not_before);
        let share = 0.45 + 0.1 * f64::from(self.spread) / 255.0;
        now.duration_since(start) >= self.not_after.duration_since(start).mul_f64(share)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn validity(not_before: i64, spread: u8) -> Validity {
        Validity { not_before: at(not_before), not_after: at(5200), spread }
    }

    #[test]
    fn renewal_is_due_about_halfway_from_the_issue_however_far_the_start_is_backdated() {
        for (not_before, spread) in [(5000, 0), (4970, 255), (4700, 128), (1400, 0)] {
            let is_due = |now| validity(not_before, spread).is_due(at(5000), at(now));
            assert_eq!([0, 5000, 5089, 5111, 9000].map(is_due), [false, false, false, true, true]);
        }
    }

    #[test]
    fn a_certificate_that_was_signed_long_after_its_approval_counts_from_its_start() {
        assert_eq!([5089, 5111].map(|now| validity(5000, 128).is_due(at(0), at(now))), [false, true]);
    }

    #[test]
    fn an_unknown_issue_is_taken_to_be_five_minutes_after_the_start_but_not_in_the_future() {
        assert_eq!(validity(4700, 0).estimate_issue(at(5150)), at(5000));
        assert_eq!(validity(5000, 0).estimate_issue(at(5010)), at(5010));
    }
}
