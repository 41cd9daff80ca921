//! Shares out a namespace's unbound Hosts: all that a Cluster lacks or none, the oldest Cluster first.
//!
//! A claim takes several writes, so it can be left half made. The next pass completes it or gives it back.

use std::sync::Arc;

use kube::ResourceExt;

use super::binding::{self, is_only_claimed};
use crate::{
    api::{Cluster, host::Host},
    hosts::state::ReadyRule,
};

/// A waiting Cluster and the Hosts that are bound to it.
pub struct Claimant {
    pub cluster: Arc<Cluster>,
    pub bound: Vec<Arc<Host>>,
}

/// A Host, and what it is to become.
pub type Move = (Arc<Host>, Host);

pub fn allocate(mut claimants: Vec<Claimant>, mut unbound: Vec<Arc<Host>>, rule: &ReadyRule) -> Vec<Move> {
    claimants
        .sort_by_cached_key(|Claimant { cluster, .. }| (cluster.creation_timestamp(), cluster.name_any()));
    unbound.retain(|host| rule.counts(host) && host.spec.machine.is_none());
    let is_there = |host: &Host| rule.counts_or_is_excused(host);
    let mut moves = Vec::new();
    for Claimant { cluster, bound } in claimants {
        let present: Vec<&str> = bound.iter().filter(|host| is_there(host)).map(|host| host.name()).collect();
        let picked = pick(&cluster, &present, &unbound);
        // The initial Host is chosen once. If it went to another Cluster, this one would wait for ever.
        let is_chosen =
            |host: &Host| cluster.settings.plan_uid.is_some() && cluster.names_as_initial(host.name());
        let given_back = bound.iter().filter(|host| {
            is_only_claimed(host) && !is_chosen(host) && (picked.is_none() || !is_there(host))
        });
        moves.extend(given_back.map(|host| (host.clone(), binding::unbound(Host::clone(host)))));
        for host in picked.into_iter().flatten() {
            unbound.retain(|other| !Arc::ptr_eq(other, &host));
            moves.push((host.clone(), binding::claimed(Host::clone(&host), cluster.name())));
        }
    }
    moves
}

/// A claimed Host that the Cluster does not need: two replicas can each claim what it lacks.
pub fn surplus<'a>(cluster: &Cluster, bound: &'a [Arc<Host>], rule: &ReadyRule) -> Option<&'a Arc<Host>> {
    // What Machines took from the pool comes on top of what the gate needs.
    let is_extra = |host: &Host| host.spec.machine.as_ref().is_some_and(|claim| claim.from_pool);
    let counted = || bound.iter().filter(|host| rule.counts(host) && !is_extra(host));
    let spare = counted().rfind(|host| is_only_claimed(host) && !cluster.names_as_initial(host.name()));
    spare.filter(|_| counted().count() > cluster.min_hosts())
}

/// The Hosts that would complete the Cluster, or `None` if the pool cannot.
fn pick(cluster: &Cluster, present: &[&str], unbound: &[Arc<Host>]) -> Option<Vec<Arc<Host>>> {
    let selector = cluster.settings.selector.as_ref().filter(|_| cluster.settings.faults.is_empty());
    // A box can come back to the pool while it runs a Cluster, when its Host was deleted or restored.
    let is_idle_or_ours =
        |host: &&Arc<Host>| host.running_cluster().is_none_or(|runs| runs == cluster.name());
    let is_selected = |host: &&Arc<Host>| selector.is_some_and(|selector| selector.matches(host.labels()));
    let selected = || unbound.iter().filter(is_selected).filter(is_idle_or_ours);
    let initial = cluster.settings.initial_host.as_deref();
    let mut picked = Vec::new();
    if let Some(name) = initial.filter(|name| !present.contains(name)) {
        picked.push(selected().find(|host| host.name() == name)?.clone());
    }
    let lacking = cluster.min_hosts().saturating_sub(present.len() + picked.len());
    picked.extend(selected().filter(|host| !cluster.names_as_initial(host.name())).take(lacking).cloned());
    (present.len() + picked.len() >= cluster.min_hosts()).then_some(picked)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::fixtures::{cluster, host, merged};

    fn claimant(name: &str, minute: u8, min: &str, annotations: Value, bound: &[Arc<Host>]) -> Claimant {
        let base = json!({"hostgate.dev/min-hosts": min, "hostgate.dev/host-selector": ""});
        let created = format!("2030-01-01T11:{minute:02}:00Z");
        let metadata =
            json!({"name": name, "creationTimestamp": created, "annotations": merged(base, annotations)});
        Claimant { cluster: cluster(json!({"metadata": metadata})).into(), bound: bound.to_vec() }
    }

    fn moves(claimants: Vec<Claimant>, pool: &[&str]) -> String {
        let free = |name: &&str| {
            host(name, json!({"metadata": {"labels": {"id": name}}, "spec": {"clusterName": null}}))
        };
        let moves = allocate(claimants, pool.iter().map(free).collect(), &ReadyRule::for_tests());
        let shown = moves
            .iter()
            .map(|(_, host)| format!("{}>{}", host.name(), host.cluster_name().unwrap_or("pool")));
        shown.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn the_oldest_cluster_that_can_be_satisfied_goes_first() {
        let claimants = [("young", 3, "2"), ("old", 2, "2"), ("greedy", 1, "4"), ("small", 4, "1")];
        let claimants = claimants.map(|(name, minute, min)| claimant(name, minute, min, json!({}), &[]));
        assert_eq!(moves(claimants.into(), &["a", "b", "c"]), "a>old b>old c>small");
    }

    #[test]
    fn a_claim_keeps_to_the_selector_and_includes_a_preset_initial_host() {
        for (annotations, expected) in [
            (json!({"hostgate.dev/host-selector": "id!=a"}), "b>edge c>edge"),
            (json!({"hostgate.dev/host-selector": null}), ""),
            (json!({"hostgate.dev/initial-host": "c"}), "c>edge a>edge"),
            (json!({"hostgate.dev/initial-host": "z"}), ""),
        ] {
            assert_eq!(moves(vec![claimant("edge", 0, "2", annotations, &[])], &["a", "b", "c"]), expected);
        }
    }

    #[test]
    fn a_partial_claim_is_completed_or_given_back_and_a_persons_binding_is_kept() {
        let claimed =
            host("claimed", json!({"metadata": {"annotations": {"hostgate.dev/claimed-by": "edge"}}}));
        let partial =
            || vec![claimant("edge", 0, "3", json!({}), &[claimed.clone(), host("bound", json!({}))])];
        assert_eq!(moves(partial(), &["a", "b"]), "a>edge");
        assert_eq!(moves(partial(), &[]), "claimed>pool");
        let record = json!({"hostgate.dev/initial-host": "claimed", "hostgate.dev/plan-uid": "uid-1"});
        assert_eq!(moves(vec![claimant("edge", 0, "3", record, &[claimed])], &[]), "");
    }

    #[test]
    fn only_a_claim_beyond_the_need_is_surplus() {
        let claimed =
            |name| host(name, json!({"metadata": {"annotations": {"hostgate.dev/claimed-by": "edge"}}}));
        let bound = [claimed("a"), claimed("b"), host("c", json!({}))];
        for (min, initial, expected) in [("3", "a", None), ("2", "a", Some("b")), ("2", "b", Some("a"))] {
            let cluster =
                claimant("edge", 0, min, json!({"hostgate.dev/initial-host": initial}), &[]).cluster;
            assert_eq!(surplus(&cluster, &bound, &ReadyRule::for_tests()).map(|host| host.name()), expected);
        }
    }
}
