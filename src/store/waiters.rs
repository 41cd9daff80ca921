//! Who waits for which unbound Hosts, so that a change of one wakes only those that it could serve.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use kube::ResourceExt;

use crate::{
    api::{host::Host, subject::ObjectKey},
    k8s::{
        inverted_index::InvertedIndex,
        terms::{Needs, Term},
    },
};

/// So many Hosts that meet these needs.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostRequirement {
    pub needs: Needs,
    pub count: usize,
}

#[derive(Default)]
pub struct Waiters {
    requirements: HashMap<ObjectKey, Arc<HostRequirement>>,
    /// All Machines of a MachineDeployment have the same requirement.
    groups: HashMap<Arc<HostRequirement>, Group>,
    by_term: InvertedIndex<HostRequirement>,
}

struct Group {
    filed_under: Vec<Term>,
    waiters: BTreeSet<ObjectKey>,
}

impl Waiters {
    /// `None` takes the waiter off the list.
    pub fn set(&mut self, waiter: ObjectKey, requirement: Option<HostRequirement>) {
        if let Some(old) = self.requirements.remove(&waiter)
            && let Some(group) = self.groups.get_mut(&old)
            && group.waiters.remove(&waiter)
            && group.waiters.is_empty()
        {
            self.by_term.remove(&old, &group.filed_under);
            self.groups.remove(&old);
        }
        let Some(requirement) = requirement.map(Arc::new) else { return };
        let group = self.groups.entry(requirement.clone()).or_insert_with(|| {
            // A Host must meet every need, so one will do. Of `pool=edge,site=17`, the rarest is the site.
            let filed_under = self.by_term.rarest(&requirement.needs).to_vec();
            self.by_term.add(&requirement, filed_under.clone());
            Group { filed_under, waiters: BTreeSet::new() }
        });
        group.waiters.insert(waiter.clone());
        self.requirements.insert(waiter, requirement);
    }

    /// All whose needs the Host meets, if it `matters` to their requirement.
    pub fn concerned_by(&self, host: &Host, matters: impl Fn(&HostRequirement) -> bool) -> Vec<ObjectKey> {
        let terms = Term::of_unbound(&host.namespace().unwrap_or_default(), host.labels());
        let is_met = |requirement: &HostRequirement| {
            requirement.needs.groups().all(|group| group.iter().any(|term| terms.contains(term)))
        };
        let requirements =
            terms.iter().flat_map(|term| self.by_term.under(term)).filter(|it| is_met(it) && matters(it));
        requirements
            .filter_map(|requirement| self.groups.get(requirement))
            .flat_map(|group| &group.waiters)
            .cloned()
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::{
        api::{
            fixtures::{host, seeded},
            selector::Selector,
        },
        k8s::index::Index,
    };

    fn wait(list: &mut Waiters, name: &str, selector: &Selector) {
        list.set(
            ObjectKey::new("default", name),
            Some(HostRequirement { needs: Needs::of_cluster("default", selector), count: 1 }),
        );
    }

    #[test]
    fn a_label_that_all_selectors_share_does_not_wake_them_all() {
        let mut list = Waiters::default();
        for site in 0..1000 {
            wait(&mut list, &format!("edge-{site}"), &format!("pool=edge,site={site}").parse().unwrap());
        }
        let woken = |list: &Waiters, namespace: &str| {
            let metadata = json!({"namespace": namespace, "labels": {"pool": "edge", "site": "17"}});
            let keys = list.concerned_by(&host("box", json!({"metadata": metadata})), |_| true);
            Vec::from_iter(keys.into_iter().map(|key| key.name))
        };
        assert_eq!(
            list.by_term.count(&Term::of_unbound("default", &[("pool".into(), "edge".into())].into())),
            1
        );
        wait(&mut list, "twin", &"pool=edge,site=17".parse().unwrap());
        assert_eq!(woken(&list, "default"), ["edge-17", "twin"]);
        assert_eq!(woken(&list, "other"), [""; 0]);
        list.set(ObjectKey::new("default", "edge-17"), None);
        assert_eq!(woken(&list, "default"), ["twin"]);
    }

    fn selector() -> impl Strategy<Value = Selector> {
        let requirement = "!?[abc]|[abc](=|!=|>|<)[123]|[abc] (in|notin) \\([123]?(,[123]){0,2}\\)";
        prop::collection::vec(requirement, 0..3).prop_map(|all| all.join(",").parse().unwrap())
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn neither_the_waitlist_nor_the_index_misses_a_match(
            selectors in prop::collection::vec(selector(), 1..6),
            labels in prop::collection::vec(prop::collection::btree_map("[abc]", "[123]?", 0..4), 1..10),
        ) {
            let unbound = |(n, labels)| {
                host(&format!("box-{n}"), json!({"metadata": {"labels": labels}, "spec": {"clusterName": null}}))
            };
            let hosts: Vec<Arc<Host>> = labels.iter().enumerate().map(unbound).collect();
            let (mut list, index) = (Waiters::default(), Index::from_iter(hosts.iter().map(|it| Host::clone(it))));
            selectors.iter().enumerate().for_each(|(n, selector)| wait(&mut list, &n.to_string(), selector));
            for (n, selector) in selectors.iter().enumerate() {
                let matches = |host: &Arc<Host>| selector.matches(host.labels());
                let (needs, matching) = (Needs::of_cluster("default", selector), hosts.iter().filter(|it| matches(it)).cloned());
                let found: Vec<Arc<Host>> = index.meeting(&needs).filter(matches).collect();
                prop_assert_eq!(&found, &matching.collect::<Vec<_>>());
                prop_assert!(index.at_most(&needs) >= found.len());
                for host in found {
                    prop_assert!(list.concerned_by(&host, |_| true).contains(&ObjectKey::new("default", n.to_string())));
                }
            }
        }
    }
}
