//! The one rule for a Host's state, and what its `Ready` condition says.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    api::{
        condition::Condition,
        host::{Host, MACHINE_GONE, Presence, READY},
    },
    k8s::{clock, outages::Outages},
    store::{caches::Caches, heartbeats::Heartbeats},
};

/// Only a `Ready` Host counts for its Cluster, or can be claimed.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Serialize, strum::Display, strum::IntoStaticStr, strum::EnumIter,
)]
pub enum State {
    Ready,
    NotReady,
    /// No machine has reported for it.
    #[default]
    NotJoined,
    Unschedulable,
    /// Its machine may still run something that it no longer belongs to.
    Dirty,
    /// Two live agents report with its identity.
    Cloned,
    /// A stored field has a value that hostgate cannot read.
    Unreadable,
    /// Deleted, and kept by a finalizer.
    Deleting,
    Revoked,
}

impl State {
    fn of(host: &Host, is_reporting: bool) -> Self {
        let states = [
            (host.is_revoked(), Self::Revoked),
            (host.is_deleting(), Self::Deleting),
            (!host.unreadable.is_empty(), Self::Unreadable),
            (host.is_cloned(), Self::Cloned),
            (DirtyReason::of(host).is_some(), Self::Dirty),
            (host.is_unschedulable(), Self::Unschedulable),
            (host.received_at().is_none(), Self::NotJoined),
            (is_reporting, Self::Ready),
        ];
        states.into_iter().find_map(|(applies, state)| applies.then_some(state)).unwrap_or(Self::NotReady)
    }

    /// For commands, which do not know the server's `--host-timeout` and so go by the `Ready` condition.
    pub fn as_recorded(host: &Host) -> Self {
        Self::of(host, host.is_marked_ready())
    }

    /// The same, but a first report counts before its condition is written, so that a new Host is never missing.
    pub fn presumed(host: &Host) -> Self {
        Self::of(host, host.ready_condition().is_none_or(Condition::is_true))
    }

    /// Why a Host in this state does not count, to follow its name.
    pub fn objection(self) -> Option<&'static str> {
        match self {
            Self::Ready => None,
            Self::NotReady => Some("has stopped reporting"),
            Self::NotJoined => Some("has not reported"),
            Self::Unschedulable => Some("is unschedulable"),
            Self::Dirty => Some("is dirty"),
            Self::Cloned => Some("is cloned"),
            Self::Unreadable => Some("cannot be read"),
            Self::Deleting => Some("is being deleted"),
            Self::Revoked => Some("is revoked"),
        }
    }
}

/// What is wrong with a `Cloned` or `Unreadable` Host, and what to do, to follow its name.
pub fn defect(host: &Host) -> Option<String> {
    let target = format!("-n {} {}", host.metadata.namespace.as_deref().unwrap_or_default(), host.name());
    match State::presumed(host) {
        State::Cloned => Some(
            "is cloned: two boxes report with its identity, as when an image holds /var/lib/hostgate. On the copy, \
             stop the agent, remove that folder, and start it with a name of its own"
                .into(),
        ),
        State::Unreadable if host.has_a_readable_spec() => Some(format!(
            "cannot be read at {}. A good report mends that; to ban the box, run: hostgate host revoke {target}",
            host.unreadable.join(", ")
        )),
        State::Unreadable => Some(format!(
            "cannot be read at {}. Correct that with: kubectl edit host {target}",
            host.unreadable.join(", ")
        )),
        _ => None,
    }
}

/// What a machine may still run that its Host no longer belongs to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DirtyReason {
    /// It has the order to clean, and hostgate has yet to see that through.
    Ordered,
    /// A Machine that is gone, and left no order.
    Machine,
    /// A plan for another Cluster than the Host's.
    Plan,
}

