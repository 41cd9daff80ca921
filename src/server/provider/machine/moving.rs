//! Holds `clusterctl move` while it would take a Machine away from its Host.

use kube::ResourceExt;

use super::facts::Facts;
use crate::api::{host::Host, names::annotation::BLOCK_MOVE};

/// Why a Machine on this Host must not move. A revoked Host has nothing to follow with, and holds up nothing.
pub fn objection_on(host: &Host) -> Option<String> {
    (!host.is_marked_for_a_move() && !host.is_revoked() && !host.is_deleting()).then(|| {
        format!(
            "the Host {} has not confirmed a handover; run `hostgate host handover --to-kubeconfig`, unpause the \
             Cluster, and start the move again",
            host.name()
        )
    })
}

fn objection(facts: &Facts) -> Option<String> {
    facts.machine.spec.claim.as_ref()?;
    objection_on(facts.host.as_ref()?)
}

/// The annotation's new value, if it must change.
///
/// A move that waits has paused the Cluster, and has listed the Hosts before that. If the hold were lifted then, it
/// would go on without those that were labelled since.
pub fn change(facts: &Facts, is_paused: bool) -> Option<Option<String>> {
    let wanted = objection(facts);
    let is_due = wanted.as_ref() != facts.machine.annotations().get(BLOCK_MOVE);
    (is_due && !facts.machine.is_deleting() && (wanted.is_some() || !is_paused)).then_some(wanted)
}

/// What to say while the Machine is paused, as a move leaves it.
pub fn note(facts: &Facts) -> Option<String> {
    facts.machine.annotations().get(BLOCK_MOVE)?;
    let why = objection(facts).unwrap_or_else(|| "unpause the Cluster, and start the move again".into());
    Some(format!("a `clusterctl move` is held: {why}"))
}
