//! Which boxes a Cluster's tunnel may lead to. Nothing that a host says of itself can add one.

use std::{net::IpAddr, sync::Arc};

use kube::ResourceExt;

use crate::{
    api::{
        host::Host,
        infrastructure::{HostgateCluster, HostgateMachine},
        owner_machine::{self, Machine},
        subject::ObjectKey,
        tunnel,
    },
    k8s::{cache::Cache, terms::Term},
    store::caches::MachineCaches,
};

/// A control-plane Machine, on the Host that holds its claim.
pub struct ControlPlane {
    pub machine: Arc<HostgateMachine>,
    pub host: Arc<Host>,
    /// The id of the claim.
    pub id: String,
    pub is_leaving: bool,
}

impl ControlPlane {
    pub fn of(machine: Arc<HostgateMachine>, owner: &Machine, host: Arc<Host>) -> Option<Self> {
        let (claim, cluster) = (machine.spec.claim.as_ref()?, machine.cluster_name()?);
        let is_held = host.spec.machine.as_ref().is_some_and(|record| record.id == claim.id)
            && host.cluster_name() == Some(cluster)
            && host.spec.cleanup.is_none();
        let is_control_plane = owner_machine::is_control_plane(owner) && owner.spec.cluster_name == cluster;
        let (id, is_leaving) = (claim.id.clone(), owner.metadata.deletion_timestamp.is_some());
        (is_held && is_control_plane).then_some(Self { machine, host, id, is_leaving })
    }

    /// Whether the box that reports is the one that has run the Machine, and the only one.
    pub fn may_take_streams(&self) -> bool {
        let disk = self.machine.spec.claim.as_ref().map(|claim| &claim.disk);
        self.host.run().is_some_and(|run| run.id == self.id)
            && self.host.agent().and_then(|agent| agent.disk.as_ref()) == disk
            && !self.host.is_revoked()
            && !self.host.is_cloned()
    }

    pub fn api_server_error(&self) -> Option<&str> {
        self.host.agent()?.api_server_error.as_deref()
    }

    /// Where the other boxes of the site reach it.
    pub fn address(&self) -> Option<IpAddr> {
        self.machine.address().map(|lasting| lasting.addr().into()).or_else(|| self.host.main_address())
    }
}

pub fn by_name(caches: &MachineCaches, name: &str) -> Option<Arc<HostgateCluster>> {
    caches.clusters.under(&Term::has_tunnel(tunnel::service_of(name)?)).into_iter().next()
}

/// The best first.
pub fn control_planes(
    cluster: &ObjectKey,
    machines: &Cache<HostgateMachine>,
    owners: &Cache<Machine>,
    hosts: &Cache<Host>,
) -> Vec<ControlPlane> {
    let mut found = Vec::from_iter(machines.children_of(cluster).into_iter().filter_map(|machine| {
        let owner = owners.children_of(&ObjectKey::of(&*machine)).into_iter().next()?;
        let host = hosts.get(&machine.host_key().filter(|_| owner_machine::is_control_plane(&owner))?)?;
        ControlPlane::of(machine, &owner, host)
    }));
    found.sort_by_cached_key(|it| {
        (!it.host.is_marked_ready(), it.api_server_error().is_some(), it.is_leaving, it.machine.name_any())
    });
    found
}

#[cfg(test)]
pub mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::fixtures::{consenting, merged};

    pub fn control_plane(owner: Value, host: Value) -> Option<ControlPlane> {
        let machine = json!({
            "metadata": {"name": "m", "labels": {"cluster.x-k8s.io/cluster-name": "edge"}},
            "spec": {"hostName": "a", "claim": {"id": "1", "disk": "disk-1", "provisioned": true}},
        });
        let valid_owner = json!({"metadata": {"labels": {"cluster.x-k8s.io/control-plane": ""}}, "spec": {"clusterName": "edge"}});
        let valid_host = json!({
            "spec": {"machine": {"name": "m", "id": "1", "disk": "disk-1"}},
            "status": {"report": {"agent": {"isLinked": true, "run": {"id": "1", "phase": "Succeeded"}}}},
        });
        ControlPlane::of(
            Arc::new(serde_json::from_value(machine).unwrap()),
            &serde_json::from_value(merged(valid_owner, owner)).unwrap(),
            consenting("a", merged(valid_host, host)),
        )
    }

    #[test]
    fn only_the_one_box_that_runs_a_control_plane_machine_of_the_cluster_takes_streams() {
        let takes = |owner, host| control_plane(owner, host).is_some_and(|it| it.may_take_streams());
        assert!(takes(json!({}), json!({})));
        assert!(!takes(json!({"metadata": {"labels": null}}), json!({})));
        assert!(!takes(json!({"spec": {"clusterName": "other"}}), json!({})));
        for host in [
            json!({"spec": {"clusterName": "other"}}),
            json!({"spec": {"machine": {"id": "2"}}}),
            json!({"spec": {"machine": null}}),
            json!({"spec": {"cleanup": {"id": "1"}}}),
            json!({"spec": {"revoked": true}}),
            json!({"status": {"clonedAt": "2030-01-01T00:00:00Z"}}),
            json!({"status": {"report": {"agent": {"run": null}}}}),
            json!({"status": {"report": {"agent": {"disk": "disk-2"}}}}),
        ] {
            assert!(!takes(json!({}), host.clone()), "{host}");
        }
    }
}
