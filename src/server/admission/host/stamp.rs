//! `/mutate-host`, for a write to a status: stamps the report with hostgate's clock and the sender's credential.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    clones,
    guard::{self, Write},
};
use crate::{
    api::{host::Report, text::printable},
    server::admission::verdict::{Edit, Refusal, Verdict},
};

/// The fields of a report that only the host itself can move.
const GUARDED: [&str; 3] = ["receivedAt", "credentialID", "agent"];

pub fn decide(write: &Write<'_>, now: Timestamp) -> Verdict {
    let patch = if write.user.is_host() { by_a_host(write, now) } else { by_another(write, now) };
    patch.map_or_else(Verdict::Refuse, |patch| Verdict::Admit { patch, warnings: Vec::new() })
}

fn by_a_host(write: &Write<'_>, now: Timestamp) -> Result<Vec<Edit>, Refusal> {
    let mut whole = with_the_report(write, now)?;
    Ok(vec![
        Edit::Add { path: "/metadata", value: whole["metadata"].take() },
        Edit::Add { path: "/status", value: whole["status"].take() },
    ])
}

/// The Host to store. A host may not read its Host, so it sends only its name and its report, and the rest is put back.
pub fn with_the_report(write: &Write<'_>, now: Timestamp) -> Result<Value, Refusal> {
    let mut whole = completed(write.new, write.old);
    // The API server drops a status write's other changes before validation. Refusing here tells the host the truth.
    guard::confine(&Write { new: &whole, ..*write })?;
    whole["status"] = stamped(whole["status"].take(), write, now)?;
    Ok(whole)
}

fn by_another(write: &Write<'_>, now: Timestamp) -> Result<Vec<Edit>, Refusal> {
    let (mut status, old_report) = (write.new["status"].clone(), &write.old["status"]["report"]);
    if !status["report"].is_object() || status["report"] == *old_report {
        return Ok(Vec::new());
    }
    if write.old["spec"]["identity"].is_null() {
        status = stamped(status, write, now)?;
    } else {
        // A person's edit is no sign of life, and must not undo the retirement of an old certificate. Nor may it
        // name the key that secrets are sealed to, or say that a machine is clean.
        GUARDED.iter().for_each(|field| set(&mut status["report"], field, old_report[field].clone()));
    }
    Ok(vec![Edit::Add { path: "/status", value: status }])
}

/// The stored Host, with each field that was sent in its place. The report is never filled in.
fn completed(sent: &Value, stored: &Value) -> Value {
    let mut whole = stored.clone();
    for section in ["metadata", "spec", "status"] {
        let fields = sent[section].as_object().into_iter().flatten();
        // The API server has just rewritten `managedFields`, as if the rest had been removed.
        for (field, value) in fields.filter(|(field, value)| *field != "managedFields" && !value.is_null()) {
            set(&mut whole[section], field, value.clone());
        }
    }
    set(&mut whole["status"], "report", sent["status"]["report"].clone());
    whole
}

fn stamped(mut status: Value, write: &Write<'_>, now: Timestamp) -> Result<Value, Refusal> {
    let report = &mut status["report"];
    set(report, "receivedAt", json!(now));
    set(report, "credentialID", json!(write.user.credential_id()));
    // The schema takes 1.0000000001 for an integer.
    let report: Report = serde_path_to_error::deserialize(&*report)
        .map_err(|fault| Refusal::Invalid(vec![printable(&format!("status.report.{fault}"), 300)]))?;
    let sent_key = report.agent.as_ref().and_then(|agent| agent.sealing_key.as_deref());
    note_clones(&mut status, &write.old["status"], sent_key, now);
    // The agent has taken its data. The provider would remove that too, at the cost of a write.
    if report.agent.as_ref().is_some_and(|agent| agent.run.is_some()) {
        set(&mut status, "bootstrap", Value::Null);
    }
    Ok(status)
}

fn note_clones(status: &mut Value, stored: &Value, sent_key: Option<&str>, now: Timestamp) {
    let mut displaced = Vec::deserialize(&stored["displacedAgents"]).unwrap_or_default();
    let is_cloned =
        clones::note(&mut displaced, stored["report"]["agent"]["sealingKey"].as_str(), sent_key, now);
    set(status, "displacedAgents", json!(Some(displaced).filter(|agents| !agents.is_empty())));
    set(status, "clonedAt", if is_cloned { json!(now) } else { stored["clonedAt"].clone() });
}

/// Null removes the field.
fn set(object: &mut Value, field: &str, value: Value) {
    if !object.is_object() {
        *object = json!({});
    }
    if let Value::Object(fields) = object {
        match value {
            Value::Null => fields.remove(field),
            value => fields.insert(field.into(), value),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::fixtures::{merged, now};

    fn stamped_for_a_person(old: Value, report: Value) -> Value {
        let user = serde_json::from_value(json!({"username": "admin"})).unwrap();
        let mut new = merged(old.clone(), json!({"status": {"report": report}}));
        let write =
            Write { user: &user, is_status_update: true, is_by_hostgate: false, new: &new, old: &old };
        let Verdict::Admit { patch, .. } = decide(&write, now()) else { panic!("refused") };
        json_patch::patch(&mut new, &serde_json::from_value::<json_patch::Patch>(json!(patch)).unwrap())
            .unwrap();
        new["status"]["report"].take()
    }

    #[test]
    fn a_bare_report_is_completed_from_the_stored_host() {
        let metadata =
            json!({"name": "box", "resourceVersion": "7", "managedFields": [{"manager": "stored"}]});
        let stored =
            json!({"metadata": metadata, "spec": {"tpm": "a"}, "status": {"report": {"os": "a"}, "b": 1}});
        let sent =
            json!({"metadata": {"name": "box", "managedFields": []}, "status": {"report": {"cpus": 2}}});
        let expected = merged(stored.clone(), json!({"status": {"report": {"os": null, "cpus": 2}}}));
        assert_eq!(completed(&sent, &stored), expected);
    }

    #[test]
    fn forged_stamps_are_replaced() {
        let forged = json!({"receivedAt": "2099-01-01T00:00:00Z", "credentialID": "forged"});
        assert_eq!(stamped_for_a_person(json!({}), forged), json!({"receivedAt": now()}));
    }

    #[test]
    fn a_person_can_neither_change_nor_void_what_only_the_agent_may_say() {
        let report = json!({"agent": {"sealingKey": "own"}});
        let old = json!({"spec": {"identity": {}}, "status": {"report": report}});
        for edit in [json!({"agent": {"sealingKey": "mine"}}), json!({"agent": null})] {
            assert_eq!(stamped_for_a_person(old.clone(), edit), report);
        }
    }

    #[test]
    fn only_the_host_moves_the_stamps_of_a_host_with_an_identity() {
        let stamps = json!({"receivedAt": "2020-01-01T00:00:00Z", "credentialID": "new"});
        let old = json!({"spec": {"identity": {}}, "status": {"report": stamps}});
        assert_eq!(stamped_for_a_person(old, json!({"credentialID": "old"})), stamps);
    }
}
