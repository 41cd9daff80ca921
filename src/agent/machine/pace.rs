//! A host without a link cannot watch, so it reports more often while a Machine is likely to come.

use std::time::Duration;

use jiff::Timestamp;

pub const QUICK_INTERVAL: Duration = Duration::from_secs(1);
/// How long the agent stays quick for a reason of its own.
pub const EAGER_FOR: Duration = Duration::from_mins(2);

#[derive(Clone, Copy)]
pub struct Outlook {
    /// The agent consents, and has no run.
    pub is_free: bool,
    /// Since the agent started, or last cleaned.
    pub free_for: Duration,
    /// Since it first saw the claim whose data it awaits.
    pub claimed_for: Option<Duration>,
    /// Both by the server's clock.
    pub expected_until: Option<Timestamp>,
    pub received_at: Option<Timestamp>,
}

pub fn is_eager(outlook: Outlook) -> bool {
    let is_expected = outlook.expected_until.zip(outlook.received_at).is_some_and(|(until, now)| until > now);
    let is_recent = |age| age < EAGER_FOR;
    outlook.is_free
        && (is_recent(outlook.free_for) || outlook.claimed_for.is_some_and(is_recent) || is_expected)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::fixtures::now;

    #[test]
    fn only_a_free_machine_with_a_fresh_reason_is_eager() {
        let settled = Outlook {
            is_free: true,
            free_for: EAGER_FOR,
            claimed_for: None,
            expected_until: None,
            received_at: Some(now()),
        };
        let (recent, soon) = (EAGER_FOR - QUICK_INTERVAL, Some(now() + QUICK_INTERVAL));
        let table = [
            (settled, false),
            (Outlook { free_for: recent, ..settled }, true),
            (Outlook { claimed_for: Some(recent), ..settled }, true),
            (Outlook { claimed_for: Some(EAGER_FOR), ..settled }, false),
            (Outlook { expected_until: soon, ..settled }, true),
            (Outlook { expected_until: Some(now()), ..settled }, false),
            (Outlook { expected_until: soon, received_at: None, ..settled }, false),
        ];
        for (row, (outlook, wanted)) in table.into_iter().enumerate() {
            assert_eq!(is_eager(outlook), wanted, "row {row}");
            assert!(!is_eager(Outlook { is_free: false, ..outlook }), "row {row}");
        }
    }
}
