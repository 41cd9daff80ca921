//! `/validate-host`: a host changes its own `status.report`, with a certificate that its Host holds, and
//! nothing else. RBAC lets every host update every Host's status, so this is all that confines one.

use serde::Deserialize;
use serde_json::Value;

use crate::{
    api::{host::Host, refusal::HostRefusal, subject::ObjectKey, text::printable},
    server::admission::{
        user::User,
        verdict::{Refusal, Verdict},
    },
};

/// The report, and what `/mutate-host` derives from it, over whatever was sent.
const STAMPED: [&str; 4] = ["report", "displacedAgents", "clonedAt", "bootstrap"];

/// A write to a Host.
pub struct Write<'a> {
    pub user: &'a User,
    pub is_status_update: bool,
    /// It is by the server or a command of hostgate, on its own word.
    pub is_by_hostgate: bool,
    pub new: &'a Value,
    pub old: &'a Value,
}

pub fn decide(write: &Write<'_>) -> Verdict {
    if !write.user.is_host() {
        return Verdict::UNTOUCHED;
    }
    confine(write).and_then(|()| check_stamp(write)).map_or_else(Verdict::Refuse, |()| Verdict::UNTOUCHED)
}

fn refuse(write: &Write<'_>, why: HostRefusal, rule: &str) -> Result<(), Refusal> {
    Err(Refusal::Forbidden(why, format!("{}: {rule}", printable(&write.user.username, 400))))
}

pub fn confine(write: &Write<'_>) -> Result<(), Refusal> {
    if !write.is_status_update {
        return refuse(write, HostRefusal::NotAReport, "a host may only update its own status.report");
    }
    // Only the stored object says whose Host this is. Even an empty write is refused: it returns the object.
    let name = |field: &str| write.old["metadata"][field].as_str().unwrap_or_default();
    if ObjectKey::from_common_name(&write.user.username)
        != Some(ObjectKey::new(name("namespace"), name("name")))
    {
        return refuse(write, HostRefusal::NotOwner, "a host may only write its own Host");
    }
    // A report that cannot be read must not keep out the next, which mends it.
    let host = Host::deserialize(write.old).unwrap_or_else(|_| Host::salvaged(write.old.clone()));
    if !host.has_a_readable_spec() {
        return Err(Refusal::Malformed(format!(
            "the stored Host cannot be read at {}",
            host.unreadable.join(", ")
        )));
    }
    accepts(&host, write.user.credential_id()).or_else(|(why, rule)| refuse(write, why, rule))?;
    if !changes_only_the_report(write.new, write.old) {
        return refuse(write, HostRefusal::NotAReport, "a host may only change its status.report");
    }
    Ok(())
}

/// Whether this certificate may report for the Host. Kubernetes cannot revoke a certificate; this check does.
pub fn accepts(host: &Host, credential: Option<&str>) -> Result<(), (HostRefusal, &'static str)> {
    if host.is_revoked() {
        return Err((HostRefusal::HostRevoked, "this Host is revoked"));
    }
    if host.is_deleting() {
        return Err((HostRefusal::CertificateNotHeld, "its Host is being deleted"));
    }
    let Some(credential) = credential else {
        let rule = "the API server did not name the certificate (credential-id); run `hostgate doctor`";
        return Err((HostRefusal::CertificateNotHeld, rule));
    };
    let identity = host.identity().unwrap_or_default();
    if identity.certificate(credential).is_some() {
        Ok(())
    } else if identity.awaits_a_certificate() {
        let rule = "its Host does not hold this certificate; if it is new, try again in a moment";
        Err((HostRefusal::CertificateNotRecorded, rule))
    } else {
        let rule = "its Host does not hold this certificate: the Host was reset or made again, \
                    or a newer certificate has reported";
        Err((HostRefusal::CertificateNotHeld, rule))
    }
}

