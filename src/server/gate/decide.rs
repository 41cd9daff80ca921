//! Whether a waiting Cluster is released, and what its `HostsReady` condition says.

use std::time::Duration;

use jiff::Timestamp;

use super::source::Readiness;
use crate::api::{Cluster, cluster::HOSTS_READY, condition::Condition, text::printable};

/// The end of a list wakes only the Clusters that have a host on it.
const RECHECK: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::EnumString, strum::EnumIter)]
pub enum Reason {
    WaitingForNodes,
    WaitTimedOut,
    ReleaseFailed,
    HostsReported,
    ReleasedManually,
}

impl Reason {
    /// Whether a person should look.
    pub fn is_trouble(self) -> bool {
        matches!(self, Self::WaitTimedOut | Self::ReleaseFailed)
    }
}

#[derive(Debug, PartialEq)]
pub struct Finding {
    pub reason: Reason,
    pub message: String,
}

impl Finding {
    pub fn condition(&self) -> Condition {
        let is_released = matches!(self.reason, Reason::HostsReported | Reason::ReleasedManually);
        Condition::new(HOSTS_READY, is_released, self.reason.into(), printable(&self.message, 1000))
    }
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Release,
    /// With the time until the finding changes by itself.
    Wait(Finding, Option<Duration>),
    /// The last finding stands. With the time until the next look.
    Unknown(Duration),
}

pub fn decide(cluster: &Cluster, readiness: &Readiness, now: Timestamp) -> Verdict {
    if readiness.releases(cluster) {
        return Verdict::Release;
    }
    if readiness.is_unknown {
        let finding = Finding { reason: Reason::WaitingForNodes, message: readiness.missing.join("; ") };
        return match cluster.hosts_ready {
            Some(_) => Verdict::Unknown(RECHECK),
            None => Verdict::Wait(finding, Some(RECHECK)),
        };
    }
    let count = format!("{} of {} hosts ready", readiness.ready, cluster.min_hosts());
    let message = [&[count], &readiness.missing[..]].concat().join("; ");
    let left = cluster.settings.wait_timeout.map(|timeout| timeout.saturating_sub(cluster.age(now)));
    match left {
        Some(Duration::ZERO) => {
            let message = format!("{message}; hostgate.dev/wait-timeout has passed, and the wait goes on");
            Verdict::Wait(Finding { reason: Reason::WaitTimedOut, message }, None)
        }
        _ => Verdict::Wait(Finding { reason: Reason::WaitingForNodes, message }, left),
    }
}

/// Read from the Cluster's field managers, so that a crash between release and condition changes nothing.
pub fn how_released(cluster: &Cluster) -> Finding {
    let (reason, message) = if cluster.released_by_gate {
        (Reason::HostsReported, "its hosts have reported, and hostgate has unpaused it")
    } else {
        (Reason::ReleasedManually, "hostgate.dev/gate was set to released by hand, or by a restore")
    };
    Finding { reason, message: message.into() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::fixtures::{cluster, now};

    #[test]
    fn hosts_that_cannot_be_listed_change_no_finding_and_a_new_cluster_is_told_why() {
        let unknown = Readiness::unknown("cannot list".into());
        let finding = Finding { reason: Reason::WaitingForNodes, message: "cannot list".into() };
        let known = cluster(json!({"status": {"conditions": [finding.condition()]}}));
        assert_eq!(decide(&known, &unknown, now()), Verdict::Unknown(RECHECK));
        assert_eq!(decide(&cluster(json!({})), &unknown, now()), Verdict::Wait(finding, Some(RECHECK)));
    }

    #[test]
    fn enough_hosts_release_unless_something_blocks_and_a_timeout_only_changes_the_reason() {
        for (timeout, readiness, expected) in [
            (None, Readiness::of(2), None),
            (Some("1h"), Readiness::of(3).missing("a spare"), None),
            (None, Readiness::of(1), Some((Reason::WaitingForNodes, None))),
            (None, Readiness::of(2).blocked_by("the initial Host"), Some((Reason::WaitingForNodes, None))),
            (Some("61m"), Readiness::of(1), Some((Reason::WaitingForNodes, Some(Duration::from_mins(1))))),
            (Some("1h"), Readiness::of(1), Some((Reason::WaitTimedOut, None))),
        ] {
            let annotations = json!({"hostgate.dev/min-hosts": "2", "hostgate.dev/wait-timeout": timeout});
            let waits = match decide(
                &cluster(json!({"metadata": {"annotations": annotations}})),
                &readiness,
                now(),
            ) {
                Verdict::Release => None,
                Verdict::Wait(finding, left) => Some((finding.reason, left)),
                Verdict::Unknown(_) => panic!("the hosts are known"),
            };
            assert_eq!(waits, expected, "{timeout:?} {readiness:?}");
        }
    }
}
