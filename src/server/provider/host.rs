//! The Host's side of a claim: removing sealed data, and what becomes of a Host whose Machine has moved on.

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::Api;
use serde_json::json;

use super::context::Provider;
use crate::{
    api::{
        condition::Condition,
        host::{Host, MACHINE_GONE},
        infrastructure::HostgateMachine,
        subject::ObjectKey,
    },
    k8s::clock,
    server::pool::life::{self, Transition},
    store::hosts,
};

#[derive(Debug, PartialEq)]
enum Fate {
    Keep,
    Free,
    /// Dirty until a person orders it to clean. A missing object never wipes a box.
    Orphaned,
}

/// `machine` is the HostgateMachine that the Host names, and `has_owner` whether a Machine still refers to that.
fn fate(host: &Host, machine: Option<&HostgateMachine>, has_owner: bool) -> Fate {
    let Some(claim) = &host.spec.machine else { return Fate::Keep };
    let is_held = machine.is_some_and(|machine| machine.has_claim(&claim.id));
    let may_yet_hold = machine.is_some_and(|machine| machine.spec.claim.is_none() && !machine.is_deleting());
    match (&host.spec.cleanup, &claim.disk) {
        _ if is_held => Fate::Keep,
        // Cluster API deletes the Node last, by name, and must not hit the next Machine's.
        (Some(_), _) if host.has_cleaned() && (machine.is_some() || !has_owner) => Fate::Free,
        (Some(_), _) => Fate::Keep,
        (None, None) if may_yet_hold => Fate::Keep,
        (None, None) => Fate::Free,
        (None, Some(_)) => Fate::Orphaned,
    }
}

/// Whether the Host holds sealed data that its agent has taken, or must not or cannot take.
fn has_stale_data(host: &Host) -> bool {
    host.status.bootstrap.as_ref().map(|data| &data.sealed).is_some_and(|sealed| {
        let is_awaited = host.spec.machine.as_ref().is_some_and(|claim| claim.id == sealed.id)
            && host.sealing_key() == Some(&sealed.recipient)
            && host.runs_bootstrap();
        !is_awaited || host.run().is_some() || host.spec.cleanup.is_some()
    })
}

fn has_a_stale_upgrade(host: &Host) -> bool {
    let live = host.spec.machine.as_ref().filter(|_| host.spec.cleanup.is_none());
    host.status.upgrade.as_ref().is_some_and(|order| live.is_none_or(|claim| claim.id != order.machine))
}

/// All the Host's conditions, if `MachineGone` has to come or to go.
fn marked(host: &Host, is_orphaned: bool, now: Timestamp) -> Option<Vec<Condition>> {
    let conditions = &host.status.conditions;
    if is_orphaned == conditions.iter().any(|it| it.kind == MACHINE_GONE) {
        return None;
    }
    let message = "the machine may still run it; restore the HostgateMachine, or run `hostgate host clean`";
    let gone = Condition::new(MACHINE_GONE, true, "NotFound", message.into()).replacing(None, now);
    let others = conditions.iter().filter(|it| it.kind != MACHINE_GONE).cloned();
    Some(others.chain(gone.filter(|_| is_orphaned)).collect())
}

