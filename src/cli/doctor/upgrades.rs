//! Whether the Clusters that ask for upgrades in place would get them.

use anyhow::Result;
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};
use serde_json::Value;

use super::{
    findings::{Finding, Findings},
    gates::Gates,
};
use crate::{
    api::{cluster::NAME_LABEL, infrastructure::HostgateCluster, subject::ObjectKey},
    k8s::{indexed::Indexed, watch::is_served},
    store::{
        extension::{self, Lack},
        machines,
    },
};

/// A group and a kind, the field of its rollout that must not be 0, and what happens if it is.
const ROLLOUTS: [(&str, &str, &str, &str); 2] = [
    (
        "cluster.x-k8s.io",
        "MachineDeployment",
        "maxUnavailable",
        "an upgrade takes a spare, and wipes a worker",
    ),
    (
        "controlplane.cluster.x-k8s.io",
        "KubeadmControlPlane",
        "maxSurge",
        "an upgrade wipes a box that is unhealthy",
    ),
];

/// Only if the gate is on, or a Cluster asks for them.
pub async fn check(client: &Client, gates: &Gates, findings: &mut Findings<'_>) -> Result<()> {
    let role = Api::<ClusterRole>::all(client.clone()).get_opt("hostgate-in-place-upgrades").await?;
    let all: Vec<HostgateCluster> = machines::list(client, None, ListParams::default()).await?;
    let clusters = Vec::from_iter(all.iter().filter(|own| own.upgrades_in_place()).map(Indexed::parent));
    if role.is_none() && clusters.is_empty() {
        return Ok(());
    }
    let is_on = role.is_some() && gates.deployments.iter().all(|(_, features)| features.in_place_upgrades());
    match if is_on { extension::lack(client).await? } else { Some(Lack::of_the_gate()) } {
        Some(Lack { problem, fix, .. }) => findings.0(Finding::Failure { problem: &problem, fix: &fix })?,
        None => findings.0(Finding::Passed("Cluster API calls hostgate for upgrades in place"))?,
    }
    for (group, kind, field, harm) in ROLLOUTS {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1beta2", kind));
        if !is_served(client, &resource).await? {
            continue;
        }
        let api = Api::<DynamicObject>::all_with(client.clone(), &resource);
        for object in api.list(&ListParams::default()).await? {
            let (key, limit) =
                (ObjectKey::of(&object), &object.data["spec"]["rollout"]["strategy"]["rollingUpdate"][field]);
            let cluster = object.labels().get(NAME_LABEL).map(|name| ObjectKey::new(&key.namespace, name));
            if [Value::from(0), Value::from("0%")].contains(limit)
                && cluster.is_some_and(|it| clusters.contains(&it))
            {
                findings.warn(
                    &format!("the {kind} {key} has {field}: 0, so {harm}"),
                    &format!("set {field} to 1"),
                )?;
            }
        }
    }
    Ok(())
}
