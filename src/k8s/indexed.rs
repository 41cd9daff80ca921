//! What each kind is filed under.

use kube::ResourceExt;

use super::{
    lenient::Lenient,
    packing,
    terms::{Pool, Term},
    watch::Watched,
};
use crate::api::{
    Cluster,
    host::Host,
    infrastructure::{self, HostgateCluster, HostgateMachine},
    owner_machine::{self, Machine},
    subject::ObjectKey,
};

/// The way to a smaller form of an object, and back.
pub struct Packing<K> {
    pub pack: fn(&K) -> Option<Box<[u8]>>,
    pub unpack: fn(&[u8]) -> Option<K>,
}

/// An object that is looked up by another in its namespace, as a Host is by its Cluster.
pub trait Indexed: Watched {
    const PACKING: Option<Packing<Self>> = None;

    /// What can be made of an object that cannot be read whole.
    fn salvage(object: Lenient<Self>) -> Option<Self> {
        object.or_warn()
    }

    /// The other's name; empty if there is none.
    fn parent_name(&self) -> &str;

    fn parent(&self) -> ObjectKey {
        ObjectKey::new(self.meta().namespace.as_deref().unwrap_or_default(), self.parent_name())
    }

    /// What else it is looked up by.
    fn terms(&self) -> Vec<Term> {
        Vec::new()
    }
}

impl Indexed for Host {
    const PACKING: Option<Packing<Self>> = Some(Packing { pack: packing::pack, unpack: packing::unpack });

    fn salvage(host: Lenient<Self>) -> Option<Self> {
        Some(host.salvaged())
    }

    fn parent_name(&self) -> &str {
        self.cluster_name().unwrap_or_default()
    }

    fn terms(&self) -> Vec<Term> {
        let namespace = self.namespace().unwrap_or_default();
        let mut terms = Vec::from_iter(self.runs_a_stray().then(|| Term::runs_a_stray(&namespace)));
        if self.cluster_name().is_some() {
            return terms;
        }
        let is_present = self.seems_present();
        terms.extend(Term::of_unbound(&namespace, self.labels()));
        terms.extend(is_present.then(|| Term::in_pool(&namespace, Pool::Present)));
        terms.extend(
            (is_present && self.runs_bootstrap()).then(|| Term::in_pool(&namespace, Pool::Consenting)),
        );
        terms
    }
}

impl Indexed for Cluster {
    fn parent_name(&self) -> &str {
        ""
    }
}

impl Indexed for HostgateCluster {
    fn parent_name(&self) -> &str {
        infrastructure::owner(self, "Cluster").map_or("", |owner| &owner.name)
    }
}

impl Indexed for HostgateMachine {
    fn parent_name(&self) -> &str {
        self.cluster_name().unwrap_or_default()
    }

    fn terms(&self) -> Vec<Term> {
        self.host_key().iter().map(Term::names_host).collect()
    }
}

/// By its HostgateMachine.
impl Indexed for Machine {
    fn parent_name(&self) -> &str {
        owner_machine::infrastructure_name(self).unwrap_or_default()
    }

    fn terms(&self) -> Vec<Term> {
        owner_machine::host_key(self).iter().map(Term::names_host).collect()
    }
}
