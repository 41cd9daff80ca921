//! On which leg a site cannot be reached.

use std::time::Duration;

use jiff::Timestamp;

use super::routes::ControlPlane;
use crate::api::{
    condition::Condition,
    site::{Leg, SITE_REACHABLE},
    text::printable,
    tunnel,
};
use crate::server::pool::state::ReadyRule;

/// Cluster API tries every 30 s.
const TIME_TO_CONNECT: Duration = Duration::from_secs(100);
const STEP: Duration = Duration::from_secs(20);

fn of_box(control_plane: &ControlPlane) -> (Leg, String) {
    let (host, name) = (&control_plane.host, control_plane.host.name());
    let no_link = |what: &str| (Leg::NoLink, format!("{name} {what}"));
    match control_plane.api_server_error() {
        _ if host.is_revoked() => no_link("is revoked"),
        _ if host.is_cloned() => no_link("is cloned"),
        _ if !host.is_marked_ready() => {
            no_link("has no link to the gateway: it is off, or its uplink is down")
        }
        _ if !host.is_linked() => no_link("reports without a link; run `hostgate host handover --gateway`"),
        _ if !control_plane.may_take_streams() => no_link("no longer runs its Machine"),
        Some(error) => {
            (Leg::ApiServerDown, format!("{name} is linked, but its API server {}", printable(error, 200)))
        }
        None => (Leg::Reachable, String::new()),
    }
}

/// The furthest that any control-plane box gets, and what stops each. A box that is being built does not count.
pub fn furthest(control_planes: &[ControlPlane]) -> (Leg, String) {
    let built = control_planes.iter().filter(|it| it.machine.is_provisioned());
    let (legs, mut causes): (Vec<Leg>, Vec<String>) = built.map(of_box).unzip();
    causes.sort();
    match legs.into_iter().max() {
        None => (Leg::NoControlPlane, "no control-plane Machine is bootstrapped yet".into()),
        Some(Leg::Reachable) => (Leg::Reachable, String::new()),
        Some(leg) => (leg, causes.join("; ")),
    }
}

pub struct Facts<'a> {
    /// The endpoint's.
    pub name: &'a str,
    pub control_planes: &'a [ControlPlane],
    /// Since when Cluster API says that it does not reach the site.
    pub lost_at: Option<Timestamp>,
    pub stored: Option<&'a Condition>,
    pub rule: &'a ReadyRule,
}

/// With the time after which to look again.
pub fn condition(facts: &Facts<'_>) -> (Condition, Option<Duration>) {
    let ((leg, message), recheck) = match (furthest(facts.control_planes), facts.lost_at) {
        ((Leg::Reachable, _), Some(lost_at)) => (beyond_the_gateway(facts, lost_at), Some(STEP / 2)),
        (found, _) => (found, None),
    };
    let mut condition = Condition::new(SITE_REACHABLE, leg == Leg::Reachable, leg.into(), message);
    if leg == Leg::Connecting {
        condition.status = "Unknown".into();
    }
    (condition, recheck)
}

fn beyond_the_gateway(facts: &Facts<'_>, lost_at: Timestamp) -> (Leg, String) {
    // Cluster API gives up sooner than `--host-timeout`.
    if facts.control_planes.iter().all(|it| facts.rule.last_heard(&it.host) < Some(lost_at)) {
        return (
            Leg::NoLink,
            "Cluster API has lost the site, and no control-plane box has been heard since".into(),
        );
    }
    let stored = |leg: Leg| facts.stored.filter(|stored| stored.reason == <&str>::from(leg));
    let since =
        stored(Leg::Connecting).and_then(|stored| stored.last_transition_time).unwrap_or(facts.rule.now);
    let waited = facts.rule.now.duration_since(since).unsigned_abs();
    if waited < TIME_TO_CONNECT && stored(Leg::ClusterApiCutOff).is_none() {
        // After a short outage, Cluster API goes on saying so for ten minutes, unless a write has it look again.
        let seconds = waited.as_secs() / STEP.as_secs() * STEP.as_secs();
        return (Leg::Connecting, format!("the site answers, and Cluster API has had {seconds} s to notice"));
    }
    let (name, port) = (facts.name, tunnel::PORT);
    let advice = format!("see that its Pods resolve {name}, and may connect to port {port} of hostgate's");
    (Leg::ClusterApiCutOff, format!("the site answers, but Cluster API does not reach it; {advice}"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{super::routes::tests::control_plane, *};
    use crate::api::fixtures::now;

    fn ago(seconds: i64) -> Option<Timestamp> {
        Some(now() - jiff::SignedDuration::from_secs(seconds))
    }

    fn judge(hosts: &[&Value], lost_at: Option<Timestamp>, stored: Option<&Condition>) -> Condition {
        let boxes =
            Vec::from_iter(hosts.iter().map(|host| control_plane(json!({}), (*host).clone()).unwrap()));
        condition(&Facts {
            name: "name",
            control_planes: &boxes,
            lost_at,
            stored,
            rule: &ReadyRule::for_tests(),
        })
        .0
    }

    #[test]
    fn the_reason_is_the_leg_at_which_the_best_box_stops() {
        let said = |agent: Value| json!({"status": {"report": {"agent": agent}}});
        let (well, down) = (json!({}), said(json!({"apiServerError": "does not answer"})));
        let silent = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
        let unheard = json!({"status": {"report": {"receivedAt": ago(70)}}});
        for (hosts, lost_at, expected) in [
            (&[][..], ago(60), "NoControlPlane"),
            (&[&silent], ago(60), "NoLink"),
            (&[&unheard], ago(60), "NoLink"),
            (&[&said(json!({"isLinked": false}))], None, "NoLink"),
            (&[&silent, &down], ago(60), "APIServerDown"),
            (&[&silent, &well], ago(60), "Connecting"),
            (&[&silent, &down, &well], None, "Reachable"),
        ] {
            assert_eq!(judge(hosts, lost_at, None).reason, expected);
        }
    }

    #[test]
    fn cluster_api_is_woken_a_few_times_before_it_counts_as_cut_off() {
        let after = |reason: &str, seconds| {
            let stored = Condition {
                reason: reason.into(),
                last_transition_time: ago(seconds),
                ..Condition::default()
            };
            judge(&[&json!({})], ago(600), Some(&stored))
        };
        assert_eq!(after("Connecting", 1), after("Connecting", 19));
        assert_ne!(after("Connecting", 19), after("Connecting", 20));
        assert_eq!(
            [after("Connecting", 100).reason, after("ClusterAPICutOff", 1).reason],
            ["ClusterAPICutOff"; 2]
        );
    }
}
