//! What each kind is indexed by.

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::packing;
use crate::{
    api::{
        Cluster,
        host::Host,
        infrastructure::{self, HostgateCluster, HostgateMachine},
        join_token::JoinToken,
        owner_machine::{self, Machine},
        tunnel,
    },
    k8s::{
        indexed::{Indexed, Packing},
        lenient::Lenient,
        terms::{Pool, Term},
    },
};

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
        terms.extend(self.lasting_address().map(|address| Term::has_address(&namespace, address.addr())));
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

impl Indexed for JoinToken {
    fn parent_name(&self) -> &str {
        ""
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

    fn terms(&self) -> Vec<Term> {
        Vec::from_iter(self.tunnel_name().and_then(tunnel::service_of).map(Term::has_tunnel))
    }
}

impl Indexed for Service {
    fn parent_name(&self) -> &str {
        ""
    }
}

impl Indexed for HostgateMachine {
    fn parent_name(&self) -> &str {
        self.cluster_name().unwrap_or_default()
    }

    fn terms(&self) -> Vec<Term> {
        let namespace = self.metadata.namespace.as_deref().unwrap_or_default();
        let address = self.address().map(|address| Term::has_address(namespace, address.addr()));
        self.host_key().iter().map(Term::names_host).chain(address).collect()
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

impl Lenient<Host> {
    /// What can be read of it, and at least its name.
    pub fn salvaged(self) -> Host {
        match self {
            Self::Read(host) => host,
            Self::Unreadable { metadata, json, .. } => {
                let mut host = Host::salvaged(serde_json::from_str(json.get()).unwrap_or_default());
                if host.metadata.name.is_none() {
                    host.metadata = *metadata;
                }
                host
            }
        }
    }
}
