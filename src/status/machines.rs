//! A Cluster's Machines as `status` shows them.

use anyhow::Result;
use kube::{Client, ResourceExt, api::ListParams};
use serde::Serialize;

use crate::{
    api::{
        Cluster, cluster,
        host::READY,
        infrastructure::{self, HOST_REPORTING, HostgateMachine},
    },
    k8s::machines,
};

#[derive(Serialize)]
pub struct MachineView {
    /// Of Cluster API's Machine.
    pub name: String,
    pub host: Option<String>,
    /// The reason of the HostgateMachine's `Ready`.
    pub state: Option<String>,
    /// What it waits for, or what is wrong.
    pub message: Option<String>,
}

fn view(machine: &HostgateMachine) -> MachineView {
    let condition = |kind| machine.status.as_ref()?.condition(kind);
    let silence = condition(HOST_REPORTING).filter(|reporting| !reporting.is_true());
    let messages = [condition(READY), silence, condition("Paused")]
        .into_iter()
        .flatten()
        .map(|condition| &condition.message);
    MachineView {
        name: infrastructure::owner(machine, "Machine")
            .map_or_else(|| machine.name_any(), |owner| owner.name.clone()),
        host: machine.host_name().map(Into::into),
        state: condition(READY).map(|ready| ready.reason.clone()),
        message: messages.filter(|message| !message.is_empty()).cloned().reduce(|a, b| format!("{a}; {b}")),
    }
}

pub async fn of(client: &Client, cluster: &Cluster) -> Result<Vec<MachineView>> {
    let params = ListParams::default().labels(&format!("{}={}", cluster::NAME_LABEL, cluster.name()));
    Ok(machines::list(client, cluster.namespace(), params).await?.iter().map(view).collect())
}
