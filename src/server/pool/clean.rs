//! A person's order to clean a Host that has no live Machine.

use anyhow::{Result, bail, ensure};
use kube::{Client, ResourceExt, api::ListParams};

use crate::{
    api::{
        host::Host,
        infrastructure::HostgateMachine,
        machine::{CleanupOrder, provider_id},
        owner_machine::{Machine, infrastructure_name},
        subject::ObjectKey,
    },
    crypto::random::random_text,
    k8s::error::is_lost_race,
    server::pool::life::{self, Transition},
    store::{hosts, machines},
};

/// Gives the order. Returns whether the Host has anything to clean.
pub async fn order(client: &Client, key: &ObjectKey) -> Result<bool> {
    // The Host is read first and written by compare-and-swap, so no Machine can claim it in between.
    let mut tries_left = 20;
    loop {
        let host = hosts::require(client, key).await?;
        if host.spec.machine.is_some() || host.run().is_some() {
            let namespace = Some(key.namespace.as_str());
            let infrastructure = machines::list(client, namespace, ListParams::default()).await?;
            let owners = machines::list_owners(client, namespace, ListParams::default()).await?;
            if let Some(name) = live_machine(&host, &infrastructure, &owners) {
                bail!("the Host {key} runs the Machine {name}; delete that Machine, which cleans the Host");
            }
        }
        let Some(order) = order_for(&host, &random_text(20)?)? else { return Ok(false) };
        match hosts::save(client, Some(&host), &life::apply(&host, Transition::OrderCleaning(order))?).await {
            Err(error) if is_lost_race(&error) && tries_left > 0 => tries_left -= 1,
            saved => return saved.map(|_| true),
        }
    }
}

/// A Machine that has lost its HostgateMachine still has a Node in its cluster, so it counts too.
fn live_machine(host: &Host, infrastructure: &[HostgateMachine], owners: &[Machine]) -> Option<String> {
    let (record, id) = (host.spec.machine.as_ref(), provider_id(&ObjectKey::of(host)));
    let holds_it = |machine: &&HostgateMachine| match &machine.spec.claim {
        Some(claim) => {
            record.is_some_and(|it| it.id == claim.id) || host.run().is_some_and(|it| it.id == claim.id)
        }
        None => {
            record.is_some_and(|it| it.name == machine.name_any() && it.disk.is_none())
                || host.run().is_some_and(|run| machine.has_issued(&run.id))
        }
    };
    // Cluster API copies the provider id only some time after the bootstrap.
    let vanished = record
        .map(|it| it.name.as_str())
        .filter(|name| infrastructure.iter().all(|it| it.name_any() != *name));
    let owner = owners.iter().find(|machine| match &machine.spec.provider_id {
        Some(copied) => *copied == id,
        None => vanished.is_some() && infrastructure_name(machine) == vanished,
    });
    owner
        .map(ResourceExt::name_any)
        .or_else(|| infrastructure.iter().find(holds_it).map(ResourceExt::name_any))
}

fn order_for(host: &Host, fresh_id: &str) -> Result<Option<CleanupOrder>> {
    let ran = host.run().map(|run| &run.id).or(host.spec.machine.as_ref().map(|claim| &claim.id));
    if let Some(id) = ran {
        return Ok(Some(CleanupOrder { id: id.clone(), plan: None, has_run: host.run().is_some() }));
    }
    let applied = host.report().and_then(|report| report.applied_plan.as_ref());
    let attempted = host.agent().and_then(|agent| agent.attempted_plan.as_ref());
    let Some(plan) = applied.or(attempted).or(host.spec.plan.as_ref().map(|plan| &plan.hash)) else {
        return Ok(None);
    };
    ensure!(
        host.agent().is_some_and(|agent| agent.cleans),
        "the Host {} has a plan, and its agent has no command to undo it; start the agent with --cleanup PATH, \
         or wipe the machine yourself and run `hostgate host unbind`",
        host.name()
    );
    let standing = host.spec.cleanup.clone().filter(|order| order.plan.as_ref() == Some(plan));
    let has_run = applied.or(attempted).is_some();
    Ok(Some(standing.unwrap_or_else(|| CleanupOrder {
        id: fresh_id.into(),
        plan: Some(plan.clone()),
        has_run,
    })))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::{
        Plan, Role,
        fixtures::{consenting, merged},
    };

    #[test]
    fn the_order_names_what_the_machine_really_ran() {
        let said = |agent: Value| json!({"status": {"report": {"agent": agent}}});
        let record = json!({"spec": {"machine": {"name": "m", "id": "recorded"}}});
        let plan = Plan::new("edge", "uid", Role::Member, None);
        let planned = json!({"spec": {"plan": plan}});
        for (change, expected) in [
            (json!({}), Some(None)),
            (record.clone(), Some(Some(("recorded", None)))),
            (
                merged(record, said(json!({"run": {"id": "ran", "phase": "Failed"}}))),
                Some(Some(("ran", None))),
            ),
            (
                merged(planned.clone(), said(json!({"cleans": true}))),
                Some(Some(("fresh", Some(plan.hash.as_str())))),
            ),
            (merged(planned, said(json!({"cleans": false}))), None),
        ] {
            let order = order_for(&consenting("box", change.clone()), "fresh").ok();
            let order =
                order.as_ref().map(|order| order.as_ref().map(|it| (it.id.as_str(), it.plan.as_deref())));
            assert_eq!(order, expected, "{change}");
        }
    }

    #[test]
    fn a_machine_that_has_lost_its_hostgate_machine_is_live_before_it_has_a_provider_id() {
        let spec = json!({"spec": {"machine": {"name": "m", "id": "1", "disk": "disk-1"}}});
        let host = consenting("box", spec);
        let owner = |name: &str| {
            let reference = json!({"kind": "HostgateMachine", "name": name});
            let owner = json!({"metadata": {"name": "owner"}, "spec": {"infrastructureRef": reference}});
            [serde_json::from_value(owner).unwrap()]
        };
        assert_eq!(live_machine(&host, &[], &owner("m")).as_deref(), Some("owner"));
        assert_eq!(live_machine(&host, &[], &owner("other")), None);
        let made_anew = [HostgateMachine::new("m", Default::default())];
        assert_eq!(live_machine(&host, &made_anew, &owner("m")), None);
    }
}
