//! Keeps a kubeadm Node alive after its bootstrap: upgrades in place, and certificates.
//!
//! It works from the journal and the site's own API. The management cluster only starts an upgrade.

mod context;
mod drain;
mod etcd;
mod keeper;
mod old_server;
mod preparation;
mod programs;
mod rejoin;
mod renewal;
mod round;
mod turn;
mod upgrade;

pub use self::{
    context::{Context, Settings},
    keeper::Keeper,
};
use crate::{
    agent::{
        job::journal::Journal,
        node::{kubeadm::KUBELET_KUBECONFIG, system::System},
    },
    api::{host::Host, machine::RunPhase},
};

/// Whether kubeadm has made this box a Node.
pub fn is_a_node(journal: &Journal, system: &System) -> bool {
    journal.run.as_ref().is_some_and(|run| run.phase == RunPhase::Succeeded) && system.has(KUBELET_KUBECONFIG)
}

/// Returns whether there is news for the next round.
pub fn take_order(context: &Context<'_>, host: &Host) -> bool {
    let Some(run) = context.folder.journal().run else { return false };
    let order = host.status.upgrade.as_ref().filter(|order| order.machine == run.id && !host.is_cloned());
    context.note(|upkeep| upkeep.take_order(order));
    context.upkeep().upgrade != run.upkeep.upgrade
}
