//! The next write for each Machine of a Cluster that upgrades in place, and what its condition says.

use kube::ResourceExt;

use super::facts::{Facts, Member};
use crate::api::{
    condition::Condition,
    infrastructure::{UPGRADE_ROLLED_BACK, UPGRADE_STUCK, UPGRADING, WAITING_TO_UPGRADE},
    names::{
        HOSTGATE,
        annotation::{DELETE_MACHINE, RETRY_UPGRADE},
    },
    owner_machine::{self, Node},
    syntax::{self, is_same_release, minor_release},
    text::printable,
    upkeep::{UpgradeOrder, UpgradeStep},
};

#[derive(Debug, PartialEq)]
pub enum Write {
    /// Without an id, the order gets a new one.
    Order {
        id: Option<String>,
        version: String,
        drain: bool,
    },
    Cancel,
    Withdraw,
    /// Tell Cluster API what the box runs now.
    SetVersion(String),
    /// Whether a scale-down is to take this Machine, which has no Host, and not the oldest.
    MarkForDeletion(bool),
    ForgetRetry,
}

#[derive(Debug, Default, PartialEq)]
pub struct Verdict {
    pub write: Option<Write>,
    pub condition: Option<Condition>,
}

/// One for each member.
pub fn decide(facts: &Facts) -> Vec<Verdict> {
    // The control plane goes first. Every replica makes the same choice, so two at once order the same box.
    let due = facts.members.iter().filter(|it| due_version(facts, it).is_some_and(|due| !it.runs(due)));
    let first = facts.members.iter().find(|it| it.order().is_some());
    let first = first.or_else(|| due.min_by_key(|it| !it.is_control_plane()));
    let verdict = |member: &Member| match (member.order(), due_version(facts, member)) {
        _ if member.is_leaving() => Verdict::default(),
        (Some(order), _) => follow(facts, member, order),
        _ if asks_for_a_retry(member) => only(Write::ForgetRetry),
        (None, Some(version)) => begin(facts, member, version, first.unwrap_or(member)),
        (None, None) => Verdict { write: mark(facts, member), condition: None },
    };
    facts.members.iter().map(verdict).collect()
}

fn only(write: Write) -> Verdict {
    Verdict { write: Some(write), condition: None }
}

fn asks_for_a_retry(member: &Member) -> bool {
    member.machine.annotations().contains_key(RETRY_UPGRADE)
}

/// Cluster API asks for an upgrade through its hook, or by making a control-plane Machine too many.
fn due_version<'a>(facts: &Facts, member: &'a Member) -> Option<&'a str> {
    if !member.machine.is_provisioned() || member.is_leaving() {
        return None;
    }
    if owner_machine::is_being_updated(&member.owner) {
        return member.owner.spec.version.as_deref();
    }
    member.version_by_surge().filter(|_| facts.holds_the_surge())
}

/// Not earlier: the control plane would delete the marked Machine at once, and make another.
fn mark(facts: &Facts, member: &Member) -> Option<Write> {
    let is_wanted = member.is_control_plane()
        && !member.has_a_claim()
        && facts.holds_the_surge()
        && facts.is_control_plane_up_to_date();
    match member.owner.annotations().get(DELETE_MACHINE).map(String::as_str) {
        None if is_wanted => Some(Write::MarkForDeletion(true)),
        Some(HOSTGATE) if !is_wanted => Some(Write::MarkForDeletion(false)),
        _ => None,
    }
}

fn begin(facts: &Facts, member: &Member, version: &str, first: &Member) -> Verdict {
    if member.runs(version) {
        let write = (!member.is_specified_as(version)).then(|| Write::SetVersion(version.into()));
        return Verdict { write, condition: None };
    }
    let resting = |condition| Verdict { write: None, condition: Some(condition) };
    if let Some(why) = hindrance(facts, member, version) {
        return resting(stuck(version, &why));
    }
    let is_changing = |it: &&Member| it.is_leaving() || (it.has_a_claim() && !it.machine.is_provisioned());
    let earlier = Some(first).filter(|first| !first.is(member));
    if let Some(other) = earlier.or_else(|| facts.members.iter().find(is_changing)) {
        let name = other.owner.name_any();
        return resting(going(WAITING_TO_UPGRADE, format!("gets {version} after the Machine {name}")));
    }
    if !member.is_control_plane() && !facts.control_plane_has(version) {
        return resting(stuck(version, "the control plane is older; raise its version first"));
    }
    // An order that a restore or a move has lost must not repeat an outage.
    let failed =
        member.last_progress().filter(|it| it.step == UpgradeStep::RolledBack && it.version == version);
    let write = order(facts, member, failed.map(|it| it.id.clone()), version);
    Verdict { write: Some(write), condition: Some(going("Ordered", format!("is about to get {version}"))) }
}

