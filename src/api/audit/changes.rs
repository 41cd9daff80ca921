//! What happened between two revisions of a Host. A heartbeat is nothing.

use super::action::Action;
use crate::api::{
    host::Host,
    identity::{Certificate, Identity},
};

#[derive(Debug)]
pub struct Change {
    pub action: Action,
    pub message: String,
}

impl Action {
    fn saying(self, message: impl Into<String>) -> Change {
        Change { action: self, message: message.into() }
    }
}

/// `None` is a Host that does not exist.
pub fn between(old: Option<&Host>, new: Option<&Host>) -> Vec<Change> {
    let Some(new) = new else { return vec![Action::Deleted.saying("it is deleted")] };
    // A join creates its Host with a key and no certificate yet.
    let is_joining = |identity: &Identity| identity.keys().next().is_some_and(|key| !key.has_certificate());
    if old.is_none() && new.spec.identity.as_ref().is_some_and(|identity| !is_joining(identity)) {
        return vec![Action::Restored.saying("it was created with an identity, as from a backup")];
    }
    let blank = Host::default();
    let rules = [reset, ban, certificate, binding, plan, claim, order, cleaning, logs, update];
    rules.iter().filter_map(|rule| rule(old.unwrap_or(&blank), new)).collect()
}

fn reset(old: &Host, new: &Host) -> Option<Change> {
    let [before, after] = [old, new].map(|host| host.spec.reset_at);
    let has_lost_its_identity = old.spec.identity.is_some() && new.spec.identity.is_none();
    // Without SecureAccess, a reset only drops the report.
    let has_lost_its_report = after.is_none() && old.status.report.is_some() && new.status.report.is_none();
    (has_lost_its_identity || has_lost_its_report || (after.is_some() && before != after))
        .then(|| Action::Reset.saying("its name is free for a new machine"))
}

fn ban(old: &Host, new: &Host) -> Option<Change> {
    match (old.is_revoked(), new.is_revoked()) {
        (false, true) => Some(Action::Revoked.saying("its name is banned, and its certificate withdrawn")),
        (true, false) => Some(Action::Unrevoked.saying("the ban on its name is lifted")),
        _ => None,
    }
}

fn requests(host: &Host) -> impl Iterator<Item = &Certificate> {
    host.spec.identity.iter().flat_map(Identity::keys).flat_map(|key| &key.certificates)
}

fn certificate(old: &Host, new: &Host) -> Option<Change> {
    requests(new).find(|request| requests(old).all(|known| known.request_uid != request.request_uid))?;
    Some(match requests(old).next() {
        None => Action::Joined
            .saying(format!("it joined with the token {}", new.spec.identity.as_ref()?.token_id)),
        // Only a join by the Host's own TPM drops the key in use.
        Some(_)
            if let Some(Identity { current: None, token_id, recovery_token_id, .. }) = &new.spec.identity =>
        {
            let token = recovery_token_id.as_ref().unwrap_or(token_id);
            Action::Joined
                .saying(format!("its TPM took the name back for a new disk, with the token {token}"))
        }
        Some(_) => Action::Renewed.saying("it gets a new certificate"),
    })
}

fn binding(old: &Host, new: &Host) -> Option<Change> {
    match (old.cluster_name(), new.cluster_name()) {
        (before, after) if before == after => None,
        (_, Some(cluster)) => Some(Action::Bound.saying(format!("it is bound to the Cluster {cluster}"))),
        (before, None) => Some(Action::Unbound.saying(format!("it has left the Cluster {}", before?))),
    }
}

fn plan(old: &Host, new: &Host) -> Option<Change> {
    let plan = new.spec.plan.as_ref().filter(|_| old.spec.plan != new.spec.plan)?;
    let version = plan.version.as_ref().map(|version| format!(" on {version}")).unwrap_or_default();
    Some(Action::Planned.saying(format!("its plan is {}{version}", plan.role)))
}

/// A reservation, which has no disk, may yet come to nothing.
fn claim(old: &Host, new: &Host) -> Option<Change> {
    let [before, after] =
        [old, new].map(|host| host.spec.machine.as_ref().filter(|claim| claim.disk.is_some()));
    let claim = after.filter(|claim| before.is_none_or(|earlier| earlier.name != claim.name))?;
    Some(Action::Claimed.saying(format!("the Machine {} has claimed it", claim.name)))
}

