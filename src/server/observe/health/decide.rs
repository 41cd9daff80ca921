//! What is wrong with a released Cluster's hosts. No message holds a time, since each new one is a write.

use std::{collections::BTreeSet, sync::Arc};

use super::machine::MachineState;
use crate::{
    api::{
        Cluster,
        cluster::HOSTS_HEALTHY,
        condition::Condition,
        host::Host,
        infrastructure::{MachineReason, UPGRADE_ROLLED_BACK, WAITING_TO_UPGRADE},
        no_provisioner::NoProvisioner,
        owner_machine::Node,
        syntax,
        text::printable,
        upkeep::UpgradeStep,
    },
    server::{
        plans::{assign::wants_a_plan, newcomers::Evidence, roll},
        pool::state::{self, State},
    },
};

/// How many Hosts or problems a message names.
const NAMED_IN_MESSAGE: usize = 5;

/// The reasons of `HostsHealthy`, the worst first.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::IntoStaticStr,
    strum::EnumString,
    strum::EnumIter,
)]
pub enum Reason {
    UpgradeRolledBack,
    UpgradeStuck,
    SiteUnreachable,
    HostsMissing,
    PlanFailed,
    BootstrapFailed,
    NodeMissing,
    NoEndpoint,
    NoAddress,
    NoProvisioner,
    NoInitialHost,
    CertificatesEnding,
    Upgrading,
    PlanPending,
    InPlaceUnavailable,
    Healthy,
}

#[derive(Debug, PartialEq)]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
}

impl Reason {
    fn because(self, message: impl AsRef<str>) -> Problem {
        Problem { reason: self, message: printable(message.as_ref(), 600) }
    }
}

#[derive(Debug)]
pub struct Health {
    /// The worst first.
    pub problems: Vec<Problem>,
    /// The versions that the hosts last said that they run.
    pub running: BTreeSet<String>,
}

impl Health {
    pub fn reason(&self) -> Reason {
        self.problems.first().map_or(Reason::Healthy, |worst| worst.reason)
    }

    /// Whether the worst problems are all Machines that wait for a Host.
    pub fn only_lacks_hosts_for(&self, machines: &[MachineState]) -> bool {
        let waiting = machines.iter().filter(|it| it.reason == Some(MachineReason::WaitingForHost)).count();
        let worst = self.problems.iter().filter(|problem| problem.reason == Reason::HostsMissing).count();
        waiting > 0 && worst == waiting
    }

    pub fn condition(&self, cluster: &Cluster) -> Condition {
        let named = self.problems.iter().take(NAMED_IN_MESSAGE).map(|problem| problem.message.as_str());
        let message = match (self.problems.is_empty(), cluster.kubernetes_version()) {
            (true, Some(version)) => format!("its hosts are ready, and run {}", syntax::with_v(version)),
            (true, None) => "its hosts are ready, and run what they should".into(),
            (false, _) => named.collect::<Vec<_>>().join("; "),
        };
        Condition {
            observed_generation: cluster.metadata.generation,
            ..Condition::new(HOSTS_HEALTHY, self.problems.is_empty(), self.reason().into(), message)
        }
    }
}

/// What the provider says of one Cluster.
#[derive(Clone, Debug, Default)]
pub struct Infrastructure {
    pub machines: Vec<MachineState>,
    /// Why its HostgateCluster has no endpoint, if it waits for one.
    pub endpoint_obstacle: Option<String>,
    /// Why its tunnel does not lead to it.
    pub site_obstacle: Option<String>,
    /// What the upgrades in place that it asks for lack.
    pub upgrade_obstacle: Option<String>,
}

