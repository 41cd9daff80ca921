//! What a HostgateMachine and its Machine say of one Node.

use kube::ResourceExt;

use crate::{
    api::{
        condition::Condition,
        host::READY,
        infrastructure::{
            self, CERTIFICATES_ENDING, HOST_REPORTING, HostgateMachine, MachineReason, REPLACEABLE, UPGRADING,
        },
        owner_machine::{self, Machine, NODE_READY, Node},
        subject::ObjectKey,
        syntax,
    },
    k8s::index::Index,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MachineState {
    /// Of Cluster API's Machine.
    pub name: String,
    pub host: Option<String>,
    /// Of the HostgateMachine's `Ready`.
    pub reason: Option<MachineReason>,
    pub message: String,
    pub is_provisioned: bool,
    pub is_deleting: bool,
    /// Why its Host does not report, if it does not.
    pub silence: Option<String>,
    /// Whether it is replaced, and why, if something is wrong with it.
    pub outlook: Option<String>,
    /// What its `Paused` condition says.
    pub pause: Option<String>,
    /// The one that the Machine should have.
    pub version: Option<String>,
    pub node: Node,
    /// What is amiss with the Node of a provisioned Machine.
    pub node_message: Option<String>,
    pub node_version: Option<String>,
    pub upgrade: Option<Condition>,
    /// Why its certificates need a person.
    pub certificate_warning: Option<String>,
}

impl MachineState {
    pub fn of(machine: &HostgateMachine, owners: &Index<Machine>) -> Self {
        let condition = |kind| machine.condition(kind);
        let owner = owners.children_of(&ObjectKey::of(machine)).pop();
        let owner = owner.as_deref();
        Self {
            name: infrastructure::owner(machine, "Machine")
                .map_or_else(|| machine.name_any(), |owner| owner.name.clone()),
            host: machine.host_name().map(Into::into),
            reason: condition(READY).and_then(|ready| ready.reason.parse().ok()),
            message: condition(READY).map(|ready| ready.message.clone()).unwrap_or_default(),
            is_provisioned: machine.is_provisioned(),
            is_deleting: owner.is_some_and(|owner| owner.metadata.deletion_timestamp.is_some()),
            silence: condition(HOST_REPORTING).filter(|it| !it.is_true()).map(|it| it.message.clone()),
            outlook: condition(REPLACEABLE).map(|it| it.message.clone()),
            pause: condition("Paused").map(|it| it.message.clone()),
            version: owner.and_then(|owner| syntax::version(owner.spec.version.as_ref()?).ok()),
            upgrade: condition(UPGRADING).cloned(),
            certificate_warning: condition(CERTIFICATES_ENDING).map(|it| it.message.clone()),
            node: owner.map(owner_machine::node).unwrap_or_default(),
            node_message: machine.is_provisioned().then(|| describe_node(machine, owner)).flatten(),
            node_version: owner
                .and_then(|owner| syntax::version(owner_machine::kubelet_version(owner)?).ok()),
        }
    }

    pub fn running_version(&self) -> Option<&str> {
        self.node_version.as_deref().filter(|_| self.is_provisioned)
    }
}

fn describe_node(machine: &HostgateMachine, owner: Option<&Machine>) -> Option<String> {
    let Some(owner) = owner else { return Some("its Machine is gone".into()) };
    let ready = owner_machine::condition(owner, NODE_READY);
    let said = ready.map_or("", |ready| ready.message.trim_start_matches("* Node.Ready: "));
    // Until then, Cluster API has not looked for the Node.
    let is_out_of_reach =
        ready.is_some_and(|it| it.reason == "ConnectionDown" || said.contains("control plane"));
    Some(match owner_machine::node(owner) {
        Node::Ready => return None,
        Node::AwaitsNetworkPlugin => "its Node waits for a network plugin".into(),
        Node::NotReady | Node::Silent => format!("its Node is not ready: {said}"),
        Node::Unmatched if is_out_of_reach => {
            format!("Cluster API has not reached the cluster's endpoint, and so knows of no Node: {said}")
        }
        Node::Unmatched => format!(
            "no Node has the provider id {}; if that lasts, have the bootstrap data give the kubelet the flag \
             provider-id: {{{{ ds.meta_data.provider_id }}}}",
            machine.spec.provider_id.as_deref().unwrap_or_default()
        ),
    })
}