fn order(old: &Host, new: &Host) -> Option<Change> {
    (new.spec.cleanup.is_some() && old.spec.cleanup != new.spec.cleanup)
        .then(|| Action::CleanupOrdered.saying("it is ordered to wipe what it ran"))
}

fn logs(old: &Host, new: &Host) -> Option<Change> {
    let request = new.spec.log_request.as_ref().filter(|_| old.spec.log_request != new.spec.log_request)?;
    let log = match (request.upgrade, &request.unit) {
        (Some(true), _) => "the upgrade's output".into(),
        (_, Some(unit)) => format!("the journal of {unit}"),
        (_, None) => "the bootstrap's output".into(),
    };
    Some(Action::LogsRequested.saying(format!("it is asked for {log}")))
}

fn update(old: &Host, new: &Host) -> Option<Change> {
    let order = new.spec.update.as_ref().filter(|_| old.spec.update != new.spec.update)?;
    Some(Action::UpdateOrdered.saying(format!("its agent is to become the binary {}", order.digest)))
}

fn cleaning(old: &Host, new: &Host) -> Option<Change> {
    if !new.has_cleaned() || old.has_cleaned() {
        return None;
    }
    Some(if new.is_cleaned_in_vain() {
        Action::NeverCleaned
            .saying("another disk has answered the order; the one that it was for was never cleaned, and keeps its secrets")
    } else if new.agent()?.found_nothing {
        Action::Cleaned.saying("it had run nothing that the order names")
    } else {
        Action::Cleaned.saying("it has wiped what it ran")
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Action::*, *};
    use crate::api::{
        Plan, Role,
        fixtures::{consenting, merged},
    };

    fn actions(old: Option<&Host>, new: Option<&Host>) -> Vec<Action> {
        between(old, new).iter().map(|change| change.action).collect()
    }

    #[test]
    fn each_change_is_one_action_and_a_heartbeat_none() {
        let none = || json!({});
        let spec = |spec| json!({ "spec": spec });
        let renewal = json!({"fingerprint": "next", "certificates": [{"requestUID": "second"}]});
        let reserved = spec(json!({"machine": {"name": "m", "id": "1"}}));
        let ordered = spec(json!({"cleanup": {"id": "1"}}));
        let cleaned = merged(ordered.clone(), json!({"status": {"report": {"agent": {"cleaned": "1"}}}}));
        for (old, new, expected) in [
            (none(), json!({"status": {"report": {"receivedAt": "2031-01-01T00:00:00Z"}}}), vec![]),
            (spec(json!({"identity": null})), none(), vec![Joined]),
            (none(), spec(json!({"identity": {"pending": renewal}})), vec![Renewed]),
            (none(), spec(json!({"revoked": true, "identity": {"current": null}})), vec![Revoked]),
            (spec(json!({"revoked": true})), spec(json!({"identity": null})), vec![Reset, Unrevoked]),
            (none(), spec(json!({"clusterName": "other"})), vec![Bound]),
            (none(), spec(json!({"clusterName": null})), vec![Unbound]),
            (none(), spec(json!({"plan": Plan::new("edge", "uid", Role::Member, None)})), vec![Planned]),
            (none(), reserved.clone(), vec![]),
            (reserved.clone(), merged(reserved, spec(json!({"machine": {"disk": "1"}}))), vec![Claimed]),
            (none(), ordered.clone(), vec![CleanupOrdered]),
            (ordered, cleaned.clone(), vec![Cleaned]),
            (cleaned.clone(), cleaned, vec![]),
        ] {
            let [before, after] = [&old, &new].map(|change| consenting("box", change.clone()));
            assert_eq!(actions(Some(&before), Some(&after)), expected, "{old} {new}");
        }
    }

    #[test]
    fn a_restore_is_no_join() {
        let joining = json!({"spec": {"identity": {"current": {"certificates": [{"requestUID": "first"}]}}}});
        assert_eq!(actions(None, Some(&consenting("box", joining))), [Joined, Bound]);
        assert_eq!(actions(None, Some(&consenting("box", json!({})))), [Restored]);
        assert_eq!(actions(Some(&consenting("box", json!({}))), None), [Deleted]);
    }
}
