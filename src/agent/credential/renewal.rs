//! When a certificate is due for renewal. The clock is an argument: the agent passes the server's, not its own.

use jiff::Timestamp;

pub struct Validity {
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    /// From the serial number, so that a fleet that joined together does not renew together.
    spread: u8,
}

impl Validity {
    /// The first certificate in `pem`, if it is for the key with this DER SubjectPublicKeyInfo.
    pub fn read(pem: &str, public_key: Option<&[u8]>) -> Option<Self> {
        let block = pem::parse(pem).ok()?;
        let (_, certificate) = x509_parser::parse_x509_certificate(block.contents()).ok()?;
        public_key.is_none_or(|key| key == certificate.public_key().raw).then_some(())?;
        Some(Self {
            not_before: Timestamp::from_second(certificate.validity().not_before.timestamp()).ok()?,
            not_after: Timestamp::from_second(certificate.validity().not_after.timestamp()).ok()?,
            spread: certificate.raw_serial().last().copied()?,
        })
    }

    /// From between 45% and 55% of the lifetime on.
    pub fn is_due(&self, now: Timestamp) -> bool {
        let share = 0.45 + 0.1 * f64::from(self.spread) / 255.0;
        now.duration_since(self.not_before) >= self.not_after.duration_since(self.not_before).mul_f64(share)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn renewal_is_due_at_about_half_of_the_lifetime() {
        let at = |second| Timestamp::from_second(second).unwrap();
        for spread in [0, 128, 255] {
            let validity = Validity { not_before: at(1000), not_after: at(2000), spread };
            assert_eq!([0, 1449, 1551, 9000].map(|now| validity.is_due(at(now))), [false, false, true, true]);
        }
    }
}
