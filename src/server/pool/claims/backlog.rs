//! The waiting Clusters that are worth another look, the oldest first.
//!
//! A Cluster that the pool could not satisfy stays so until it changes, or one of its Hosts, or one that it selects.
//! So to look only at those gives each Host to the same Cluster as a look at all would.

use std::collections::BTreeSet;

use jiff::Timestamp;
use kube::ResourceExt;

use super::allocate::selector;
use crate::{
    api::{Cluster, cluster::Phase, host::Host, subject::ObjectKey},
    k8s::{
        indexed::Indexed,
        terms::{Needs, Pool, Term},
    },
    store::{
        caches::Caches,
        waiters::{HostRequirement, Waiters},
    },
};

#[derive(Default)]
pub struct Backlog {
    due: BTreeSet<Place>,
    waiters: Waiters,
}

/// Namespace, age and name.
type Place = (String, Option<Timestamp>, String);

fn place(cluster: &Cluster) -> Place {
    (cluster.namespace().into(), cluster.creation_timestamp().map(|time| time.0), cluster.name().into())
}

fn is_waiting(cluster: &Cluster) -> bool {
    cluster.phase() == Phase::Waiting && !cluster.is_deleting()
}

impl Backlog {
    /// `cluster` is `None` if it is gone.
    pub fn note_cluster(&mut self, key: ObjectKey, cluster: Option<&Cluster>) {
        self.waiters.set(key, None);
        self.due.extend(cluster.filter(|cluster| is_waiting(cluster)).map(place));
    }

    /// Returns whether any Cluster is concerned.
    pub fn note_host(&mut self, host: &Host, caches: &Caches) -> bool {
        let could_be_enough = |requirement: &HostRequirement| {
            let present =
                requirement.needs.clone().and(Term::in_pool(&host.parent().namespace, Pool::Present));
            caches.hosts.read(|hosts| hosts.at_most(&present) >= requirement.count)
        };
        let concerned = match host.cluster_name() {
            Some(_) => vec![host.parent()],
            None if host.seems_present() => self.waiters.concerned_by(host, could_be_enough),
            None => Vec::new(),
        };
        let is_selected = |cluster: &Cluster| selector(cluster).is_some_and(|it| it.matches(host.labels()));
        let concerned = concerned.iter().filter_map(|key| caches.clusters.get(key));
        let waiting =
            concerned.filter(|it| is_waiting(it) && (host.cluster_name().is_some() || is_selected(it)));
        waiting.map(|cluster| self.due.insert(place(&cluster))).count() > 0
    }

    /// What `look` finds to do for the oldest Cluster that it finds anything for. That one stays due.
    pub fn next<T>(&mut self, namespace: &str, caches: &Caches, look: impl Fn(&Cluster) -> Vec<T>) -> Vec<T> {
        let start = (namespace.to_owned(), None, String::new());
        while let Some(oldest) = self.due.range(&start..).next().filter(|it| it.0 == namespace).cloned() {
            let key = ObjectKey::new(namespace, &oldest.2);
            // One that was deleted and made again has a later place.
            if let Some(cluster) =
                caches.clusters.get(&key).filter(|it| is_waiting(it) && place(it) == oldest)
            {
                let work = look(&cluster);
                if !work.is_empty() {
                    return work;
                }
                let count =
                    cluster.min_hosts().saturating_sub(caches.hosts.read(|it| it.count_children_of(&key)));
                let requirement = selector(&cluster)
                    .map(|it| HostRequirement { needs: Needs::of_cluster(namespace, it), count });
                self.waiters.set(key, requirement);
            }
            self.due.remove(&oldest);
        }
        Vec::new()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use serde_json::json;

    use super::*;
    use crate::{
        api::fixtures::{cluster, host},
        server::pool::{claims::allocate::allocate, state::ReadyRule},
    };

    #[derive(Default)]
    struct Namespace {
        backlog: Backlog,
        caches: Caches,
        looks: Cell<usize>,
    }

    impl Namespace {
        fn add_cluster(&mut self, name: &str, minute: u8, min: &str, selector: &str) {
            let annotations = json!({"hostgate.dev/min-hosts": min, "hostgate.dev/host-selector": selector});
            let created = format!("2030-01-01T11:{minute:02}:00Z");
            let new = cluster(
                json!({"metadata": {"name": name, "creationTimestamp": created, "annotations": annotations}}),
            );
            self.backlog.note_cluster(ObjectKey::of(&new), Some(&new));
            self.caches.clusters.add_for_tests(new);
        }

        fn add_host(&mut self, name: &str, site: &str) {
            let new =
                host(name, json!({"metadata": {"labels": {"site": site}}, "spec": {"clusterName": null}}));
            self.caches.hosts.add_for_tests(Host::clone(&new));
            self.backlog.note_host(&new, &self.caches);
        }

        fn share_out(&mut self) -> String {
            let mut claims = Vec::new();
            loop {
                let moves = self.backlog.next("default", &self.caches, |cluster| {
                    self.looks.update(|looks| looks + 1);
                    self.caches
                        .hosts
                        .read(|hosts| allocate(cluster, hosts, &ReadyRule::for_tests(), &Default::default()))
                });
                if moves.is_empty() {
                    return claims.join(" ");
                }
                for (_, host) in moves {
                    claims.push(format!("{}>{}", host.name(), host.parent_name()));
                    self.caches.hosts.add_for_tests(host);
                }
            }
        }
    }

    #[test]
    fn the_oldest_cluster_that_can_be_satisfied_goes_first() {
        let mut namespace = Namespace::default();
        let clusters =
            [("young", 0, "2"), ("young", 3, "2"), ("old", 2, "2"), ("greedy", 1, "4"), ("small", 4, "1")];
        clusters.into_iter().for_each(|(name, minute, min)| namespace.add_cluster(name, minute, min, ""));
        ["a", "b", "c"].into_iter().for_each(|name| namespace.add_host(name, "1"));
        assert_eq!(namespace.share_out(), "a>old b>old c>small");
    }

    #[test]
    fn a_host_that_can_complete_no_cluster_costs_no_look() {
        let mut namespace = Namespace::default();
        for site in 0..300 {
            namespace.add_cluster(&format!("own-{site}"), 0, "2", &format!("site={site}"));
            namespace.add_cluster(&format!("greedy-{site}"), 0, "302", "site");
            namespace.add_cluster(&format!("picky-{site}"), 0, "1", "!site");
            assert_eq!(namespace.share_out(), "");
            namespace.add_host(&format!("box-{site}"), &site.to_string());
            assert_eq!(namespace.share_out(), "");
        }
        assert_eq!(namespace.looks.get(), 900);
        namespace.add_host("second", "17");
        assert_eq!(namespace.share_out(), "box-17>own-17 second>own-17");
    }
}
