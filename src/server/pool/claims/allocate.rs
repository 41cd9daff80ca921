//! What a waiting Cluster claims of its namespace's unbound Hosts: all that it lacks, or none.
//!
//! A claim takes several writes, so it can be left half made. The next look completes it or gives it back.

use std::{collections::BTreeMap, sync::Arc};

use kube::ResourceExt;

use crate::{
    api::{Cluster, host::Host, selector::Selector, subject::ObjectKey},
    k8s::{
        index::Index,
        terms::{Needs, Pool, Term},
    },
    server::pool::{
        life::{self, Transition},
        state::ReadyRule,
    },
};

/// A Host, and what it is to become.
pub type Move = (Arc<Host>, Host);

/// `None` if the Host's phase does not allow it.
pub fn moved(host: &Arc<Host>, transition: Transition<'_>) -> Option<Move> {
    Some((host.clone(), life::apply(host, transition).ok()?))
}

/// The Hosts in `refused` stay as they are.
pub fn allocate(
    cluster: &Cluster,
    hosts: &Index<Host>,
    rule: &ReadyRule,
    refused: &BTreeMap<String, String>,
) -> Vec<Move> {
    let bound = hosts.children_of(&ObjectKey::of(cluster));
    let is_there = |host: &Host| rule.counts_or_is_excused(host);
    let present: Vec<&str> = bound.iter().filter(|host| is_there(host)).map(|host| host.name()).collect();
    let picked = pick(cluster, &present, hosts, rule, refused);
    // The initial Host is chosen once. If it went to another Cluster, this one would wait for ever.
    let is_chosen =
        |host: &Host| cluster.settings.plan_uid.is_some() && cluster.names_as_initial(host.name());
    let given_back = bound
        .iter()
        .filter(|host| {
            life::can_be_given_back(host) && !is_chosen(host) && (picked.is_none() || !is_there(host))
        })
        .filter_map(|host| moved(host, Transition::GiveBack));
    let claimed = picked
        .iter()
        .flatten()
        .filter_map(|host| moved(host, Transition::Select { cluster: cluster.name() }));
    given_back.chain(claimed).filter(|(host, _)| !refused.contains_key(host.name())).collect()
}

/// A Cluster with a faulty setting claims nothing.
pub fn selector(cluster: &Cluster) -> Option<&Selector> {
    cluster.settings.selector.as_ref().filter(|_| cluster.settings.faults.is_empty())
}

/// A claimed Host that the Cluster does not need: two replicas can each claim what it lacks.
pub fn surplus<'a>(cluster: &Cluster, bound: &'a [Arc<Host>], rule: &ReadyRule) -> Option<&'a Arc<Host>> {
    // What Machines took from the pool comes on top of what the gate needs.
    let is_extra = |host: &Host| host.spec.machine.as_ref().is_some_and(|claim| claim.from_pool);
    let counted = || bound.iter().filter(|host| rule.counts(host) && !is_extra(host));
    let spare =
        counted().rfind(|host| life::can_be_given_back(host) && !cluster.names_as_initial(host.name()));
    spare.filter(|_| counted().count() > cluster.min_hosts())
}