impl DirtyReason {
    pub fn of(host: &Host) -> Option<Self> {
        let claim = host.spec.machine.as_ref();
        let is_gone = claim.is_some() && host.status.conditions.iter().any(|it| it.kind == MACHINE_GONE);
        // As after its Host was deleted, and it joined again with another Cluster's token.
        let is_misplaced =
            host.running_cluster().zip(host.cluster_name()).is_some_and(|(runs, bound)| runs != bound);
        let has_a_foreign_plan = if host.spec.plan.is_some() { host.plan().is_none() } else { is_misplaced };
        if host.spec.cleanup.is_some() {
            Some(Self::Ordered)
        } else if is_gone || host.runs_a_stray() {
            Some(Self::Machine)
        } else {
            has_a_foreign_plan.then_some(Self::Plan)
        }
    }
}

/// Judges Hosts at one moment.
#[derive(Clone)]
pub struct ReadyRule {
    pub now: Timestamp,
    pub timeout: Duration,
    outages: Outages,
    heartbeats: Arc<Heartbeats>,
}

impl ReadyRule {
    pub fn now(caches: &Caches, timeout: Duration) -> Self {
        Self {
            now: clock::now(),
            timeout,
            outages: caches.hosts.outages(),
            heartbeats: caches.heartbeats.clone(),
        }
    }

    /// The last time at which the stored report is known to have been true: its own, or a later one on a link.
    pub fn last_heard(&self, host: &Host) -> Option<Timestamp> {
        Some(host.received_at()?).max(self.heartbeats.of(host))
    }

    pub fn presence(&self, host: &Host) -> Presence {
        host.presence_by(self.last_heard(host), self.now, self.timeout)
    }

    pub fn state(&self, host: &Host) -> State {
        State::of(host, self.presence(host) == Presence::Reporting)
    }

    pub fn counts(&self, host: &Host) -> bool {
        self.state(host) == State::Ready
    }

    /// Whether a Host counts, or is silent only because it has had no chance to report.
    pub fn counts_or_is_excused(&self, host: &Host) -> bool {
        State::of(host, self.presence_with_excuse(host) == Presence::Reporting) == State::Ready
    }

    /// The presence, with a Host that has had no chance to report taken as reporting.
    pub fn presence_with_excuse(&self, host: &Host) -> Presence {
        match self.presence(host) {
            Presence::ReportTimedOut if self.excused_for(host).is_some() => Presence::Reporting,
            presence => presence,
        }
    }

    /// How much longer a silent Host stays `Ready`. Reports fail during an outage, so that time is not counted.
    fn excused_for(&self, host: &Host) -> Option<Duration> {
        let received = self.last_heard(host).filter(|received| *received <= self.now)?;
        let left = self.timeout.saturating_sub(self.outages.uptime(received..self.now));
        (host.is_marked_ready() && !left.is_zero()).then_some(left)
    }

    /// How long until silence alone can change something.
    pub fn changes_in(&self, host: &Host) -> Option<Duration> {
        match self.presence(host) {
            Presence::Reporting => {
                let end = self.last_heard(host)?.saturating_add(self.timeout).ok()?;
                end.duration_since(self.now).try_into().ok()
            }
            // During an outage the time that is left does not shrink, and may be next to none.
            Presence::ReportTimedOut => self.excused_for(host).map(|left| left.max(Duration::from_secs(1))),
            Presence::NoReport | Presence::Revoked => None,
        }
    }

    /// How long until the copy counts as gone, unless it reports again.
    pub fn stays_cloned_for(&self, host: &Host) -> Option<Duration> {
        let seen = host.status.cloned_at?.min(self.now);
        Some(self.timeout.saturating_sub(self.outages.uptime(seen..self.now)))
    }