pub async fn reconcile(provider: &Provider, key: &ObjectKey) -> Result<()> {
    let (client, cache) = (&provider.client, &provider.caches.hosts);
    let Some(mut host) = cache.get(key) else { return Ok(()) };
    if has_stale_data(&host) {
        host = cache.refresh(hosts::patch_status_of(client, &host, json!({ "bootstrap": null })).await?);
    }
    if host.spec.machine.is_none() && !host.status.control_planes.is_empty() {
        host = cache.refresh(hosts::patch_status_of(client, &host, json!({ "controlPlanes": null })).await?);
    }
    if has_a_stale_upgrade(&host) {
        host = cache.refresh(hosts::patch_status_of(client, &host, json!({ "upgrade": null })).await?);
    }
    let fate = match &host.spec.machine {
        Some(claim) => {
            let name = ObjectKey::new(&key.namespace, &claim.name);
            let has_owner = !provider.owners.children_of(&name).is_empty();
            match fate(&host, provider.machines.get(&name).as_deref(), has_owner) {
                Fate::Keep => Fate::Keep,
                // Another replica may have just made the claim, so the cache alone undoes none.
                Fate::Free | Fate::Orphaned => {
                    let live = Api::namespaced(client.clone(), &name.namespace).get_opt(&name.name).await;
                    fate(&host, live.context("cannot read the HostgateMachine")?.as_ref(), has_owner)
                }
            }
        }
        None => Fate::Keep,
    };
    if fate == Fate::Free {
        return hosts::save_through(cache, client, &host, &life::apply(&host, Transition::Release)?).await;
    }
    if let Some(conditions) = marked(&host, fate == Fate::Orphaned, clock::now()) {
        // An apply removes only what its manager owns, and a move or a restore forgets who does.
        cache.refresh(hosts::patch_status_of(client, &host, json!({ "conditions": conditions })).await?);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::api::fixtures::{consenting, merged};

    #[test]
    fn only_a_reservation_or_a_confirmed_order_frees_a_host() {
        let reserved = json!({"spec": {"machine": {"name": "m", "id": "1"}}});
        let claimed = merged(reserved.clone(), json!({"spec": {"machine": {"disk": "disk-1"}}}));
        let ordered = merged(claimed.clone(), json!({"spec": {"cleanup": {"id": "1"}}}));
        let confirmed =
            |id: &str| merged(ordered.clone(), json!({"status": {"report": {"agent": {"cleaned": id}}}}));
        let holding = |id: &str| Some(json!({"claim": {"id": id, "disk": "disk-1"}}));
        for (host, machine, has_owner, expected) in [
            (reserved.clone(), Some(json!({})), true, Fate::Keep),
            (reserved.clone(), holding("1"), true, Fate::Keep),
            (reserved.clone(), holding("2"), true, Fate::Free),
            (reserved, None, false, Fate::Free),
            (claimed.clone(), None, false, Fate::Orphaned),
            (claimed, Some(json!({})), true, Fate::Orphaned),
            (ordered.clone(), None, false, Fate::Keep),
            (confirmed("0"), None, false, Fate::Keep),
            (confirmed("1"), holding("1"), true, Fate::Keep),
            (confirmed("1"), None, true, Fate::Keep),
            (confirmed("1"), None, false, Fate::Free),
        ] {
            let machine =
                machine.map(|spec: Value| HostgateMachine::new("m", serde_json::from_value(spec).unwrap()));
            assert_eq!(
                fate(&consenting("box", host.clone()), machine.as_ref(), has_owner),
                expected,
                "{host} {machine:?}"
            );
        }
    }

    #[test]
    fn sealed_data_stays_only_while_its_agent_can_still_take_it() {
        let key = consenting("box", json!({})).agent().unwrap().sealing_key.clone();
        let sealed = json!({
            "spec": {"machine": {"name": "m", "id": "1", "disk": "disk-1"}},
            "status": {"bootstrap": {"id": "1", "recipient": key, "ciphertext": ""}},
        });
        assert!(!has_stale_data(&consenting("box", sealed.clone())));
        for change in [
            json!({"spec": {"revoked": true}}),
            json!({"spec": {"machine": {"id": "2"}}}),
            json!({"spec": {"cleanup": {"id": "1"}}}),
            json!({"status": {"report": {"credentialID": "retired"}}}),
            json!({"status": {"report": {"agent": {"sealingKey": "new"}}}}),
            json!({"status": {"report": {"agent": {"run": {"id": "1", "phase": "Running"}}}}}),
        ] {
            assert!(has_stale_data(&consenting("box", merged(sealed.clone(), change.clone()))), "{change}");
        }
    }
}
