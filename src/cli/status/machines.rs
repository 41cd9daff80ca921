//! Machines as `status` shows them.

use std::collections::BTreeMap;

use anyhow::Result;
use kube::{Client, api::ListParams};
use serde::Serialize;

use crate::{
    api::{
        cluster::NAME_LABEL,
        infrastructure::{HostgateCluster, HostgateMachine},
        subject::ObjectKey,
    },
    k8s::indexed::Indexed,
    server::observe::health::{Infrastructure, MachineState},
    store::machines,
};

#[derive(Serialize)]
pub struct MachineView {
    /// Of Cluster API's Machine.
    pub name: String,
    pub host: Option<String>,
    /// The reason of the HostgateMachine's `Ready`.
    pub state: Option<String>,
    /// The one that it should run.
    pub version: Option<String>,
    /// That of its Node.
    #[serde(rename = "runningVersion")]
    pub running_version: Option<String>,
    /// The step of its upgrade in place, or why that has stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<String>,
    /// What it waits for, or what is wrong.
    pub message: Option<String>,
}

impl MachineView {
    pub fn of(machine: &MachineState) -> Self {
        let messages = [&machine.message]
            .into_iter()
            .chain(machine.upgrade.iter().map(|upgrade| &upgrade.message))
            .chain(&machine.certificate_warning)
            .chain(&machine.silence)
            .chain(&machine.node_message)
            .chain(&machine.outlook)
            .chain(&machine.pause)
            .filter(|text| !text.is_empty());
        Self {
            name: machine.name.clone(),
            host: machine.host.clone(),
            state: machine.reason.map(|reason| <&str>::from(reason).into()),
            version: machine.version.clone(),
            running_version: machine.running_version().map(Into::into),
            upgrade: machine.upgrade.as_ref().map(|upgrade| upgrade.reason.clone()),
            message: messages.cloned().reduce(|a, b| format!("{a}; {b}")),
        }
    }
}

pub type ByCluster = BTreeMap<ObjectKey, Infrastructure>;

/// Those of one namespace or of all, and of one Cluster if it is named.
pub async fn read(client: &Client, namespace: Option<&str>, cluster: Option<&str>) -> Result<ByCluster> {
    let params = ListParams {
        label_selector: cluster.map(|name| format!("{NAME_LABEL}={name}")),
        ..ListParams::default()
    };
    let mut by_cluster = ByCluster::new();
    let machines: Vec<HostgateMachine> = machines::list(client, namespace, params.clone()).await?;
    if !machines.is_empty() {
        let owners = machines::list_owners(client, namespace, params).await?.into_iter().collect();
        for machine in &machines {
            by_cluster.entry(machine.parent()).or_default().machines.push(MachineState::of(machine, &owners));
        }
    }
    for own in machines::list::<HostgateCluster>(client, namespace, ListParams::default()).await? {
        let infrastructure = by_cluster.entry(own.parent()).or_default();
        infrastructure.endpoint_obstacle = own.endpoint_obstacle();
        infrastructure.site_obstacle = own.site_obstacle();
        infrastructure.upgrade_obstacle = own.upgrade_obstacle();
    }
    Ok(by_cluster)
}