/// `hosts` are those that are bound to the Cluster.
pub fn assess(cluster: &Cluster, hosts: &[Arc<Host>], infrastructure: &Infrastructure) -> Health {
    let Infrastructure { machines, endpoint_obstacle, site_obstacle, upgrade_obstacle } = infrastructure;
    let planned: Vec<&Host> = roll::line(hosts).into_iter().map(|(host, _)| &**host).collect();
    let mut problems = Vec::from_iter(too_few(cluster, hosts));
    problems.extend(hosts.iter().filter_map(|host| of_defect(host)));
    problems.extend(planned.iter().filter_map(|host| of_plan(cluster, host)));
    let with_machines =
        hosts.iter().filter(|host| host.spec.machine.is_some() && host.spec.cleanup.is_none());
    problems.extend(with_machines.filter_map(|host| of_agent(host)));
    problems.extend(of_newcomers(cluster, hosts));
    problems.extend(
        endpoint_obstacle.iter().map(|why| Reason::NoEndpoint.because(format!("it has no endpoint: {why}"))),
    );
    problems.extend(site_obstacle.iter().map(|why| Reason::SiteUnreachable.because(why)));
    // Hosts go to the first Machines, so a message that names the last ones stays the same while boxes arrive.
    problems.extend(machines.iter().rev().filter_map(|machine| of_machine(cluster, machine)));
    // Cluster API goes on showing the Nodes as it last saw them, for minutes.
    if cluster.is_out_of_reach()
        && site_obstacle.is_none()
        && machines.iter().any(|machine| machine.node != Node::Unmatched)
    {
        problems.push(Reason::NodeMissing.because("Cluster API no longer reaches the cluster's API server"));
    }
    problems.extend(of_upkeep(machines));
    if machines.iter().any(|machine| machine.upgrade.as_ref().is_some_and(is_at_work)) {
        // An API server or a kubelet that restarts is a part of that. The agent says if one stays away.
        problems.retain(|problem| !matches!(problem.reason, Reason::SiteUnreachable | Reason::NodeMissing));
    }
    if problems.is_empty() && planned.is_empty() && machines.is_empty() {
        problems.push(Reason::PlanPending.because("no Machine runs on its hosts yet"));
    }
    if problems.is_empty() && !machines.is_empty() && cluster.awaits_machines {
        problems.push(Reason::PlanPending.because("Cluster API has more Machines to make or replace"));
    }
    let lack = upgrade_obstacle.iter().map(|why| format!("it cannot be upgraded in place: {why}"));
    problems.extend(lack.map(|message| Reason::InPlaceUnavailable.because(message)));
    problems.sort_by_key(|problem| problem.reason);
    // A member that the roll has passed by is not judged, but it is still a Node.
    let members =
        hosts.iter().filter(|host| host.plan().is_some() && !host.is_revoked() && !host.is_deleting());
    let running = members.filter_map(|host| host.applied_version());
    let running = running.chain(machines.iter().filter_map(MachineState::running_version));
    Health { problems, running: running.map(syntax::with_v).collect() }
}

fn too_few(cluster: &Cluster, hosts: &[Arc<Host>]) -> Option<Problem> {
    let objection =
        |host: &Arc<Host>| Some(format!("{} {}", host.name(), State::presumed(host).objection()?));
    let absent: Vec<String> = hosts.iter().filter_map(objection).collect();
    let (ready, needed) = (hosts.len() - absent.len(), cluster.min_hosts());
    (ready < needed).then(|| {
        let count = format!("{ready} of {needed} hosts ready");
        let named = &absent[..absent.len().min(NAMED_IN_MESSAGE)];
        Reason::HostsMissing.because(if named.is_empty() {
            count
        } else {
            format!("{count}: {}", named.join(", "))
        })
    })
}

/// Also where the Cluster has enough others, since nobody knows what such a box runs.
fn of_defect(host: &Host) -> Option<Problem> {
    Some(Reason::HostsMissing.because(format!("{} {}", host.name(), state::defect(host)?)))
}

/// The Cluster's version is compared too, so that the old one is unhealthy before any plan has the new.
fn of_plan(cluster: &Cluster, host: &Host) -> Option<Problem> {
    let (name, given) = (host.name(), host.plan()?.version.as_deref());
    let pending = |what: String| Some(Reason::PlanPending.because(format!("{name} {what}")));
    let plan = given.map_or_else(|| "its plan".into(), syntax::with_v);
    let wanted = cluster.kubernetes_version().filter(|_| !cluster.wants_version(given)).map(syntax::with_v);
    match (host.plan_error(), wanted) {
        (Some(_), _) if host.has_applied_its_plan() => of_agent(host),
        (Some(error), _) => {
            Some(Reason::PlanFailed.because(format!("{name} failed to apply {plan}: {error}")))
        }
        _ if let Some(cause) = NoProvisioner::of(host) => {
            Some(Reason::NoProvisioner.because(format!("{name} cannot apply {plan}: {}", cause.advice())))
        }
        _ if !host.has_applied_its_plan() => match State::presumed(host).objection() {
            Some(objection) => pending(format!("has yet to apply {plan}, and {objection}")),
            None => pending(format!("has yet to apply {plan}")),
        },
        (None, Some(wanted)) if cluster.is_paused() => {
            pending(format!("gets {wanted} once the Cluster is unpaused"))
        }
        (None, Some(wanted)) => pending(format!("waits for its turn to get {wanted}")),
        (None, None) => None,
    }
}

/// A box whose disk has failed may still run, but it can take no upgrade and renew no certificate.
fn of_agent(host: &Host) -> Option<Problem> {
    Some(Reason::PlanFailed.because(format!("{} reports an error: {}", host.name(), host.plan_error()?)))
}

