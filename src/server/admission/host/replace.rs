//! `/mutate-host`, for a write that replaces a whole Host, as `kubectl replace` does with a manifest from Git.
//!
//! Without its identity the Host's box is locked out, and another can take the name. Without its ban, so can a thief.

use serde_json::{Value, json};

use crate::api::names::{
    HOSTGATE,
    annotation::{CHANGED_BY, ON_HOSTS, RESET_AT},
};

pub const WARNING: &str =
    "what hostgate wrote to this Host is kept; change that with `hostgate host reset` or `unbind`";

/// A manifest has no say in these.
const RECORDS: [&str; 11] = [
    "identity",
    "plan",
    "planContext",
    "machine",
    "cleanup",
    "failedBootstraps",
    "selectedBy",
    "unverifiedVersion",
    "unboundFrom",
    "resetAt",
    "update",
];
/// Either hostgate or a manifest sets these, so they stay unless it does.
const SETTINGS: [&str; 2] = ["clusterName", "tpm"];

/// The Host to store in place of the one that was sent, if that would lose something.
pub fn with_what_hostgate_wrote(sent: &Value, stored: &Value, is_by_hostgate: bool) -> Option<Value> {
    // A patch or an edit starts from the stored Host, and so has its UID.
    let is_a_replacement =
        sent["metadata"]["uid"].is_null() || (!is_by_hostgate && is_outdated(sent, stored));
    if !stored.is_object() || !is_a_replacement {
        return None;
    }
    let (spec, metadata) = (&stored["spec"], &stored["metadata"]);
    let mut kept = sent.clone();
    // A backup may be restored over a Host that no box has joined yet.
    let has_joined = [&spec["identity"], &spec["resetAt"], &metadata["annotations"][RESET_AT]]
        .iter()
        .any(|it| !it.is_null());
    let records = RECORDS.into_iter().filter(|field| has_joined || !spec[field].is_null());
    // A merge would mix the fields of two identities.
    json_patch::merge(&mut kept, &json!({ "spec": fields(&Value::Null, records.clone()) }));
    let settings = SETTINGS.into_iter().filter(|field| sent["spec"][field].is_null());
    let ban = (spec["revoked"] == true).then_some("revoked");
    json_patch::merge(&mut kept["spec"], &fields(spec, records.chain(settings).chain(ban)));
    let labels = labels_by_hostgate(stored).filter(|key| sent["metadata"]["labels"][key].is_null());
    let mut has_changed = kept["spec"] != *sent.get("spec").unwrap_or(&json!({}));
    for (section, stored) in [
        ("annotations", fields(&metadata["annotations"], ON_HOSTS.into_iter())),
        ("labels", fields(&metadata["labels"], labels)),
    ] {
        let sent = &sent["metadata"][section];
        if stored.as_object().into_iter().flatten().any(|(key, value)| sent[key] != *value) {
            json_patch::merge(&mut kept, &json!({ "metadata": { section: stored } }));
            has_changed = true;
        }
    }
    // The API server has just taken these fields from hostgate, and the next replacement must know them too.
    let managers =
        managers(sent).filter(|entry| entry["manager"] != HOSTGATE).chain(entries_of_hostgate(stored));
    json_patch::merge(&mut kept, &json!({ "metadata": { "managedFields": Vec::from_iter(managers) } }));
    has_changed.then_some(kept)
}

/// A manifest that was exported once has the UID too, and shows itself by what has changed since.
fn is_outdated(sent: &Value, stored: &Value) -> bool {
    let differs = |path: &str| stored.pointer(path).is_some_and(|value| sent.pointer(path) != Some(value));
    let [sent_authors, authors] = [sent, stored].map(|host| &host["metadata"]["annotations"][CHANGED_BY]);
    differs("/metadata/generation")
        || differs("/spec/identity")
        || (differs("/spec/revoked") && sent_authors != authors)
}

fn managers(host: &Value) -> impl Iterator<Item = &Value> {
    host["metadata"]["managedFields"].as_array().into_iter().flatten()
}

fn entries_of_hostgate(host: &Value) -> impl Iterator<Item = &Value> {
    managers(host).filter(|entry| entry["manager"] == HOSTGATE)
}

/// Those of a token, an import or a handover.
fn labels_by_hostgate(host: &Value) -> impl Iterator<Item = &str> {
    let labels =
        entries_of_hostgate(host).filter_map(|entry| entry["fieldsV1"]["f:metadata"]["f:labels"].as_object());
    labels.flat_map(|labels| labels.keys()).filter_map(|key| key.strip_prefix("f:"))
}

fn fields<'a>(object: &Value, keys: impl Iterator<Item = &'a str>) -> Value {
    keys.map(|key| (key, object[key].clone())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::fixtures::merged;

    #[test]
    fn a_replacement_keeps_what_hostgate_wrote_and_a_deliberate_change_goes_through() {
        let manager =
            json!({"manager": "hostgate", "fieldsV1": {"f:metadata": {"f:labels": {"f:pool": {}}}}});
        let stored = json!({
            "metadata": {
                "uid": "1", "labels": {"pool": "spare", "rack": "1"}, "annotations": {CHANGED_BY: "{}"},
                "managedFields": [manager],
            },
            "spec": {"identity": {"tokenID": "a"}, "revoked": true, "clusterName": "edge", "unschedulable": true},
        });
        let kept = json!({
            "metadata": {"labels": {"pool": "spare"}, "annotations": {CHANGED_BY: "{}"}, "managedFields": [manager]},
            "spec": {"identity": {"tokenID": "a"}, "revoked": true, "clusterName": "edge"},
        });
        let exported = json!({"metadata": {"uid": "1"}});
        for (sent, expected) in [
            (json!({"metadata": {}}), kept.clone()),
            (json!({"metadata": {}, "spec": {"revoked": false, "identity": {"current": {}}}}), kept.clone()),
            (exported.clone(), merged(kept, exported)),
        ] {
            assert_eq!(with_what_hostgate_wrote(&sent, &stored, false), Some(expected), "{sent}");
        }
        for (change, is_by_hostgate, is_kept) in [
            (json!({"spec": {"revoked": null, "clusterName": null}}), false, false),
            (json!({"spec": {"identity": null}}), true, false),
            (json!({"spec": {"identity": {"tokenID": "older"}}}), false, true),
            (
                json!({"spec": {"revoked": null}, "metadata": {"annotations": {CHANGED_BY: "older"}}}),
                false,
                true,
            ),
        ] {
            let kept =
                with_what_hostgate_wrote(&merged(stored.clone(), change.clone()), &stored, is_by_hostgate);
            assert_eq!(kept, is_kept.then(|| stored.clone()), "{change}");
        }
    }
}
