//! All that a decision on a HostgateMachine may look at.

use std::{collections::BTreeMap, sync::Arc};

use ipnet::Ipv4Net;
use kube::{ResourceExt, core::Selector};

use super::step::{MachineStep, rest};
use crate::{
    api::{
        Cluster,
        host::Host,
        infrastructure::{
            ClaimRecord, DEFAULT_PORT, HostgateCluster, HostgateMachine, MachineReason as Reason,
        },
        machine::{BootstrapData, ClusterNetwork},
        owner_machine::{self, Machine},
        sealed::Sealed,
        site::{Site, Tunnel},
    },
    server::pool::{
        claims::candidates::Demand,
        life::{self, Transition},
        state::ReadyRule,
    },
    server::provider::site::addresses,
};

pub struct Facts {
    pub machine: Arc<HostgateMachine>,
    /// Cluster API's Machine.
    pub owner: Option<Arc<Machine>>,
    pub cluster: Option<Arc<Cluster>>,
    pub infrastructure_cluster: Option<Arc<HostgateCluster>>,
    /// The Cluster's other HostgateMachines.
    pub siblings: Vec<Arc<HostgateMachine>>,
    /// Of the Hosts below, the names of those that other Machines have claimed, and of those Machines.
    pub claimed_by_others: BTreeMap<String, String>,
    /// The names of the Hosts that hostgate may not write, and why.
    pub refused: BTreeMap<String, String>,
    /// The Host that the spec names.
    pub host: Option<Arc<Host>>,
    /// The Cluster's Hosts, and the unbound ones that are candidates.
    pub nearby: Vec<Arc<Host>>,
    /// The Hosts of its namespace that run a Machine which they have no record of.
    pub strays: Vec<Arc<Host>>,
    pub rule: ReadyRule,
}

impl Facts {
    /// The name of the bootstrap Secret, or what comes before that.
    pub fn data_secret(&self) -> Result<String, MachineStep> {
        let waiting = |message: &str| rest(Reason::WaitingForCluster, message);
        let owner = self.owner.as_ref().ok_or_else(|| waiting("no Machine owns it"))?;
        let cluster = self.cluster.as_ref().ok_or_else(|| waiting("its Cluster does not exist"))?;
        if cluster.is_deleting() || owner.metadata.deletion_timestamp.is_some() {
            return Err(waiting("its Machine or Cluster is being deleted"));
        }
        // The HostgateCluster says which Host is kept for the control plane.
        let has_endpoint = self.infrastructure_cluster.as_ref().is_some_and(|own| {
            if own.has_a_tunnel() {
                own.tunnel_name().is_some()
            } else {
                own.endpoint_address().is_some() || own.has_a_hosted_control_plane()
            }
        });
        let lacks_endpoint = cluster.infrastructure_kind() == Some("HostgateCluster") && !has_endpoint;
        if !cluster.is_infrastructure_provisioned || lacks_endpoint {
            return Err(waiting("the Cluster's infrastructure is not provisioned yet"));
        }
        let name = owner.spec.bootstrap.data_secret_name.clone().filter(|name| !name.is_empty());
        name.ok_or_else(|| {
            rest(Reason::WaitingForBootstrapData, "the bootstrap provider has not written it yet")
        })
    }

    pub fn bootstrap_data(&self, sealed: Sealed) -> BootstrapData {
        let network = self.cluster.as_ref().map(|cluster| ClusterNetwork {
            endpoint_host: cluster.endpoint.as_ref().and_then(|endpoint| endpoint.host()).map(Into::into),
            cidrs: [&cluster.pod_cidrs[..], &cluster.service_cidrs].concat(),
        });
        let kubernetes_version = self.owner.as_ref().and_then(|owner| owner.spec.version.clone());
        BootstrapData { sealed, kubernetes_version, network: network.unwrap_or_default(), site: self.site() }
    }

