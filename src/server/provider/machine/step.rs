//! What can be done next for a HostgateMachine.

use std::sync::Arc;

use ipnet::Ipv4Net;

use crate::api::{
    host::Host,
    infrastructure::{ClaimRecord, MachineReason as Reason},
};

#[derive(Debug, PartialEq)]
pub enum MachineStep {
    /// Nothing to do but to say so.
    Rest(Reason, String),
    /// The same, while the data is on its way. That is mostly over before it is worth saying.
    AwaitFetch(String),
    /// Add the finalizer, and an origin if it has no claim.
    TakeOver,
    /// A person has ruled out that a box ran it.
    ForgetRestore,
    /// Take up again a claim that a restore has lost.
    Reclaim(Arc<Host>, ClaimRecord),
    /// Take the data in this Secret one stage further towards this Host.
    Deliver {
        stage: Stage,
        host: Arc<Host>,
        secret: String,
    },
    SaveHost(Arc<Host>, Box<Host>),
    /// Give a claim that a restore has lost the address that its box has, or else a new one.
    RecordAddress(Option<Ipv4Net>),
    MarkBegun,
    MarkProvisioned,
    RemoveFinalizer,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Reserve,
    Record,
    Seal,
}

pub fn rest(reason: Reason, message: impl Into<String>) -> MachineStep {
    MachineStep::Rest(reason, message.into())
}

impl MachineStep {
    pub fn seeks_a_host(&self) -> bool {
        matches!(
            self,
            Self::Deliver { stage: Stage::Reserve | Stage::Record, .. }
                | Self::Rest(Reason::WaitingForHost, _)
        )
    }
}