/// Ready Hosts without a plan, and members with nobody to join.
fn of_newcomers(cluster: &Cluster, hosts: &[Arc<Host>]) -> Vec<Problem> {
    let evidence = Evidence::of_released(cluster, hosts);
    // After a release by hand, hostgate is about to choose the initial Host.
    let is_unchosen = cluster.settings.initial_host.is_none()
        && cluster.settings.plan_uid.is_none()
        && hosts.iter().all(|host| host.plan().is_none());
    let newcomers = hosts
        .iter()
        .filter(|host| host.plan().is_none() && State::presumed(host) == State::Ready && wants_a_plan(host));
    let mut problems: Vec<Problem> = newcomers
        .map(|host| {
            if is_unchosen || evidence.plan_for(host).is_ok() {
                Reason::PlanPending.because(format!("{} has no plan yet", host.name()))
            } else {
                Reason::NoInitialHost
                    .because(format!("{} gets no plan: it has no cluster to join", host.name()))
            }
        })
        .collect();
    if hosts.iter().any(|host| host.plan().is_some() && !host.is_revoked()) && !evidence.can_be_joined() {
        problems
            .push(Reason::NoInitialHost.because("no Host is the initial one, so none starts the cluster"));
    }
    problems
}

fn is_at_work(upgrade: &Condition) -> bool {
    upgrade.is_true() && ![WAITING_TO_UPGRADE, UpgradeStep::Done.into()].contains(&upgrade.reason.as_str())
}

/// The box that is at work comes before those that wait for it.
fn of_upkeep(machines: &[MachineState]) -> Vec<Problem> {
    let mut upgrades =
        Vec::from_iter(machines.iter().filter_map(|it| Some((&it.name, it.upgrade.as_ref()?))));
    upgrades.sort_by_key(|(_, upgrade)| !is_at_work(upgrade));
    let upgrades = upgrades.into_iter().map(|(name, upgrade)| {
        let reason = match upgrade.reason.as_str() {
            _ if upgrade.is_true() => Reason::Upgrading,
            UPGRADE_ROLLED_BACK => Reason::UpgradeRolledBack,
            _ => Reason::UpgradeStuck,
        };
        reason.because(format!("the Machine {name} {}", upgrade.message))
    });
    let certificates = machines.iter().filter_map(|it| {
        Some(Reason::CertificatesEnding.because(format!(
            "the Machine {} {}",
            it.name,
            it.certificate_warning.as_ref()?
        )))
    });
    upgrades.chain(certificates).collect()
}

fn of_machine(cluster: &Cluster, machine: &MachineState) -> Option<Problem> {
    let MachineState { name, message, .. } = machine;
    let problem = |reason: Reason, what: &str| Some(reason.because(format!("the Machine {name} {what}")));
    match (machine.reason, &machine.silence) {
        (Some(MachineReason::CleaningUp), _) => {
            problem(Reason::PlanPending, &format!("is being deleted: {message}"))
        }
        (Some(MachineReason::BootstrapFailed), _) => {
            problem(Reason::BootstrapFailed, &format!("failed: {message}"))
        }
        (_, Some(silence)) => problem(Reason::HostsMissing, &format!("is cut off: {silence}")),
        _ if machine.is_deleting => problem(Reason::PlanPending, "is being deleted"),
        (Some(MachineReason::HeldForUpgrade), _) => {
            problem(Reason::PlanPending, "is held for an upgrade in place")
        }
        (Some(MachineReason::WaitingForHost), _) => {
            problem(Reason::HostsMissing, &format!("has no Host: {message}"))
        }
        (Some(MachineReason::WaitingForAddress), _) => {
            problem(Reason::NoAddress, &format!("has no address: {message}"))
        }
        _ if !machine.is_provisioned => problem(Reason::PlanPending, "is not bootstrapped yet"),
        // The network plugin is installed from afar, once the cluster is there.
        _ if !machine.node.is_sound() => {
            // Each new Node takes a moment. The provider gives its outlook once that is over.
            let is_starting = machine.node != Node::Silent && machine.outlook.is_none();
            let reason = if is_starting { Reason::PlanPending } else { Reason::NodeMissing };
            problem(reason, &format!("is bootstrapped, but {}", machine.node_message.as_deref()?))
        }
        _ => {
            let mut wanted = [cluster.kubernetes_version(), machine.version.as_deref()].into_iter().flatten();
            let lacked = wanted.find(|wanted| {
                machine.running_version().is_none_or(|it| !syntax::is_same_release(it, wanted))
            })?;
            problem(Reason::PlanPending, &format!("does not run {}", syntax::with_v(lacked)))
        }
    }
}
