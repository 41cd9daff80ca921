//! Keeps a MachineHealthCheck from wiping a box for nothing.
//!
//! A health check acts the moment that a site is back in reach, on conditions that are stale. So every Machine is
//! held from the start, by Cluster API's own annotation, and is let go only while its replacement makes sense.

mod ailment;
mod decide;
mod limit;
mod survey;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::{Api, ResourceExt, api::Patch};
use serde_json::{Value, json};

use self::ailment::Ailment;
use super::gather::{self, Candidates};
use crate::{
    api::{
        condition::Condition,
        infrastructure::{HostgateMachine, REPLACEABLE, ReplaceableReason as Reason},
        names::{
            HOSTGATE,
            annotation::{REMEDIATE, SKIP_REMEDIATION},
        },
        owner_machine::{self, Machine, Node},
        subject::ObjectKey,
    },
    k8s::written_by,
    provider::{Provider, status},
};

/// A verdict rests on the whole site and on the time, and few Machines ever need one.
const RECHECK: Duration = Duration::from_secs(5);

pub async fn reconcile(provider: &Provider, key: &ObjectKey) -> Result<Option<Duration>> {
    let (Some(machine), Some(owner)) = (provider.machines.get(key), provider.owners.children_of(key).pop())
    else {
        return Ok(None);
    };
    if owner.metadata.deletion_timestamp.is_some() {
        return Ok(None);
    }
    let now = provider.rule().now;
    let (verdict, again) = match Ailment::of(&machine, &owner, now) {
        Some((ailment, Duration::ZERO)) => (judge(provider, &machine, &owner, ailment).await, Some(RECHECK)),
        ailment => (Ok(None), ailment.map(|(_, left)| left)),
    };
    // Without a verdict it is held.
    annotate(provider, &owner, verdict.as_ref().ok().and_then(Option::as_ref)).await?;
    show(provider, &machine, verdict?, now).await?;
    Ok(again)
}

async fn judge(
    provider: &Provider,
    machine: &Arc<HostgateMachine>,
    owner: &Machine,
    ailment: Ailment,
) -> Result<Option<Condition>> {
    let facts = gather::facts(provider, machine.clone(), Candidates::ForASuccessor).await?;
    if status::is_paused(&**machine, facts.cluster.as_deref()) {
        return Ok(None);
    }
    Ok(Some(if ailment == Ailment::BootstrapFailed {
        let failures = facts.host.as_ref().and_then(|host| host.spec.failed_bootstraps).unwrap_or_default();
        let has_its_turn = survey::has_its_turn(provider, &facts, owner);
        decide::for_a_failure(machine.condition(REPLACEABLE), failures, has_its_turn, facts.rule.now)
    } else {
        decide::for_a_node(&survey::site(provider, &facts, owner).await?, facts.rule.now)
    }))
}

/// The annotations to change. One that a person has set stays as it is.
fn changes(owner: &Machine, verdict: Option<&Condition>) -> Vec<(&'static str, Value)> {
    let value = |key| owner.annotations().get(key).map(String::as_str);
    let is_asked_for = value(REMEDIATE).is_some_and(|by| by != HOSTGATE);
    // A health check takes back its finding only from a Machine that it may look at.
    let has_recovered = verdict.is_none()
        && matches!(owner_machine::node(owner), Node::Ready | Node::AwaitsNetworkPlugin)
        && owner_machine::condition(owner, "HealthCheckSucceeded").is_some_and(|it| it.status == "False");
    let is_held = !is_asked_for && !has_recovered && verdict.is_none_or(|verdict| !verdict.is_true());
    let is_retried = verdict.is_some_and(|verdict| verdict.reason.parse() == Ok(Reason::Retry));
    let change = |(key, is_wanted)| match (value(key), is_wanted) {
        (None, true) => Some((key, json!(HOSTGATE))),
        (Some(HOSTGATE), false) => Some((key, Value::Null)),
        _ => None,
    };
    [(SKIP_REMEDIATION, is_held), (REMEDIATE, is_retried)].into_iter().filter_map(change).collect()
}

async fn annotate(provider: &Provider, owner: &Machine, verdict: Option<&Condition>) -> Result<()> {
    let changes = changes(owner, verdict);
    if changes.is_empty() {
        return Ok(());
    }
    // To hold is always safe, and must not lose race after race with Cluster API's own writes.
    let only_holds = changes == [(SKIP_REMEDIATION, json!(HOSTGATE))];
    let mut metadata = json!({ "annotations": Value::from_iter(changes) });
    if !only_holds {
        metadata["resourceVersion"] = json!(owner.metadata.resource_version);
    }
    let key = ObjectKey::of(owner);
    let api: Api<Machine> =
        Api::namespaced_with(provider.client.clone(), &key.namespace, &owner_machine::resource());
    let written =
        api.patch(&key.name, &written_by(HOSTGATE), &Patch::Merge(json!({ "metadata": metadata }))).await;
    provider.owners.refresh(written.context("cannot annotate the Machine")?);
    Ok(())
}

async fn show(
    provider: &Provider,
    machine: &HostgateMachine,
    verdict: Option<Condition>,
    now: Timestamp,
) -> Result<()> {
    let old = machine.status.clone().unwrap_or_default();
    let mut rest = old.clone();
    // The pause before a retry counts from the failure, and not from an earlier ailment.
    let begins_a_pause = |stored: &Condition| {
        verdict
            .as_ref()
            .is_none_or(|new| new.reason != stored.reason && new.reason.parse() == Ok(Reason::RetryPause))
    };
    rest.conditions.retain(|condition| condition.kind != REPLACEABLE || !begins_a_pause(condition));
    let new = status::updated(&rest, false, verdict.clone(), None, now);
    if new == old { Ok(()) } else { status::write(&provider.client, &provider.machines, machine, &new).await }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_is_held_unless_a_verdict_or_a_person_lets_it_go() {
        let verdict =
            |holds, reason: Reason| Some(Condition::new(REPLACEABLE, holds, reason.into(), String::new()));
        let (held, hold, lift) = (json!({SKIP_REMEDIATION: HOSTGATE}), json!(HOSTGATE), Value::Null);
        let recovered =
            json!({"nodeRef": {}, "conditions": [{"type": "HealthCheckSucceeded", "status": "False"}]});
        for (annotations, status, verdict, expected) in [
            (json!({}), json!({}), None, vec![(SKIP_REMEDIATION, hold.clone())]),
            (held.clone(), json!({}), verdict(false, Reason::NoSpareHost), vec![]),
            (
                held.clone(),
                json!({}),
                verdict(true, Reason::SpareHost),
                vec![(SKIP_REMEDIATION, lift.clone())],
            ),
            (held.clone(), recovered, None, vec![(SKIP_REMEDIATION, lift.clone())]),
            (
                held,
                json!({}),
                verdict(true, Reason::Retry),
                vec![(SKIP_REMEDIATION, lift.clone()), (REMEDIATE, hold)],
            ),
            (json!({SKIP_REMEDIATION: "mine"}), json!({}), verdict(true, Reason::SpareHost), vec![]),
            (
                json!({SKIP_REMEDIATION: HOSTGATE, REMEDIATE: ""}),
                json!({}),
                None,
                vec![(SKIP_REMEDIATION, lift)],
            ),
        ] {
            let owner = json!({"metadata": {"annotations": annotations}, "spec": {}, "status": status});
            assert_eq!(
                changes(&serde_json::from_value(owner).unwrap(), verdict.as_ref()),
                expected,
                "{annotations}"
            );
        }
    }
}
