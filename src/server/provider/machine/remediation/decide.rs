//! Whether a Machine that has an ailment may be replaced now.

use std::time::Duration;

use jiff::Timestamp;

use super::ailment::time_left;
use crate::api::{
    condition::Condition,
    infrastructure::{REPLACEABLE, ReplaceableReason as Reason},
};

/// After an outage, boxes come back one by one, and a Node's conditions are stale until its kubelet does.
const TIME_TO_SETTLE: Duration = Duration::from_mins(5);
const FIRST_PAUSE: Duration = Duration::from_mins(1);
const LONGEST_PAUSE: Duration = Duration::from_hours(1);

/// The site of a Machine whose Node or Host is in trouble.
pub struct Site {
    /// `None` while it is out of reach.
    pub in_reach_since: Option<Timestamp>,
    /// A Host that the Machine's successor would get.
    pub spare: Option<String>,
    /// More of its Machines are silent than their health check replaces.
    pub has_an_outage: bool,
    /// A control-plane Machine is being tried again, and Cluster API replaces no other until then.
    pub must_yield: bool,
}

/// Its replacement wipes the box, so it must gain something.
pub fn for_a_node(site: &Site, stored: Option<&Condition>, now: Timestamp) -> Condition {
    // When an outage ends or a spare comes back, the Machine's own box is often the next to.
    let unhindered_since = stored.and_then(|stored| match stored.reason.parse() {
        Ok(Reason::Upgrading | Reason::SiteOutOfReach | Reason::NoSpareHost | Reason::Outage) => Some(now),
        Ok(Reason::SiteJustBack) => stored.last_transition_time,
        _ => None,
    });
    match (site.in_reach_since, &site.spare) {
        (None, _) => held(Reason::SiteOutOfReach, "it is not replaced while its site is out of reach"),
        (_, None) => held(Reason::NoSpareHost, "it is not replaced, since no other Host can take its place"),
        _ if site.has_an_outage => held(
            Reason::Outage,
            "it is not replaced, since more Machines are silent than its health check allows",
        ),
        (since, _) if !time_left(TIME_TO_SETTLE, since.max(unhindered_since), now).is_zero() => held(
            Reason::SiteJustBack,
            "it is not replaced within five minutes of its site or its spare coming back",
        ),
        _ if site.must_yield => {
            held(Reason::AnotherFirst, "it is not replaced before the control plane is whole")
        }
        (_, Some(spare)) => {
            let message =
                format!("its health check may replace it, since the Host {spare} can take its place");
            Condition::new(REPLACEABLE, true, Reason::SpareHost.into(), message)
        }
    }
}

pub fn during_an_upgrade() -> Condition {
    held(Reason::Upgrading, "it is not replaced while it is being upgraded")
}

pub fn on_request() -> Condition {
    Condition::new(
        REPLACEABLE,
        true,
        Reason::Requested.into(),
        "its health check replaces it, as was asked".into(),
    )
}

/// Whether the verdict starts a wait that counts from the condition's own time.
pub fn starts_a_wait(verdict: &Condition, stored: &Condition) -> bool {
    verdict.reason != stored.reason
        && matches!(verdict.reason.parse(), Ok(Reason::RetryPause | Reason::SiteJustBack))
}

/// `stored` dates from the failure. A health check stops at two unhealthy Machines, so they take turns.
pub fn for_a_failure(
    stored: Option<&Condition>,
    earlier_failures: u32,
    has_its_turn: bool,
    now: Timestamp,
) -> Condition {
    let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(earlier_failures)).min(LONGEST_PAUSE);
    let is_due = stored.is_some_and(|stored| match stored.reason.parse() {
        Ok(Reason::RetryPause) => time_left(pause, stored.last_transition_time, now).is_zero(),
        reason => matches!(reason, Ok(Reason::AnotherFirst | Reason::Retry)),
    });
    if !is_due {
        let pause = humantime::format_duration(pause);
        held(
            Reason::RetryPause,
            &format!("its health check tries again with a new Machine, after a pause of {pause}"),
        )
    } else if has_its_turn {
        Condition::new(
            REPLACEABLE,
            true,
            Reason::Retry.into(),
            "its health check, if it has one, replaces it now".into(),
        )
    } else {
        held(Reason::AnotherFirst, "it is tried again once another Machine has been replaced")
    }
}

fn held(reason: Reason, message: &str) -> Condition {
    Condition::new(REPLACEABLE, false, reason.into(), message.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::fixtures::now;

    fn minutes_ago(minutes: u64) -> Option<Timestamp> {
        Some(now() - Duration::from_mins(minutes))
    }

    #[test]
    fn a_node_is_replaced_only_onto_a_spare_at_a_settled_site() {
        let sound = || Site {
            in_reach_since: minutes_ago(5),
            spare: Some("b".into()),
            has_an_outage: false,
            must_yield: false,
        };
        for (site, expected) in [
            (sound(), Reason::SpareHost),
            (Site { in_reach_since: None, ..sound() }, Reason::SiteOutOfReach),
            (Site { in_reach_since: minutes_ago(4), ..sound() }, Reason::SiteJustBack),
            (Site { spare: None, ..sound() }, Reason::NoSpareHost),
            (Site { must_yield: true, ..sound() }, Reason::AnotherFirst),
            (Site { has_an_outage: true, ..sound() }, Reason::Outage),
        ] {
            let verdict = for_a_node(&site, None, now());
            assert_eq!(
                (verdict.reason.parse(), verdict.is_true()),
                (Ok(expected), expected == Reason::SpareHost)
            );
        }
    }

    #[test]
    fn the_end_of_an_outage_starts_the_five_minutes_anew() {
        let site = Site {
            in_reach_since: minutes_ago(60),
            spare: Some("b".into()),
            has_an_outage: false,
            must_yield: false,
        };
        for (stored, minutes, expected) in [
            (Reason::Outage, 60, Reason::SiteJustBack),
            (Reason::NoSpareHost, 60, Reason::SiteJustBack),
            (Reason::SiteJustBack, 4, Reason::SiteJustBack),
            (Reason::SiteJustBack, 5, Reason::SpareHost),
            (Reason::SpareHost, 0, Reason::SpareHost),
        ] {
            let stored = Condition { last_transition_time: minutes_ago(minutes), ..held(stored, "") };
            assert_eq!(for_a_node(&site, Some(&stored), now()).reason.parse(), Ok(expected), "{stored:?}");
        }
    }

    #[test]
    fn each_failure_doubles_the_pause_up_to_an_hour() {
        for (stored, minutes, failures, has_its_turn, expected) in [
            (Reason::RetryPause, 0, 0, true, Reason::RetryPause),
            (Reason::RetryPause, 1, 0, true, Reason::Retry),
            (Reason::RetryPause, 7, 3, true, Reason::RetryPause),
            (Reason::RetryPause, 8, 3, true, Reason::Retry),
            (Reason::RetryPause, 60, u32::MAX, true, Reason::Retry),
            (Reason::RetryPause, 1, 0, false, Reason::AnotherFirst),
            (Reason::AnotherFirst, 0, 3, true, Reason::Retry),
        ] {
            let stored = Condition { last_transition_time: minutes_ago(minutes), ..held(stored, "") };
            let verdict = for_a_failure(Some(&stored), failures, has_its_turn, now());
            assert_eq!(verdict.reason.parse(), Ok(expected), "{stored:?} {failures}");
        }
        assert_eq!(for_a_failure(None, 0, true, now()).reason, "RetryPause");
    }
}
