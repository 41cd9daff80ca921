//! What a HostgateMachine and its Machine say of one Node.

use kube::ResourceExt;

use crate::{
    api::{
        host::READY,
        infrastructure::{self, HOST_REPORTING, HostgateMachine, MachineReason},
        owner_machine::Machine,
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
    /// Why its Host does not report, if it does not.
    pub silence: Option<String>,
    /// What its `Paused` condition says.
    pub pause: Option<String>,
    pub version: Option<String>,
}

impl MachineState {
    pub fn of(machine: &HostgateMachine, owners: &Index<Machine>) -> Self {
        let condition = |kind| machine.status.as_ref()?.condition(kind);
        let owner = owners.children_of(&ObjectKey::of(machine)).pop();
        Self {
            name: infrastructure::owner(machine, "Machine")
                .map_or_else(|| machine.name_any(), |owner| owner.name.clone()),
            host: machine.host_name().map(Into::into),
            reason: condition(READY).and_then(|ready| ready.reason.parse().ok()),
            message: condition(READY).map(|ready| ready.message.clone()).unwrap_or_default(),
            is_provisioned: machine.is_provisioned(),
            silence: condition(HOST_REPORTING).filter(|it| !it.is_true()).map(|it| it.message.clone()),
            pause: condition("Paused").map(|it| it.message.clone()),
            version: owner.and_then(|owner| syntax::version(owner.spec.version.as_ref()?).ok()),
        }
    }

    pub fn running_version(&self) -> Option<&str> {
        self.version.as_deref().filter(|_| self.is_provisioned)
    }
}
