//! What could make a MachineHealthCheck replace a Machine.

use std::time::Duration;

use jiff::Timestamp;

use crate::api::{
    condition::Condition,
    host::READY,
    infrastructure::{HOST_REPORTING, HostgateMachine, MachineReason},
    names::annotation::REMEDIATE,
    owner_machine::{self, Machine, NODE_READY, Node},
};

const TIME_TO_BEGIN: Duration = Duration::from_mins(5);
/// Each Node is missing, and then not ready, for a moment after its bootstrap.
const TIME_TO_REGISTER: Duration = Duration::from_mins(5);
const TIME_TO_GET_READY: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ailment {
    /// A person has asked for its replacement.
    Requested,
    BootstrapFailed,
    /// Nothing is heard of its Node or, before it has one, of its Host or its bootstrap.
    Silent,
    /// Its Node is there, and reports a fault.
    Degraded,
}

impl Ailment {
    /// With how long it must yet last to count. To wait for a Host is none.
    pub fn of(machine: &HostgateMachine, owner: &Machine, now: Timestamp) -> Option<(Self, Duration)> {
        if machine.is_deleting() || owner.metadata.deletion_timestamp.is_some() {
            return None;
        }
        if owner_machine::is_annotated_by_hand(owner, REMEDIATE) {
            return Some((Self::Requested, Duration::ZERO));
        }
        let left =
            |limit: Duration, condition: &Condition| time_left(limit, condition.last_transition_time, now);
        let claim = machine.spec.claim.as_ref()?;
        if !claim.provisioned {
            if machine.condition(READY)?.reason.parse() == Ok(MachineReason::BootstrapFailed) {
                return Some((Self::BootstrapFailed, Duration::ZERO));
            }
            let reporting = machine.condition(HOST_REPORTING)?;
            if !reporting.is_true() {
                return Some((Self::Silent, Duration::ZERO));
            }
            // The agent itself ends a run that takes too long.
            return (!claim.begun).then(|| (Self::Silent, left(TIME_TO_BEGIN, reporting)));
        }
        match owner_machine::node(owner) {
            Node::Silent => Some((Self::Silent, Duration::ZERO)),
            Node::Unmatched => Some((
                Self::Silent,
                left(TIME_TO_REGISTER, machine.condition(READY).filter(|it| it.is_true())?),
            )),
            Node::NotReady => {
                Some((Self::Degraded, left(TIME_TO_GET_READY, owner_machine::condition(owner, NODE_READY)?)))
            }
            Node::Ready => {
                let pressure =
                    owner_machine::condition(owner, "NodeHealthy").filter(|it| it.status == "False")?;
                Some((Self::Degraded, left(TIME_TO_GET_READY, pressure)))
            }
            Node::AwaitsNetworkPlugin => None,
        }
    }
}

/// All of it, if it has not begun.
pub fn time_left(limit: Duration, since: Option<Timestamp>, now: Timestamp) -> Duration {
    limit
        .saturating_sub(since.and_then(|since| now.duration_since(since).try_into().ok()).unwrap_or_default())
}
