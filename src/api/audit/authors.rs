//! The annotation `hostgate.dev/changed-by`: for each action on a Host, who last took it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::{action::Action, changes};
use crate::api::{host::Host, names::annotation::CHANGED_BY, text::printable};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Author {
    pub user: String,
    pub time: Timestamp,
}

/// By the name of the action.
pub type Authors = BTreeMap<String, Author>;

pub fn of(host: &Host) -> Authors {
    host.annotations().get(CHANGED_BY).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// The annotation that `new` is to have, when `user` writes it. What the writer put there is ignored.
pub fn after(old: Option<&Host>, new: &Host, user: &str, now: Timestamp) -> Option<String> {
    let actions: Vec<Action> = changes::between(old, Some(new)).iter().map(|change| change.action).collect();
    // A restore brings back the authors with the rest.
    let mut authors = old.or(actions.contains(&Action::Restored).then_some(new)).map(of).unwrap_or_default();
    for action in actions {
        if action == Action::Unrevoked {
            authors.remove(Action::Revoked.name());
        }
        authors.insert(action.name().into(), Author { user: printable(user, 253), time: now });
    }
    serde_json::to_string(&authors).ok().filter(|_| !authors.is_empty())
}

/// Who took this action between two revisions. An entry that both have is about an earlier time.
pub fn between(old: Option<&Host>, new: &Host, action: Action) -> Option<String> {
    let author = of(new).remove(action.name())?;
    (old.and_then(|old| of(old).remove(action.name())).as_ref() != Some(&author)).then_some(author.user)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::fixtures::{consenting, host, merged, now};

    fn signed(user: &str, change: Value) -> Value {
        let authors = json!({"Revoked": {"user": user, "time": "2020-01-01T00:00:00Z"}});
        merged(json!({"metadata": {"annotations": {CHANGED_BY: authors.to_string()}}}), change)
    }

    fn users(old: Option<&Host>, new: &Host) -> String {
        let authors: Authors =
            serde_json::from_str(&after(old, new, "writer", now()).unwrap_or("{}".into())).unwrap();
        authors.iter().map(|(action, by)| format!("{action}={}", by.user)).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_writer_signs_what_it_does_and_can_neither_forge_nor_drop_a_name() {
        let revoked = || json!({"spec": {"revoked": true}});
        for (old, new, expected) in [
            (Some(json!({})), revoked(), "Revoked=writer"),
            (Some(json!({})), signed("framed", revoked()), "Revoked=writer"),
            (Some(json!({})), signed("framed", json!({})), ""),
            (Some(signed("alice", revoked())), revoked(), "Revoked=alice"),
            (Some(signed("alice", revoked())), signed("alice", json!({})), "Unrevoked=writer"),
            (None, signed("framed", revoked()), "Bound=writer Revoked=writer"),
        ] {
            let old = old.map(|change| host("box", change));
            assert_eq!(users(old.as_deref(), &host("box", new.clone())), expected, "{new}");
        }
        assert_eq!(
            users(None, &consenting("box", signed("alice", revoked()))),
            "Restored=writer Revoked=alice"
        );
    }

    #[test]
    fn an_earlier_author_is_not_blamed_for_a_later_change() {
        let (unsigned, by_alice) = (host("box", json!({})), host("box", signed("alice", json!({}))));
        assert_eq!(between(Some(&unsigned), &by_alice, Action::Revoked).as_deref(), Some("alice"));
        assert_eq!(between(Some(&by_alice), &by_alice, Action::Revoked), None);
    }
}