    /// The condition to write, if the stored one is wrong. A Host that has never reported has none.
    pub fn new_ready_condition(&self, host: &Host) -> Option<Condition> {
        let presence = self.presence(host);
        let installs_nothing =
            host.agent().is_some_and(|agent| agent.no_provisioner && !agent.runs_bootstrap);
        let message = match presence {
            Presence::NoReport if host.ready_condition().is_none() => return None,
            Presence::ReportTimedOut if self.excused_for(host).is_some() => return None,
            Presence::Reporting if installs_nothing => {
                "the host is reporting, but installs nothing: its agent has neither --provisioner nor --run-bootstrap"
            }
            Presence::Reporting => "the host is reporting",
            Presence::NoReport => "no machine that holds this Host's identity has reported",
            Presence::ReportTimedOut if host.agent().is_some_and(|agent| agent.is_linked) => {
                "nothing was heard on its link for --host-timeout; the time of its report is that of its last change"
            }
            Presence::ReportTimedOut => "the last report is older than --host-timeout",
            Presence::Revoked => "the Host is revoked",
        };
        Condition::new(READY, presence == Presence::Reporting, presence.into(), message.into())
            .replacing(host.ready_condition(), self.now)
    }
}

/// Whether a new revision is more than a heartbeat of a Host that was there already.
pub fn is_news(old: &Host, new: &Host, now: Timestamp, timeout: Duration) -> bool {
    let [old, new] = [old, new].map(|host| {
        let meta = &host.metadata;
        let names = (&meta.uid, &meta.labels, &meta.annotations, &meta.deletion_timestamp);
        let applied = host.report().map(|report| (&report.applied_plan, &report.plan));
        // Conditions quote the error, so another text is news.
        let reported = (host.last_credential(), applied, host.plan_error());
        let sealed = (&host.status.bootstrap, &host.status.plan_secret, &host.status.handover);
        let status =
            (&host.status.conditions, sealed, &host.status.upgrade, host.is_cloned(), &host.unreadable);
        (names, &host.spec, status, host.presence(now, timeout), reported, host.agent())
    });
    old != new
}

#[cfg(test)]
impl ReadyRule {
    pub fn for_tests() -> Self {
        Self::listening_since(Timestamp::UNIX_EPOCH)
    }

