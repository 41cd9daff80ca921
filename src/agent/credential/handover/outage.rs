//! When the own server has failed for long enough to follow a handover.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::agent::error::Kind;

/// Longer than a restart of an API server or of hostgate. There is no way back from another cluster.
const BEFORE_A_MOVE: SignedDuration = SignedDuration::from_secs(60);
const BEFORE_A_NEW_ADDRESS: SignedDuration = SignedDuration::from_secs(5);
/// Time alone would take one failure before a night without power, and one after it, for an outage.
const MIN_FAILURES: u32 = 3;

/// The failures since the last accepted report. It is stored, since an agent may run only for seconds at a time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outage {
    since: Timestamp,
    /// Counted no further than `MIN_FAILURES`, which spares the disk.
    failures: u32,
}

impl Outage {
    pub fn after_a_failure(earlier: Option<Self>, now: Timestamp) -> Self {
        let Self { since, failures } = earlier.unwrap_or(Self { since: now, failures: 0 });
        // The clock may have been set back.
        Self { since: since.min(now), failures: failures.saturating_add(1).min(MIN_FAILURES) }
    }

    /// `kind` is that of the last failure.
    pub fn calls_for_the_handover(self, kind: Kind, is_move: bool, now: Timestamp) -> bool {
        let patience = if is_move { BEFORE_A_MOVE } else { BEFORE_A_NEW_ADDRESS };
        match kind {
            // The server's own verdict: the Host is gone, or no longer this machine's.
            Kind::Fatal => true,
            // The new CA that the handover is for has come into use.
            Kind::Refused | Kind::Unauthorized if !is_move => true,
            _ => self.failures >= MIN_FAILURES && now.duration_since(self.since) >= patience,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Kind::*, *};

    #[test]
    fn only_a_verdict_or_a_lasting_failure_leads_away() {
        let at = |second| Timestamp::from_second(second).unwrap();
        for (kind, is_move, seconds, expected) in [
            (Fatal, true, &[0][..], true),
            (Transient, true, &[0], false),
            (Unauthorized, true, &[0], false),
            (Refused, true, &[0], false),
            (Transient, true, &[0, 1, 2, 59], false),
            (Transient, true, &[0, 1, 60], true),
            (Transient, true, &[0, 86_400], false),
            (Transient, true, &[86_400, 0, 60], true),
            (Transient, false, &[0, 1, 4], false),
            (Transient, false, &[0, 1, 5], true),
            (Unauthorized, false, &[0], true),
        ] {
            let outage = seconds
                .iter()
                .fold(None, |outage, second| Some(Outage::after_a_failure(outage, at(*second))));
            let now = at(*seconds.last().unwrap());
            assert_eq!(
                outage.unwrap().calls_for_the_handover(kind, is_move, now),
                expected,
                "{kind:?} {seconds:?}"
            );
        }
    }
}
