//! `/mutate-host`: stamps a report with hostgate's clock and the sender's credential, over whatever was sent.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::guard::{
    Write, {self},
};
use crate::admission::verdict::{Edit, Verdict};

/// The fields that only the host itself can move, and their paths.
const GUARDED: [(&str, &str); 4] = [
    ("receivedAt", "/status/report/receivedAt"),
    ("credentialID", "/status/report/credentialID"),
    ("agent", "/status/report/agent"),
    ("time", "/status/report/time"),
];

pub fn decide(write: &Write<'_>, now: Timestamp) -> Verdict {
    // The API server drops a status patch's other changes before validation, and its schema errors can quote
    // the object. Refusing here tells the host the truth, and nothing about a Host that is not its own.
    if write.user.is_host()
        && let Err(refusal) = guard::confine(write)
    {
        return refusal.into();
    }
    if !write.is_status_update {
        return super::author::decide(write, now);
    }
    let (report, old_report) = (&write.new["status"]["report"], &write.old["status"]["report"]);
    if !report.is_object() || (!write.user.is_host() && report == old_report) {
        return Verdict::UNTOUCHED;
    }
    let wanted = if write.user.is_host() || write.old["spec"]["identity"].is_null() {
        // A merge patch by an older agent keeps the part that a newer one once sent.
        let agent = Some(&report["agent"]).filter(|agent| agent["time"] == report["time"]);
        let agent = agent.cloned().unwrap_or_default();
        [json!(now), json!(write.user.credential_id()), agent, report["time"].clone()]
    } else {
        // A person's edit is no sign of life, and must not undo the retirement of an old certificate. Nor may it
        // name the key that secrets are sealed to, or say that a machine is clean.
        GUARDED.map(|(field, _)| old_report[field].clone())
    };
    let edits = GUARDED.into_iter().zip(wanted).filter(|((field, _), value)| report[field] != *value);
    let edits = edits.map(|((_, path), value)| match value {
        Value::Null => Edit::Remove { path },
        value => Edit::Add { path, value },
    });
    Verdict::Admit { patch: edits.collect(), warnings: Vec::new() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::fixtures::{merged, now};

    fn stamped_for_a_person(old: Value, report: Value) -> Value {
        let user = serde_json::from_value(json!({"username": "admin"})).unwrap();
        let mut new = merged(old.clone(), json!({"status": {"report": report}}));
        let write = Write { user: &user, is_status_update: true, new: &new, old: &old };
        let Verdict::Admit { patch, .. } = decide(&write, now()) else { panic!("refused") };
        json_patch::patch(&mut new, &serde_json::from_value::<json_patch::Patch>(json!(patch)).unwrap())
            .unwrap();
        new["status"]["report"].take()
    }

    #[test]
    fn forged_stamps_are_replaced() {
        let forged = json!({"receivedAt": "2099-01-01T00:00:00Z", "credentialID": "forged"});
        assert_eq!(stamped_for_a_person(json!({}), forged), json!({"receivedAt": now()}));
    }

    #[test]
    fn a_person_can_neither_change_nor_void_what_only_the_agent_may_say() {
        let report = json!({"time": "1", "agent": {"time": "1", "sealingKey": "own"}});
        let old = json!({"spec": {"identity": {}}, "status": {"report": report}});
        for edit in [json!({"agent": {"sealingKey": "mine"}}), json!({"agent": null}), json!({"time": "2"})] {
            assert_eq!(stamped_for_a_person(old.clone(), edit), report);
        }
    }

    #[test]
    fn the_agents_part_is_dropped_by_a_report_that_does_not_renew_it() {
        let old = json!({"status": {"report": {"time": "1", "agent": {"time": "1"}}}});
        assert_eq!(
            stamped_for_a_person(old, json!({"time": "2"})),
            json!({"time": "2", "receivedAt": now()})
        );
    }

    #[test]
    fn only_the_host_moves_the_stamps_of_a_host_with_an_identity() {
        let stamps = json!({"receivedAt": "2020-01-01T00:00:00Z", "credentialID": "new"});
        let old = json!({"spec": {"identity": {}}, "status": {"report": stamps}});
        assert_eq!(stamped_for_a_person(old, json!({"credentialID": "old"})), stamps);
    }
}