/// The Hosts that would complete the Cluster, or `None` if the pool cannot.
fn pick(
    cluster: &Cluster,
    present: &[&str],
    hosts: &Index<Host>,
    rule: &ReadyRule,
    refused: &BTreeMap<String, String>,
) -> Option<Vec<Arc<Host>>> {
    let namespace = cluster.namespace();
    let fits = |host: &Arc<Host>| {
        let is_free = host.cluster_name().is_none() && host.spec.machine.is_none() && rule.counts(host);
        // A box can come back to the pool while it runs a Cluster, when its Host was deleted or restored.
        let is_idle_or_ours = host.running_cluster().is_none_or(|runs| runs == cluster.name());
        is_free
            && !refused.contains_key(host.name())
            && is_idle_or_ours
            && selector(cluster).is_some_and(|selector| selector.matches(host.labels()))
    };
    let mut picked = Vec::new();
    if let Some(name) = cluster.settings.initial_host.as_deref().filter(|name| !present.contains(name)) {
        // A Host that has come back is free only once it is marked so, or older Clusters would miss their turn.
        picked.push(
            hosts.get(&ObjectKey::new(namespace, name)).filter(|host| host.seems_present() && fits(host))?,
        );
    }
    let lacking = cluster.min_hosts().saturating_sub(present.len() + picked.len());
    if lacking > 0 {
        let needs =
            Needs::of_cluster(namespace, selector(cluster)?).and(Term::in_pool(namespace, Pool::Present));
        if hosts.at_most(&needs) < lacking {
            return None;
        }
        let others = hosts.meeting(&needs).filter(|host| !cluster.names_as_initial(host.name()));
        picked.extend(others.filter(fits).take(lacking));
    }
    (present.len() + picked.len() >= cluster.min_hosts()).then_some(picked)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::fixtures::{cluster, host, merged};

    fn edge(min: &str, annotations: Value) -> Cluster {
        let base = json!({"hostgate.dev/min-hosts": min, "hostgate.dev/host-selector": ""});
        cluster(json!({"metadata": {"annotations": merged(base, annotations)}}))
    }

    fn moves(cluster: &Cluster, bound: &[Arc<Host>], pool: &[&str]) -> String {
        let free = |name: &&str| {
            host(name, json!({"metadata": {"labels": {"id": name}}, "spec": {"clusterName": null}}))
        };
        let hosts = bound.iter().cloned().chain(pool.iter().map(free)).map(Arc::unwrap_or_clone).collect();
        let moves = allocate(cluster, &hosts, &ReadyRule::for_tests(), &BTreeMap::new());
        let shown = moves
            .iter()
            .map(|(_, host)| format!("{}>{}", host.name(), host.cluster_name().unwrap_or("pool")));
        shown.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_claim_keeps_to_the_selector_and_includes_a_preset_initial_host() {
        for (annotations, expected) in [
            (json!({"hostgate.dev/host-selector": "id!=a"}), "b>edge c>edge"),
            (json!({"hostgate.dev/host-selector": "id in (c,a)"}), "a>edge c>edge"),
            (json!({"hostgate.dev/host-selector": "id in (a,a)"}), ""),
            (json!({"hostgate.dev/host-selector": null}), ""),
            (json!({"hostgate.dev/initial-host": "c"}), "c>edge a>edge"),
            (json!({"hostgate.dev/initial-host": "z"}), ""),
        ] {
            assert_eq!(moves(&edge("2", annotations), &[], &["a", "b", "c"]), expected);
        }
    }

    #[test]
    fn another_clusters_host_is_not_claimed_even_as_the_initial_one() {
        let taken = host("a", json!({"spec": {"clusterName": "other"}}));
        assert_eq!(moves(&edge("1", json!({"hostgate.dev/initial-host": "a"})), &[taken], &["b"]), "");
    }

    #[test]
    fn a_host_that_has_come_back_is_not_free_sooner_for_a_cluster_that_names_it() {
        let status = json!({"conditions": [{"type": "Ready", "status": "False"}]});
        let back = [host("a", json!({"spec": {"clusterName": null}, "status": status}))];
        for annotations in [json!({}), json!({"hostgate.dev/initial-host": "a"})] {
            assert_eq!(moves(&edge("1", annotations), &back, &[]), "");
        }
    }

    #[test]
    fn a_partial_claim_is_completed_or_given_back_and_a_persons_binding_is_kept() {
        let claimed =
            host("claimed", json!({"metadata": {"annotations": {"hostgate.dev/claimed-by": "edge"}}}));
        let partial = [claimed.clone(), host("bound", json!({}))];
        assert_eq!(moves(&edge("3", json!({})), &partial, &["a", "b"]), "a>edge");
        assert_eq!(moves(&edge("3", json!({})), &partial, &[]), "claimed>pool");
        let record = json!({"hostgate.dev/initial-host": "claimed", "hostgate.dev/plan-uid": "uid-1"});
        assert_eq!(moves(&edge("3", record), &[claimed], &[]), "");
    }

    #[test]
    fn only_a_claim_beyond_the_need_is_surplus() {
        let claimed =
            |name| host(name, json!({"metadata": {"annotations": {"hostgate.dev/claimed-by": "edge"}}}));
        let bound = [claimed("a"), claimed("b"), host("c", json!({}))];
        for (min, initial, expected) in [("3", "a", None), ("2", "a", Some("b")), ("2", "b", Some("a"))] {
            let cluster = edge(min, json!({"hostgate.dev/initial-host": initial}));
            assert_eq!(surplus(&cluster, &bound, &ReadyRule::for_tests()).map(|host| host.name()), expected);
        }
    }
}
