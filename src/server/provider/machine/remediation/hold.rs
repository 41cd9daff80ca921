//! The marks on Cluster API's Machine that keep its health check away, or call it.

use anyhow::{Context, Result};
use kube::{Api, ResourceExt, api::Patch};
use serde_json::{Value, json};

use crate::{
    api::{
        names::{
            HOSTGATE,
            annotation::{REMEDIATE, SKIP_REMEDIATION},
        },
        owner_machine::{self, Machine},
        subject::ObjectKey,
    },
    k8s::written_by,
    server::provider::context::Provider,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hold {
    Held,
    /// Its health check decides.
    Lifted,
    ReplaceNow,
}

/// The annotations to change. One that a person has set stays as it is.
fn changes(owner: &Machine, hold: Hold) -> Vec<(&'static str, Value)> {
    let change = |(key, is_wanted)| match (owner.annotations().get(key).map(String::as_str), is_wanted) {
        (None, true) => Some((key, json!(HOSTGATE))),
        (Some(HOSTGATE), false) => Some((key, Value::Null)),
        _ => None,
    };
    [(SKIP_REMEDIATION, hold == Hold::Held), (REMEDIATE, hold == Hold::ReplaceNow)]
        .into_iter()
        .filter_map(change)
        .collect()
}

pub async fn apply(provider: &Provider, owner: &Machine, hold: Hold) -> Result<()> {
    let (key, changes, params) = (ObjectKey::of(owner), changes(owner, hold), written_by(HOSTGATE));
    let api: Api<Machine> =
        Api::namespaced_with(provider.client.clone(), &key.namespace, &owner_machine::resource());
    let mut metadata = json!({ "resourceVersion": owner.metadata.resource_version });
    if !changes.is_empty() {
        // To hold is always safe, and must not lose race after race with Cluster API's own writes.
        if changes == [(SKIP_REMEDIATION, json!(HOSTGATE))] {
            metadata = json!({});
        }
        metadata["annotations"] = Value::from_iter(changes);
        let written = api.patch(&key.name, &params, &Patch::Merge(json!({ "metadata": metadata }))).await;
        provider.owners.refresh(written.context("cannot annotate the Machine")?);
    } else if hold == Hold::Held
        && let Some(conditions) = without_the_order_to_replace(owner)
    {
        let patch = Patch::Merge(json!({ "metadata": metadata, "status": { "conditions": conditions } }));
        let written = api.patch_status(&key.name, &params, &patch).await;
        provider.owners.refresh(written.context("cannot call off the Machine's replacement")?);
    }
    Ok(())
}

/// A Machine's owner knows nothing of the annotation, and acts whenever it can on what the health check once ordered.
fn without_the_order_to_replace(owner: &Machine) -> Option<Value> {
    const ORDER: &str = "OwnerRemediated";
    owner_machine::condition(owner, ORDER).filter(|order| !order.is_true())?;
    Some(json!(Vec::from_iter(owner.status.as_ref()?.conditions.iter().filter(|it| it.kind != ORDER))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_hostgates_own_annotations_are_changed() {
        let (held, set, removed) = (json!({SKIP_REMEDIATION: HOSTGATE}), json!(HOSTGATE), Value::Null);
        for (annotations, hold, expected) in [
            (json!({}), Hold::Held, vec![(SKIP_REMEDIATION, set.clone())]),
            (held.clone(), Hold::Held, vec![]),
            (held.clone(), Hold::Lifted, vec![(SKIP_REMEDIATION, removed.clone())]),
            (held, Hold::ReplaceNow, vec![(SKIP_REMEDIATION, removed), (REMEDIATE, set)]),
            (json!({SKIP_REMEDIATION: "mine", REMEDIATE: ""}), Hold::Lifted, vec![]),
        ] {
            let owner = json!({"metadata": {"annotations": annotations}, "spec": {}});
            assert_eq!(changes(&serde_json::from_value(owner).unwrap(), hold), expected, "{annotations}");
        }
    }
}
