//! How often a link shows that it is alive. All of it follows from `--host-timeout`.

use std::time::Duration;

use crate::api::link::SILENCE_LIMIT;

/// Below the 30 s after which some routers forget an idle connection.
const LONGEST_PING_PAUSE: Duration = Duration::from_secs(25);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    pub ping_every: Duration,
    /// A replica's Lease lists the Hosts that it has heard within this time. It is whole seconds.
    pub window: Duration,
    pub renew_every: Duration,
    /// A replica that cannot renew its Lease for this long drops its links, while they have time to find another.
    pub give_up_after: Duration,
    /// The Lease of a replica that is gone says nothing of use after this long.
    pub lease_outdated_after: Duration,
}

impl Timing {
    pub fn new(host_timeout: Duration) -> Self {
        let window =
            Duration::from_secs((host_timeout.as_secs().saturating_mul(3) / 8).max(1)).min(SILENCE_LIMIT);
        Self {
            ping_every: (window * 5 / 9).min(LONGEST_PING_PAUSE),
            window,
            renew_every: window * 2 / 9,
            give_up_after: (window * 2 / 3).max(Duration::from_secs(5)),
            lease_outdated_after: host_timeout.saturating_add(Duration::from_mins(1)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn by_default_a_link_has_over_a_minute_to_return_after_its_replica_dies() {
        let timeout = Duration::from_mins(2);
        let Timing { ping_every, window, renew_every, give_up_after, .. } = Timing::new(timeout);
        assert_eq!(
            [ping_every, window, renew_every, give_up_after].map(|time| time.as_secs()),
            [25, 45, 10, 30]
        );
        assert!(timeout - window - renew_every > Duration::from_mins(1));
    }

    #[test]
    fn a_live_link_never_times_out_whatever_the_timeout() {
        for timeout in [2, 3, 5, 10, 60, 86_400].map(Duration::from_secs) {
            let timing = Timing::new(timeout);
            assert!(timing.ping_every < timing.window && timing.window + timing.renew_every < timeout);
        }
    }
}
