//! Every change of a Host's binding, plan, Machine or order to clean. Nothing else in the server writes them.
//!
//! Callers decide when a transition is due. `TABLE` decides whether it is allowed, and a test holds it equal to the
//! table in `docs/reference.md`.

use self::HostPhase::{Bound, Claimed, Cleaning, Free, Planned, Reserved, Selected};
use super::state::DirtyReason;
use crate::api::{
    Plan,
    host::{Host, HostSpec},
    machine::{CleanupOrder, MachineRef},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HostPhase {
    /// In the pool.
    Free,
    /// Bound by a Cluster's selector, and given nothing to run yet.
    Selected,
    /// Bound by a token or a person, and given nothing to run yet.
    Bound,
    Planned,
    /// A Machine has begun to claim it. No data has been sent.
    Reserved,
    /// Its disk may have a Machine's bootstrap data.
    Claimed,
    /// It has the order to wipe what it ran.
    Cleaning,
}

#[derive(Clone, Debug, strum::EnumDiscriminants)]
#[strum_discriminants(name(Kind))]
pub enum Transition<'a> {
    Bind {
        cluster: &'a str,
    },
    Select {
        cluster: &'a str,
    },
    GiveBack,
    /// It gets a plan, or another. `is_verified` unless only the box itself names that version.
    Plan {
        plan: Plan,
        is_verified: bool,
    },
    WithdrawPlan,
    Reserve {
        cluster: &'a str,
        machine: &'a str,
        id: &'a str,
    },
    /// It replaces any other Machine's record, which is from an older backup.
    Claim {
        cluster: &'a str,
        machine: &'a str,
        id: &'a str,
        disk: &'a str,
    },
    OrderCleaning(CleanupOrder),
    /// A reservation has come to nothing, or the box has cleaned.
    Release,
    /// The box reports that it runs a Machine of another Cluster than the Host's.
    Forget,
    /// By a person, who answers for what the box still runs.
    Unbind,
}

/// A transition, the phases that it may start from, and those that it may end in.
const TABLE: &[(Kind, &[HostPhase], &[HostPhase])] = &[
    (Kind::Bind, &[Free, Selected, Bound], &[Bound]),
    (Kind::Bind, &[Planned], &[Planned]),
    (Kind::Bind, &[Cleaning], &[Cleaning]),
    (Kind::Select, &[Free], &[Selected]),
    (Kind::GiveBack, &[Selected], &[Free]),
    (Kind::Plan, &[Selected, Bound, Planned], &[Planned]),
    (Kind::Plan, &[Cleaning], &[Cleaning]),
    (Kind::WithdrawPlan, &[Planned], &[Free, Bound]),
    (Kind::WithdrawPlan, &[Reserved, Claimed, Cleaning], &[Reserved, Claimed, Cleaning]),
    (Kind::Reserve, &[Free, Selected, Bound], &[Reserved]),
    (Kind::Claim, &[Free, Selected, Bound, Reserved, Claimed], &[Claimed]),
    (Kind::Claim, &[Cleaning], &[Claimed, Cleaning]),
    (Kind::OrderCleaning, &[Free, Selected, Bound, Planned, Reserved, Claimed, Cleaning], &[Cleaning]),
    (Kind::Release, &[Reserved, Cleaning], &[Free, Selected, Bound, Planned]),
    (Kind::Forget, &[Selected, Bound, Reserved, Claimed, Cleaning], &[Free]),
    (Kind::Unbind, &[Free, Selected, Bound, Planned], &[Free]),
    (Kind::Unbind, &[Cleaning], &[Free, Cleaning]),
];

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{transition:?} is not allowed for the Host {host} while it is {phase:?}")]
pub struct NotAllowed {
    host: String,
    phase: HostPhase,
    transition: Kind,
}

impl HostPhase {
    pub fn of(host: &Host) -> Self {
        let spec = &host.spec;
        match (&spec.cleanup, &spec.machine, &spec.plan, host.cluster_name()) {
            (Some(_), ..) => Cleaning,
            (_, Some(MachineRef { disk: Some(_), .. }), ..) => Claimed,
            (_, Some(_), ..) => Reserved,
            (_, _, Some(_), _) => Planned,
            (.., Some(cluster)) if spec.selected_by.as_deref() == Some(cluster) => Selected,
            (.., Some(_)) => Bound,
            (.., None) => Free,
        }
    }
}

/// Whether a selector's Host may go back to the pool.
pub fn can_be_given_back(host: &Host) -> bool {
    HostPhase::of(host) == Selected && DirtyReason::of(host).is_none()
}

/// The Host after the transition.
pub fn apply(host: &Host, transition: Transition<'_>) -> Result<Host, NotAllowed> {
    let (phase, kind) = (HostPhase::of(host), Kind::from(&transition));
    let may_start = meets_the_condition(host, &transition);
    let mut next = host.clone();
    edit(&mut next, transition);
    let is_listed = TABLE
        .iter()
        .any(|(it, from, to)| *it == kind && from.contains(&phase) && to.contains(&HostPhase::of(&next)));
    if may_start && is_listed {
        Ok(next)
    } else {
        Err(NotAllowed { host: host.name().into(), phase, transition: kind })
    }
}