fn changes_only_the_report(new: &Value, old: &Value) -> bool {
    let same_but = |section: &str, free: &[&str]| {
        let keys =
            [new, old].into_iter().filter_map(|host| host[section].as_object()).flat_map(|all| all.keys());
        keys.filter(|key| !free.contains(&key.as_str())).all(|key| new[section][key] == old[section][key])
    };
    // Dropping the report would drop the stamp that retires the old certificate.
    new["status"]["report"].is_object()
        && new["spec"] == old["spec"]
        && (new["status"]["bootstrap"].is_null() || new["status"]["bootstrap"] == old["status"]["bootstrap"])
        && same_but("status", &STAMPED)
        && same_but("metadata", &["managedFields", "resourceVersion"])
}

/// `/mutate-host` has stamped the report, unless that webhook is missing or a later one undid its work.
fn check_stamp(write: &Write<'_>) -> Result<(), Refusal> {
    let report = &write.new["status"]["report"];
    if report["credentialID"].as_str() == write.user.credential_id() && report["receivedAt"].is_string() {
        return Ok(());
    }
    refuse(write, HostRefusal::NotAReport, "the report lacks hostgate's stamp; run `hostgate doctor`")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{HostRefusal::*, *};
    use crate::api::{
        fixtures::{issue, merged, now},
        identity::Identity,
    };

    fn outcome(name: &str, credential: &str, stored: Value, change: Value) -> Option<HostRefusal> {
        let mut identity = Identity::default();
        issue(&mut identity, "old-key", "old");
        issue(&mut identity, "new-key", "new");
        let host =
            json!({"metadata": {"namespace": "default", "name": "box"}, "spec": {"identity": identity}});
        let old = merged(host, stored);
        let stamp = json!({"status": {"report": {"receivedAt": now(), "credentialID": credential}}});
        let new = merged(merged(old.clone(), stamp), change);
        let user = User::deserialize(json!({
            "username": format!("hostgate:host:{name}"),
            "groups": ["hostgate:hosts"],
            "extra": {"authentication.kubernetes.io/credential-id": [credential]},
        }));
        match decide(&Write {
            user: &user.unwrap(),
            is_status_update: true,
            is_by_hostgate: false,
            new: &new,
            old: &old,
        }) {
            Verdict::Refuse(Refusal::Forbidden(why, _)) => Some(why),
            verdict => {
                assert_eq!(verdict, Verdict::UNTOUCHED);
                None
            }
        }
    }

    #[test]
    fn a_host_needs_its_own_name_and_a_live_certificate() {
        let renewed = json!({"status": {"report": {"credentialID": "new"}}});
        for (name, credential, stored, expected) in [
            ("default:box", "old", json!({}), None),
            ("default:box", "new", json!({}), None),
            ("default:box", "new", renewed.clone(), None),
            ("default:box", "old", renewed, Some(CertificateNotHeld)),
            ("default:box", "forged", json!({}), Some(CertificateNotHeld)),
            ("default:box", "old", json!({"spec": {"identity": null}}), Some(CertificateNotHeld)),
            ("default:box", "old", json!({"spec": {"revoked": true}}), Some(HostRevoked)),
            (
                "default:box",
                "old",
                json!({"metadata": {"deletionTimestamp": now()}}),
                Some(CertificateNotHeld),
            ),
            ("default:other", "old", json!({}), Some(NotOwner)),
            ("other:box", "old", json!({}), Some(NotOwner)),
        ] {
            assert_eq!(
                outcome(name, credential, stored.clone(), json!({})),
                expected,
                "{name} {credential} {stored}"
            );
        }
    }

    #[test]
    fn a_host_changes_nothing_but_its_report() {
        for change in [
            json!({"spec": {"clusterName": "edge"}}),
            json!({"metadata": {"labels": {"a": "b"}}}),
            json!({"status": {"conditions": []}}),
            json!({"status": {"lastDenial": {}}}),
            json!({"status": {"report": null}}),
            json!({"status": {"report": {"credentialID": "new"}}}),
        ] {
            assert_eq!(
                outcome("default:box", "old", json!({}), change.clone()),
                Some(NotAReport),
                "{change}"
            );
        }
    }
}