fn order(facts: &Facts, member: &Member, id: Option<String>, version: &str) -> Write {
    let takes_pods = |other: &Member| {
        let node = other.host.as_ref().and_then(|host| host.node());
        !other.is(member)
            && owner_machine::node(&other.owner) == Node::Ready
            && node.is_some_and(|node| node.takes_pods)
    };
    Write::Order { id, version: version.into(), drain: facts.members.iter().any(takes_pods) }
}

/// What only a person can change.
fn hindrance(facts: &Facts, member: &Member, version: &str) -> Option<String> {
    let host = member.machine.host_name().unwrap_or_default();
    let releases = member.running().and_then(minor_release).zip(minor_release(version));
    Some(match (&facts.obstacle, &member.host, releases) {
        (Some(obstacle), ..) => obstacle.clone(),
        (_, None, _) => format!("the Host {host} no longer has this Machine"),
        (_, Some(found), _) if !found.is_marked_ready() || found.is_cloned() => {
            format!("the Host {host} is not ready")
        }
        (_, Some(found), _) if found.node().is_none() => {
            format!("the agent on {host} is too old for that, or kubeadm has not built its Node")
        }
        (.., None) => "the version of its Node is not known".into(),
        (.., Some((running, wanted))) if wanted < running => {
            "kubeadm cannot go back to an older minor release; set the version as it was, also on this Machine".into()
        }
        (.., Some(((major, minor), wanted))) if member.is_control_plane() && wanted > (major, minor + 1) => {
            format!("kubeadm cannot skip a minor release; go to v{major}.{} first", minor + 1)
        }
        _ => return None,
    })
}

/// Unlike [`due_version`], this holds while the control plane's extra Machine comes and goes.
fn is_still_wanted(facts: &Facts, member: &Member, version: &str) -> bool {
    match owner_machine::drift(&member.owner) {
        _ if owner_machine::is_being_updated(&member.owner) => member.is_specified_as(version),
        None => member.is_control_plane(),
        Some(_) => {
            facts.is_in_place && member.version_by_surge().is_some_and(|it| is_same_release(it, version))
        }
    }
}

fn follow(facts: &Facts, member: &Member, standing: &UpgradeOrder) -> Verdict {
    let (version, step) = (&standing.version, member.progress().map(|progress| progress.step));
    let write = match step {
        Some(UpgradeStep::Done) if !member.is_specified_as(version) => {
            Some(Write::SetVersion(version.clone()))
        }
        // The next box waits until Cluster API has seen this one's Node.
        Some(UpgradeStep::Done) => {
            (member.runs(version) && member.has_a_sound_node()).then_some(Write::Withdraw)
        }
        Some(UpgradeStep::Cancelled) => Some(Write::Withdraw),
        _ if standing.cancelled => None,
        _ if !is_still_wanted(facts, member, version) => Some(Write::Cancel),
        Some(UpgradeStep::RolledBack) if asks_for_a_retry(member) => {
            Some(order(facts, member, None, version))
        }
        _ => asks_for_a_retry(member).then_some(Write::ForgetRetry),
    };
    Verdict { write, condition: Some(describe(member, version)) }
}

fn describe(member: &Member, version: &str) -> Condition {
    let is_heard = member.host.as_ref().is_some_and(|host| host.is_marked_ready());
    let Some(progress) = member.progress() else {
        return if is_heard {
            going("Ordered", format!("is about to get {version}"))
        } else {
            stuck(version, "its Host is not ready")
        };
    };
    let (step, cause) =
        (<&str>::from(progress.step), progress.cause.as_deref().map(|it| printable(it, 1000)));
    match (&progress.error, cause) {
        (_, Some(cause)) if progress.step == UpgradeStep::RolledBack => {
            let message = format!(
                "has gone back from {version}; to try again, annotate its HostgateMachine {RETRY_UPGRADE}: {cause}"
            );
            Condition::new(UPGRADING, false, UPGRADE_ROLLED_BACK, message)
        }
        _ if !is_heard => stuck(version, &format!("its Host was last heard at the step {step}")),
        (Some(error), _) => stuck(version, &format!("{} ({step}, which is retried)", printable(error, 1000))),
        (None, Some(cause)) => going(step, format!("is going back from {version} ({step}): {cause}")),
        (None, None) if progress.step == UpgradeStep::Done => {
            going(step, format!("has {version}, and waits for Cluster API to see its Node ready"))
        }
        (None, None) => going(step, format!("is getting {version} ({step})")),
    }
}

/// Each message follows "the Machine".
fn going(reason: &str, message: String) -> Condition {
    Condition::new(UPGRADING, true, reason, message)
}

fn stuck(version: &str, why: &str) -> Condition {
    Condition::new(UPGRADING, false, UPGRADE_STUCK, format!("cannot get {}: {why}", syntax::with_v(version)))
}
