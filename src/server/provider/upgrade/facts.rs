//! All that a decision on a Cluster's upgrade may look at.

use std::sync::Arc;

use crate::api::{
    host::Host,
    infrastructure::HostgateMachine,
    owner_machine::{self, Drift, Machine},
    syntax,
    upkeep::{UpgradeOrder, UpgradeProgress},
};

pub struct Facts {
    /// By name.
    pub members: Vec<Member>,
    pub is_in_place: bool,
    /// What is missing from the installation.
    pub obstacle: Option<String>,
    /// What the KubeadmControlPlane wants. It is read only while a control-plane Machine lacks a Host.
    pub replicas: Option<usize>,
}

pub struct Member {
    pub machine: Arc<HostgateMachine>,
    pub owner: Arc<Machine>,
    /// Only while it holds the Machine's claim.
    pub host: Option<Arc<Host>>,
}

impl Facts {
    fn control_planes(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|it| it.is_control_plane() && it.has_a_claim() && !it.is_leaving())
    }

    /// Whether a control-plane Machine without a Host was only made to replace one that can be upgraded instead.
    pub fn holds_the_surge(&self) -> bool {
        self.is_in_place
            && self.replicas.is_some_and(|replicas| self.control_planes().count() >= replicas)
            && self.control_planes().all(|it| owner_machine::drift(&it.owner) != Some(Drift::More))
    }

    /// A member that joins etcd while a box restarts its own would cost the quorum.
    pub fn holds_newcomers(&self) -> bool {
        let is_at_work =
            |it: &Member| it.order().is_some() && it.progress().is_none_or(|it| !it.step.is_final());
        self.holds_the_surge() || self.control_planes().any(is_at_work)
    }

    pub fn is_control_plane_up_to_date(&self) -> bool {
        self.control_planes().all(|it| owner_machine::drift(&it.owner) == Some(Drift::None))
    }

    /// Whether no API server is of an older minor release.
    pub fn control_plane_has(&self, version: &str) -> bool {
        self.control_planes()
            .all(|it| it.running().and_then(syntax::minor_release) >= syntax::minor_release(version))
    }
}

impl Member {
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.machine, &other.machine)
    }

    pub fn is_control_plane(&self) -> bool {
        owner_machine::is_control_plane(&self.owner)
    }

    pub fn has_a_claim(&self) -> bool {
        self.machine.spec.claim.is_some()
    }

    pub fn is_leaving(&self) -> bool {
        self.machine.is_deleting() || self.owner.metadata.deletion_timestamp.is_some()
    }

    pub fn has_a_sound_node(&self) -> bool {
        owner_machine::node(&self.owner).is_sound()
    }

    pub fn running(&self) -> Option<&str> {
        owner_machine::kubelet_version(&self.owner)
    }

    pub fn runs(&self, version: &str) -> bool {
        self.running().is_some_and(|running| syntax::is_same_release(running, version))
    }

    pub fn is_specified_as(&self, version: &str) -> bool {
        self.owner.spec.version.as_ref().is_some_and(|own| syntax::is_same_release(own, version))
    }

    /// The version that its control plane wants, if that has only made a Machine to replace it with.
    pub fn version_by_surge(&self) -> Option<&str> {
        match owner_machine::drift(&self.owner)? {
            Drift::Version(wanted) if self.is_control_plane() => Some(wanted),
            _ => None,
        }
    }

    pub fn order(&self) -> Option<&UpgradeOrder> {
        self.host.as_ref()?.status.upgrade.as_ref()
    }

    /// Whichever order it is about.
    pub fn last_progress(&self) -> Option<&UpgradeProgress> {
        self.host.as_ref()?.node()?.upgrade.as_ref()
    }

    /// The box's answer to the order that stands.
    pub fn progress(&self) -> Option<&UpgradeProgress> {
        self.last_progress().filter(|progress| self.order().is_some_and(|order| order.id == progress.id))
    }
}