/// What the phase alone does not say.
fn meets_the_condition(host: &Host, transition: &Transition<'_>) -> bool {
    let is_bound_elsewhere = |cluster: &str| host.cluster_name().is_some_and(|bound| bound != cluster);
    match transition {
        Transition::Bind { cluster } => {
            matches!(HostPhase::of(host), Selected | Bound) || !is_bound_elsewhere(cluster)
        }
        Transition::Reserve { cluster, .. } | Transition::Claim { cluster, .. } => {
            !is_bound_elsewhere(cluster)
        }
        Transition::Plan { .. } | Transition::Unbind => host.spec.machine.is_none(),
        Transition::Release => host.spec.cleanup.is_none() || host.has_cleaned(),
        Transition::Forget => host.run().is_some(),
        Transition::Select { .. }
        | Transition::GiveBack
        | Transition::WithdrawPlan
        | Transition::OrderCleaning(_) => true,
    }
}

fn edit(host: &mut Host, transition: Transition<'_>) {
    let reported_plan = host.reported_plan().map(|plan| plan.hash.clone());
    let is_unbound = host.cluster_name().is_none();
    let spec = &mut host.spec;
    match transition {
        Transition::Bind { cluster } => {
            spec.cluster_name = Some(cluster.into());
            spec.selected_by = None;
        }
        Transition::Select { cluster } => {
            spec.cluster_name = Some(cluster.into());
            spec.selected_by = Some(cluster.into());
        }
        Transition::GiveBack => return_to_the_pool(spec),
        Transition::Plan { plan, is_verified } => {
            spec.plan = Some(plan);
            spec.unverified_version = (!is_verified).then_some(true);
            spec.selected_by = None;
        }
        Transition::WithdrawPlan => drop_plan(spec),
        Transition::Reserve { cluster, machine, id } => {
            record_machine(spec, is_unbound, cluster, machine, id, None)
        }
        Transition::Claim { cluster, machine, id, disk } => {
            record_machine(spec, is_unbound, cluster, machine, id, Some(disk));
            spec.cleanup.take_if(|order| order.id != id);
        }
        Transition::OrderCleaning(order) => {
            // A record from an older backup gives way to what the box really ran.
            if let Some(machine) = &mut spec.machine {
                machine.id.clone_from(&order.id);
            }
            if spec.cleanup.as_ref().is_none_or(|standing| standing.id != order.id) {
                spec.cleanup = Some(order);
            }
        }
        Transition::Release => {
            let is_from_the_pool = spec.machine.take().is_some_and(|machine| machine.from_pool);
            let has_undone_a_plan = spec.cleanup.take().is_some_and(|order| order.plan.is_some());
            if is_from_the_pool || has_undone_a_plan {
                return_to_the_pool(spec);
            }
        }
        Transition::Forget => {
            spec.machine = None;
            spec.cleanup = None;
            return_to_the_pool(spec);
        }
        Transition::Unbind => {
            spec.unbound_from = reported_plan.or(spec.unbound_from.take());
            // An order that the agent cannot carry out would keep the Host dirty for ever.
            spec.cleanup.take_if(|order| order.plan.is_some());
            return_to_the_pool(spec);
        }
    }
}

fn record_machine(
    spec: &mut HostSpec,
    is_unbound: bool,
    cluster: &str,
    name: &str,
    id: &str,
    disk: Option<&str>,
) {
    let from_pool = spec.machine.as_ref().map_or(is_unbound, |earlier| earlier.from_pool);
    spec.cluster_name = Some(cluster.into());
    spec.machine =
        Some(MachineRef { name: name.into(), id: id.into(), disk: disk.map(Into::into), from_pool });
}

fn drop_plan(spec: &mut HostSpec) {
    spec.plan = None;
    spec.plan_context = None;
    spec.unverified_version = None;
    spec.selected_by = None;
}

fn return_to_the_pool(spec: &mut HostSpec) {
    drop_plan(spec);
    spec.cluster_name = None;
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::fixtures::consenting;

    #[test]
    fn the_manual_has_this_table() {
        let list =
            |phases: &[HostPhase]| Vec::from_iter(phases.iter().map(|it| format!("{it:?}"))).join(", ");
        let manual = include_str!("../../../docs/reference.md").split("| Transition |").nth(1).unwrap();
        let rows = manual.lines().skip(2).take_while(|line| !line.is_empty());
        let documented =
            rows.map(|row| Vec::from_iter(row.split('|').skip(1).take(3).map(|cell| cell.trim().to_owned())));
        let coded = TABLE.iter().map(|(kind, from, to)| vec![format!("{kind:?}"), list(from), list(to)]);
        assert_eq!(Vec::from_iter(documented), Vec::from_iter(coded));
    }

    #[test]
    fn a_host_that_may_have_a_machines_data_is_given_to_nobody_until_it_has_cleaned() {
        let machine = json!({"name": "m", "id": "1", "disk": "disk-1"});
        let plan = Plan::new("edge", "uid", crate::api::Role::Initial, None);
        for spec in [json!({"machine": machine}), json!({"machine": machine, "cleanup": {"id": "1"}})] {
            let host = consenting("box", json!({"spec": spec}));
            for transition in [
                Transition::Bind { cluster: "other" },
                Transition::Select { cluster: "other" },
                Transition::GiveBack,
                Transition::Plan { plan: plan.clone(), is_verified: true },
                Transition::Reserve { cluster: "edge", machine: "next", id: "2" },
                Transition::Release,
                Transition::Forget,
                Transition::Unbind,
            ] {
                assert_eq!(apply(&host, transition.clone()).unwrap_err().transition, Kind::from(transition));
            }
        }
    }
}
