//! Which Machine's deletion may wipe the box.
//!
//! After a restore that keeps the old `ownerReferences`, the garbage collector deletes the Machine at once. To Cluster
//! API that is a deletion like any other. So a Machine with a new UID counts only once it is seen to stay.

use std::time::Duration;

use kube::ResourceExt;

use super::facts::Facts;
use crate::api::infrastructure;

/// The garbage collector acts within seconds.
const PROBATION: Duration = Duration::from_mins(1);

/// The UID of a Machine that has taken the claim's place, and how long until it counts.
pub fn successor(facts: &Facts, is_paused: bool) -> Option<(&str, Duration)> {
    let (machine, owner) = (&*facts.machine, facts.owner.as_ref()?);
    let (claim, uid) = (machine.spec.claim.as_ref()?, owner.metadata.uid.as_deref()?);
    let is_settled = !machine.is_deleting()
        && owner.metadata.deletion_timestamp.is_none()
        && infrastructure::owner(machine, "Machine")?.uid == uid;
    let age = facts.rule.now.duration_since(owner.creation_timestamp()?.0).try_into().unwrap_or_default();
    // Cluster API mends no reference during a pause, so one that is right then was made so by `clusterctl move`.
    let wait = if is_paused { Duration::ZERO } else { PROBATION.saturating_sub(age) };
    (is_settled && claim.machine_uid != uid).then_some((uid, wait))
}