    fn site(&self) -> Option<Site> {
        let name = self.infrastructure_cluster.as_ref().and_then(|own| own.tunnel_name());
        let tunnel = name.map(|name| Tunnel {
            name: name.into(),
            api_server_port: self.cluster.as_ref().and_then(|it| it.api_server_port).unwrap_or(DEFAULT_PORT),
            is_control_plane: self.owner.as_deref().is_some_and(owner_machine::is_control_plane),
        });
        Some(Site { tunnel, address: self.machine.address() }).filter(|site| *site != Site::default())
    }

    /// `nodeCIDR`, or what is wrong with it.
    pub fn node_range(&self) -> Option<Result<Ipv4Net, String>> {
        Some(addresses::range(self.infrastructure_cluster.as_ref()?.node_cidr()?, self.cluster.as_ref()?))
    }

    pub fn demand(&self) -> Result<Demand<'_>, MachineStep> {
        let machine = &self.machine;
        let selector = machine.spec.host_selector.clone().map(Selector::try_from).transpose();
        let unclaimed =
            self.siblings.iter().filter(|other| other.spec.claim.is_none() && !other.is_deleting());
        Ok(Demand {
            machine: machine.metadata.name.as_deref().unwrap_or_default(),
            cluster: machine.cluster_name().unwrap_or_default(),
            selector: selector
                .map_err(|fault| rest(Reason::WaitingForHost, format!("spec.hostSelector: {fault}")))?,
            host_name: machine.host_name(),
            is_control_plane: self.owner.as_deref().is_some_and(owner_machine::is_control_plane),
            endpoint_host: self.infrastructure_cluster.as_ref().and_then(|own| own.endpoint_host_name()),
            has_a_tunnel: self.infrastructure_cluster.as_ref().is_some_and(|own| own.has_a_tunnel()),
            has_a_lasting_address: self.node_range().is_some(),
            waiting: 1 + unclaimed.clone().count(),
            named_by_others: unclaimed.filter_map(|other| other.host_name()).collect(),
            claimed_by_others: &self.claimed_by_others,
            refused: &self.refused,
        })
    }

    /// Whether the Host's record agrees with the Machine's.
    pub fn is_held(&self, host: &Host, claim: &ClaimRecord) -> bool {
        host.spec
            .machine
            .as_ref()
            .is_some_and(|record| record.id == claim.id && record.name == self.machine.name_any())
    }

    /// The Host with the whole record of this claim, if it lacks that and may have it.
    ///
    /// A Host loses its record when it is deleted and joins again, or is restored from an older backup.
    pub fn with_record(&self, host: &Host, claim: &ClaimRecord) -> Option<Host> {
        let (record, cluster) = (host.spec.machine.as_ref(), self.machine.cluster_name()?);
        let is_due = if self.is_held(host, claim) {
            record.is_some_and(|record| record.disk.is_none())
        } else {
            let is_free = record.is_none() && host.spec.cleanup.is_none() && !self.machine.is_provisioned();
            let is_ours = host.run().map_or(is_free, |run| run.id == claim.id);
            // A copy of this HostgateMachine has the same id, and the two must not take turns.
            let is_copy = record.is_some_and(|record| record.id == claim.id);
            is_ours && !is_copy && is_on_its_disk(host, claim) && host.spec.plan.is_none()
        };
        let machine = &self.machine.name_any();
        let transition = match host.cluster_name() {
            // The CRD lets the binding go only with the old record, so this takes two writes.
            Some(bound) if bound != cluster => Transition::Forget,
            _ => Transition::Claim { cluster, machine, id: &claim.id, disk: &claim.disk },
        };
        is_due.then(|| life::apply(host, transition).ok())?
    }
}

pub fn is_on_its_disk(host: &Host, claim: &ClaimRecord) -> bool {
    host.agent().is_some_and(|agent| agent.disk.as_ref() == Some(&claim.disk))
}

/// Whether the agent has named a disk, and it is not the claim's.
pub fn is_on_another_disk(host: &Host, claim: &ClaimRecord) -> bool {
    host.agent().is_some_and(|agent| agent.disk.is_some()) && !is_on_its_disk(host, claim)
}
