//! What follows from the handover on a Host.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;

use crate::api::{handover::Handover, host::Host, names::label};

/// The handover that the agent has stored, while its token lasts.
pub fn confirmed(host: &Host, now: Timestamp) -> Option<&Handover> {
    let stored = host.sealing_key().and(host.agent())?.handover.as_ref()?;
    host.status.handover.as_ref().filter(|handover| handover.id == *stored && now < handover.expires)
}

/// Labelled for `clusterctl move` exactly while the agent would follow. A person's own label stays.
pub fn labelled(mut host: Host, now: Timestamp) -> Host {
    if confirmed(&host, now).is_some_and(|handover| handover.is_move) {
        host.labels_mut().insert(label::MOVE.into(), label::HANDED_OVER.into());
    } else if host.is_marked_for_a_move() {
        host.labels_mut().remove(label::MOVE);
    }
    host
}

/// Whether the Host holds sealed text that its agent has taken, or must not or cannot take.
pub fn has_stale_text(host: &Host, now: Timestamp) -> bool {
    host.status.handover.as_ref().is_some_and(|handover| {
        handover.sealed.as_ref().is_some_and(|sealed| {
            host.sealing_key() != Some(&sealed.recipient)
                || handover.expires <= now
                || confirmed(host, now).is_some()
        })
    })
}

/// How long until time alone changes one of the above.
pub fn expires_in(host: &Host, now: Timestamp) -> Option<Duration> {
    host.status.handover.as_ref()?.expires.duration_since(now).try_into().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::fixtures::{consenting, merged, now};

    fn host(change: Value) -> Host {
        let key = consenting("a", json!({})).sealing_key().unwrap().to_owned();
        let handover = json!({
            "id": "h", "server": "https://new", "expires": "2031-01-01T00:00:00Z", "isMove": true,
            "sealed": {"id": "h", "recipient": key, "ciphertext": ""},
        });
        let base = json!({"status": {"handover": handover, "report": {"agent": {"handover": "h"}}}});
        Host::clone(&consenting("a", merged(base, change)))
    }

    #[test]
    fn a_host_is_labelled_only_while_its_agent_would_follow_to_another_cluster() {
        let marked = labelled(host(json!({})), now());
        assert!(marked.is_marked_for_a_move());
        for change in [
            json!({"status": {"handover": null}}),
            json!({"status": {"handover": {"id": "newer"}}}),
            json!({"status": {"handover": {"isMove": false}}}),
            json!({"status": {"handover": {"expires": now()}}}),
            json!({"status": {"report": {"agent": {"handover": null}}}}),
            json!({"status": {"report": {"credentialID": "retired"}}}),
            json!({"spec": {"revoked": true}}),
        ] {
            let was_marked = Host { metadata: marked.metadata.clone(), ..host(change.clone()) };
            assert_eq!(labelled(was_marked, now()).labels().len(), 0, "{change}");
        }
        let by_hand = host(json!({"metadata": {"labels": {label::MOVE: ""}}, "status": {"handover": null}}));
        assert_eq!(labelled(by_hand.clone(), now()), by_hand);
    }

    #[test]
    fn sealed_text_stays_only_while_the_agent_can_still_take_it() {
        let is_stale = |change| {
            let untaken = json!({"status": {"report": {"agent": {"handover": "older"}}}});
            has_stale_text(&host(merged(untaken, change)), now())
        };
        assert!(!is_stale(json!({})));
        assert!(is_stale(json!({"status": {"report": {"agent": {"handover": "h"}}}})));
        assert!(is_stale(json!({"status": {"report": {"agent": {"sealingKey": "after a restart"}}}})));
        assert!(is_stale(json!({"status": {"handover": {"expires": now()}}})));
        assert!(is_stale(json!({"spec": {"revoked": true}})));
    }
}
