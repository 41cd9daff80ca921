//! `/mutate-host`: stamps a report with hostgate's clock and the sender's credential, over whatever was sent.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::guard::{
    Write, {self},
};
use crate::admission::verdict::{Edit, Verdict};

pub fn decide(write: &Write<'_>, now: Timestamp) -> Verdict {
    // The API server drops a status patch's other changes before validation, and its schema errors can quote
    // the object. Refusing here tells the host the truth, and nothing about a Host that is not its own.
    if write.user.is_host()
        && let Err(refusal) = guard::confine(write)
    {
        return refusal.into();
    }
    let (report, old_report) = (&write.new["status"]["report"], &write.old["status"]["report"]);
    if !report.is_object() || (!write.user.is_host() && report == old_report) {
        return Verdict::UNTOUCHED;
    }
    let (received_at, credential) = if write.user.is_host() || write.old["spec"]["identity"].is_null() {
        (json!(now), json!(write.user.credential_id()))
    } else {
        // A person's edit is no sign of life, and must not undo the retirement of an old certificate.
        (old_report["receivedAt"].clone(), old_report["credentialID"].clone())
    };
    let stamp = |field: &str, path: &'static str, value: Value| match value {
        Value::Null => report.get(field).map(|_| Edit::Remove { path }),
        value => Some(Edit::Add { path, value }),
    };
    let edits = [
        stamp("receivedAt", "/status/report/receivedAt", received_at),
        stamp("credentialID", "/status/report/credentialID", credential),
    ];
    Verdict::Admit { patch: edits.into_iter().flatten().collect(), warnings: Vec::new() }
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
    fn only_the_host_moves_the_stamps_of_a_host_with_an_identity() {
        let stamps = json!({"receivedAt": "2020-01-01T00:00:00Z", "credentialID": "new"});
        let old = json!({"spec": {"identity": {}}, "status": {"report": stamps}});
        assert_eq!(stamped_for_a_person(old, json!({"credentialID": "old"})), stamps);
    }
}
