//! Who waits for which unbound Hosts, so that a change of one wakes only those that it could serve.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use kube::ResourceExt;

use crate::{
    api::{host::Host, subject::ObjectKey},
    k8s::{
        inverted_index::Postings,
        terms::{Needs, Term},
    },
};

/// So many Hosts that meet these needs.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Wish {
    pub needs: Needs,
    pub count: usize,
}

#[derive(Default)]
pub struct Waitlist {
    wishes: HashMap<ObjectKey, Arc<Wish>>,
    /// All Machines of a MachineDeployment have the same wish.
    groups: HashMap<Arc<Wish>, Group>,
    by_term: Postings<Wish>,
}

struct Group {
    filed_under: Vec<Term>,
    waiters: BTreeSet<ObjectKey>,
}

impl Waitlist {
    /// `None` takes the waiter off the list.
    pub fn set(&mut self, waiter: ObjectKey, wish: Option<Wish>) {
        if let Some(old) = self.wishes.remove(&waiter)
            && let Some(group) = self.groups.get_mut(&old)
            && group.waiters.remove(&waiter)
            && group.waiters.is_empty()
        {
            self.by_term.remove(&old, &group.filed_under);
            self.groups.remove(&old);
        }
        let Some(wish) = wish.map(Arc::new) else { return };
        let group = self.groups.entry(wish.clone()).or_insert_with(|| {
            // A Host must meet every need, so one will do. Of `pool=edge,site=17`, the rarest is the site.
            let filed_under = self.by_term.rarest(&wish.needs).to_vec();
            self.by_term.add(&wish, filed_under.clone());
            Group { filed_under, waiters: BTreeSet::new() }
        });
        group.waiters.insert(waiter.clone());
        self.wishes.insert(waiter, wish);
    }

    /// All whose needs the Host meets, if it `matters` to their wish.
    pub fn concerned_by(&self, host: &Host, matters: impl Fn(&Wish) -> bool) -> Vec<ObjectKey> {
        let terms = Term::of_unbound(&host.namespace().unwrap_or_default(), host.labels());
        let is_met =
            |wish: &Wish| wish.needs.groups().all(|group| group.iter().any(|term| terms.contains(term)));
        let wishes =
            terms.iter().flat_map(|term| self.by_term.under(term)).filter(|it| is_met(it) && matters(it));
        wishes.filter_map(|wish| self.groups.get(wish)).flat_map(|group| &group.waiters).cloned().collect()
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

    fn wait(list: &mut Waitlist, name: &str, selector: &Selector) {
        list.set(
            ObjectKey::new("default", name),
            Some(Wish { needs: Needs::of_cluster("default", selector), count: 1 }),
        );
    }

    #[test]
    fn a_label_that_all_selectors_share_does_not_wake_them_all() {
        let mut list = Waitlist::default();
        for site in 0..1000 {
            wait(&mut list, &format!("edge-{site}"), &format!("pool=edge,site={site}").parse().unwrap());
        }
        let woken = |list: &Waitlist, namespace: &str| {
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
            let (mut list, index) = (Waitlist::default(), Index::from_iter(hosts.iter().map(|it| Host::clone(it))));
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
