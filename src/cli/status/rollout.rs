//! Whether a Cluster's control plane and MachineDeployments want something that their Machines lack.
//!
//! Right after a change of their version, every Machine is still healthy on the old one.

use anyhow::{Context, Result};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};

use crate::{
    api::{
        Cluster,
        cluster::{GROUP, NAME_LABEL},
        owner_machine::{self, Machine},
        syntax,
        text::printable,
    },
    k8s::watch,
    store::{control_planes, machines},
};

const DEPLOYMENT_LABEL: &str = "cluster.x-k8s.io/deployment-name";

/// What is yet to be rolled out, if anything.
pub async fn pending(client: &Client, cluster: &Cluster) -> Result<Option<String>> {
    let params = ListParams::default().labels(&format!("{NAME_LABEL}={}", cluster.name()));
    let machines = machines::list_owners(client, Some(cluster.namespace()), params).await?;
    if let Some(control_plane) =
        control_planes::of(client, cluster).await?.filter(control_planes::has_machines)
    {
        let own = Vec::from_iter(machines.iter().filter(|machine| owner_machine::is_control_plane(machine)));
        if let Some(lack) = lack(&control_plane, "/spec/version", &own) {
            return Ok(Some(lack));
        }
    }
    Ok(deployments(client, cluster).await?.iter().find_map(|deployment| {
        let is_own =
            |machine: &&Machine| machine.labels().get(DEPLOYMENT_LABEL) == deployment.metadata.name.as_ref();
        lack(deployment, "/spec/template/spec/version", &Vec::from_iter(machines.iter().filter(is_own)))
    }))
}

/// A new one has no label with the Cluster's name yet.
async fn deployments(client: &Client, cluster: &Cluster) -> Result<Vec<DynamicObject>> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1beta2", "MachineDeployment"));
    if !watch::is_served(client, &resource).await? {
        return Ok(Vec::new());
    }
    let api: Api<DynamicObject> = Api::namespaced_with(client.clone(), cluster.namespace(), &resource);
    let mut all = api.list(&ListParams::default()).await.context("cannot list MachineDeployments")?.items;
    all.retain(|deployment| deployment.data["spec"]["clusterName"] == cluster.name());
    Ok(all)
}

fn lack(group: &DynamicObject, version_path: &str, machines: &[&Machine]) -> Option<String> {
    let has = |machine: &&Machine, wanted| {
        machine.spec.version.as_ref().is_none_or(|it| syntax::is_same_release(it, wanted))
    };
    let what = match (group.data["spec"]["replicas"].as_u64(), group.data.pointer(version_path)) {
        (Some(wanted), _) if wanted != machines.len() as u64 => {
            format!("{wanted} Machines, and has {}", machines.len())
        }
        (_, version) => {
            let wanted =
                version?.as_str().filter(|wanted| !machines.iter().all(|machine| has(machine, wanted)))?;
            format!("{}, which not all of its Machines have", printable(&syntax::with_v(wanted), 100))
        }
    };
    Some(format!("{} wants {what}", group.name_any()))
}