    fn listening_since(start: Timestamp) -> Self {
        use crate::api::fixtures::{TIMEOUT, now};
        let mut outages = Outages::default();
        outages.end(start);
        Self { now: now(), timeout: TIMEOUT, outages, heartbeats: Arc::default() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::{
        Plan, Role,
        fixtures::{TIMEOUT, host, now},
        no_provisioner::NoProvisioner,
    };

    #[test]
    fn a_link_keeps_an_old_report_fresh_until_its_replica_stops_vouching() {
        let old = host("a", json!({"status": {"report": {"receivedAt": "2029-01-01T00:00:00Z"}}}));
        let reset = host("a", json!({"spec": {"resetAt": now()}}));
        for (host, renewed_ago, presence) in [
            (&old, 74, Presence::Reporting),
            (&old, 75, Presence::ReportTimedOut),
            (&reset, 0, Presence::NoReport),
        ] {
            let rule = ReadyRule::for_tests();
            rule.heartbeats.note(&crate::store::heartbeats::tests::lease(renewed_ago, &[host]), now());
            assert_eq!(rule.presence(host), presence);
        }
    }

    #[test]
    fn only_a_fresh_report_by_the_hosts_own_certificate_counts() {
        for (change, objection) in [
            (json!({"status": {"report": {"time": "1999-01-01T00:00:00Z"}}}), None),
            (
                json!({"status": {"report": {"receivedAt": "2030-01-01T11:58:00Z"}}}),
                Some("has stopped reporting"),
            ),
            (
                json!({"status": {"report": {"receivedAt": "2099-01-01T00:00:00Z"}}}),
                Some("has stopped reporting"),
            ),
            (json!({"status": {"report": {"receivedAt": null, "time": now()}}}), Some("has not reported")),
            (json!({"spec": {"identity": {}}}), Some("has not reported")),
            (
                json!({"metadata": {"annotations": {"hostgate.dev/reset-at": now()}}}),
                Some("has not reported"),
            ),
            (json!({"metadata": {"annotations": {"hostgate.dev/reset-at": "2030-01-01T11:59:59Z"}}}), None),
            (
                json!({"metadata": {"annotations": {"hostgate.dev/reset-at": "soon"}}}),
                Some("has not reported"),
            ),
            (json!({"metadata": {"deletionTimestamp": now()}}), Some("is being deleted")),
            (json!({"spec": {"plan": Plan::new("other", "uid", Role::Member, None)}}), Some("is dirty")),
            (json!({"spec": {"revoked": true}}), Some("is revoked")),
            (json!({"spec": {"unschedulable": true}}), Some("is unschedulable")),
        ] {
            assert_eq!(
                ReadyRule::for_tests().state(&host("box", change.clone())).objection(),
                objection,
                "{change}"
            );
        }
    }

    #[test]
    fn a_provisioner_is_missed_only_for_a_plan_that_is_not_applied_and_the_host_still_counts() {
        let plan = Plan::new("edge", "uid", Role::Initial, Some("v1.0.0"));
        for (agent, is_reported, expected, running) in [
            (json!({}), false, None, None),
            (json!({"noProvisioner": true}), false, Some(NoProvisioner::NotGiven), None),
            (json!({"noProvisioner": true}), true, None, Some("v1.0.0")),
            (json!({"runsBootstrap": true}), false, Some(NoProvisioner::RunsBootstrap), None),
            (json!({"onlyNotedPlans": true}), true, Some(NoProvisioner::OnlyNoted), None),
            (json!({"onlyNotedPlans": true}), false, None, None),
        ] {
            let report = json!({
                "agent": agent,
                "appliedPlan": is_reported.then_some(&plan.hash),
            });
            let host = host("box", json!({"spec": {"plan": plan}, "status": {"report": report}}));
            assert_eq!((NoProvisioner::of(&host), host.applied_version()), (expected, running), "{report}");
            assert!(ReadyRule::for_tests().counts(&host));
        }
    }

    #[test]
    fn after_a_start_a_silent_host_stays_ready_for_one_timeout_but_does_not_count() {
        let conditions = json!([{"type": "Ready", "status": "True"}]);
        let silent = host(
            "box",
            json!({"status": {"conditions": conditions, "report": {"receivedAt": "2030-01-01T11:00:00Z"}}}),
        );
        let started = ReadyRule::listening_since(now());
        assert_eq!((started.new_ready_condition(&silent), started.counts(&silent)), (None, false));
        assert_eq!(started.changes_in(&silent), Some(started.timeout));
        assert_eq!(ReadyRule::for_tests().new_ready_condition(&silent).unwrap().reason, "ReportTimedOut");
    }

    #[test]
    fn each_message_of_a_host_is_news_when_its_text_changes() {
        let saying = |text: &str| {
            [
                json!({"planError": text}),
                json!({"agent": {"cleanupError": text}}),
                json!({"agent": {"run": {"id": "1", "phase": "Failed", "message": text}}}),
            ]
            .map(|report| host("box", json!({"status": {"report": report}})))
        };
        for (old, new) in saying("no route").iter().zip(saying("no space")) {
            assert!(is_news(old, &new, now(), TIMEOUT) && !is_news(old, old, now(), TIMEOUT), "{new:?}");
        }
    }

    #[test]
    fn a_heartbeat_is_news_only_after_a_silence() {
        let at = |time: &str| host("box", json!({"status": {"report": {"receivedAt": time}}}));
        let fresh = at("2030-01-01T12:00:00Z");
        assert!(!is_news(&at("2030-01-01T11:59:30Z"), &fresh, now(), TIMEOUT));
        assert!(is_news(&at("2030-01-01T11:00:00Z"), &fresh, now(), TIMEOUT));
    }
}
