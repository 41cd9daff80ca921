//! Whether a Host counts, and what its `Ready` condition says.

use std::time::Duration;

use jiff::Timestamp;

use crate::api::{
    condition::Condition,
    host::{Host, Presence, READY},
};

#[derive(Clone, Copy)]
pub struct ReadyRule {
    pub now: Timestamp,
    pub timeout: Duration,
    pub listening_since: Timestamp,
}

impl ReadyRule {
    pub fn presence(self, host: &Host) -> Presence {
        host.presence(self.now, self.timeout)
    }

    /// Why a Host does not count towards a release; `None` if it does.
    pub fn objection(self, host: &Host) -> Option<&'static str> {
        match self.presence(host) {
            Presence::Revoked => Some("is revoked"),
            _ if host.is_deleting() => Some("is being deleted"),
            _ if host.is_unschedulable() => Some("is unschedulable"),
            Presence::NoReport => Some("has not reported"),
            Presence::ReportTimedOut => Some("has stopped reporting"),
            Presence::Reporting => None,
        }
    }

    pub fn counts(self, host: &Host) -> bool {
        self.objection(host).is_none()
    }

    /// Reports fail while hostgate is down, so their absence says nothing until it has listened for a timeout.
    pub fn is_excused(self, host: &Host) -> bool {
        self.presence(host) == Presence::ReportTimedOut
            && host.is_marked_ready()
            && !self.left_after(self.listening_since).is_zero()
    }

    fn left_after(self, start: Timestamp) -> Duration {
        let end = start.saturating_add(self.timeout).unwrap_or(start);
        end.duration_since(self.now).try_into().unwrap_or_default()
    }

    /// How long until silence alone changes something.
    pub fn changes_in(self, host: &Host) -> Option<Duration> {
        match self.presence(host) {
            Presence::Reporting => Some(self.left_after(host.received_at()?)),
            _ => self.is_excused(host).then(|| self.left_after(self.listening_since)),
        }
    }

    /// The condition to write, if the stored one is wrong. A Host that has never reported has none.
    pub fn new_ready_condition(self, host: &Host) -> Option<Condition> {
        let presence = self.presence(host);
        let message = match presence {
            Presence::NoReport if host.ready_condition().is_none() => return None,
            Presence::ReportTimedOut if self.is_excused(host) => return None,
            Presence::Reporting => "the host is reporting",
            Presence::NoReport => "no machine that holds this Host's identity has reported",
            Presence::ReportTimedOut => "the last report is older than --host-timeout",
            Presence::Revoked => "the Host is revoked",
        };
        Condition::new(READY, presence == Presence::Reporting, presence.into(), message.into())
            .replacing(host.ready_condition(), self.now)
    }

    /// Whether a new revision is more than a heartbeat of a Host that was there already.
    pub fn is_news(self, old: &Host, new: &Host) -> bool {
        let [old, new] = [old, new].map(|host| {
            let meta = &host.metadata;
            let names = (&meta.uid, &meta.labels, &meta.annotations, &meta.deletion_timestamp);
            let reported = (host.last_credential(), host.has_applied_its_plan(), host.plan_error().is_some());
            (names, &host.spec, host.ready_condition(), self.presence(host), reported)
        });
        old != new
    }
}

#[cfg(test)]
impl ReadyRule {
    pub fn for_tests() -> Self {
        use crate::api::fixtures::{TIMEOUT, now};
        Self { now: now(), timeout: TIMEOUT, listening_since: Timestamp::UNIX_EPOCH }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::fixtures::{host, now};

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
            (json!({"spec": {"revoked": true}}), Some("is revoked")),
            (json!({"spec": {"unschedulable": true}}), Some("is unschedulable")),
        ] {
            assert_eq!(ReadyRule::for_tests().objection(&host("box", change.clone())), objection, "{change}");
        }
    }

    #[test]
    fn after_a_start_a_silent_host_stays_ready_for_one_timeout_but_does_not_count() {
        let conditions = json!([{"type": "Ready", "status": "True"}]);
        let silent = host(
            "box",
            json!({"status": {"conditions": conditions, "report": {"receivedAt": "2030-01-01T11:00:00Z"}}}),
        );
        let started = ReadyRule { listening_since: now(), ..ReadyRule::for_tests() };
        assert_eq!((started.new_ready_condition(&silent), started.counts(&silent)), (None, false));
        assert_eq!(started.changes_in(&silent), Some(started.timeout));
        assert_eq!(ReadyRule::for_tests().new_ready_condition(&silent).unwrap().reason, "ReportTimedOut");
    }

    #[test]
    fn a_heartbeat_is_news_only_after_a_silence() {
        let at = |time: &str| host("box", json!({"status": {"report": {"receivedAt": time}}}));
        let fresh = at("2030-01-01T12:00:00Z");
        assert!(!ReadyRule::for_tests().is_news(&at("2030-01-01T11:59:30Z"), &fresh));
        assert!(ReadyRule::for_tests().is_news(&at("2030-01-01T11:00:00Z"), &fresh));
    }
}
