//! Chooses the plan (role and version, for the box's provisioner) of a Host without one, in a cluster that may be running.
//!
//! The worst mistake is a second `initial`, which starts a second cluster. So in doubt a Host gets no plan.

use std::sync::Arc;

use super::roll;
use crate::api::{Cluster, Plan, Role, host::Host, names::annotation::MEMBERS_JOINED};

/// What a Cluster's Hosts show of the cluster that their machines run.
pub struct Evidence<'a> {
    cluster: &'a Cluster,
    /// Those that are neither revoked nor deleted. No other can be joined.
    hosts: Vec<&'a Host>,
    version_for_newcomers: Option<&'a str>,
    /// The Cluster's UID in its plans. After a restore it differs from `metadata.uid`.
    pub uid: &'a str,
}

/// Why a newcomer gets no plan.
#[derive(Debug, PartialEq)]
pub enum Withheld {
    /// No Host runs the cluster or is to start it, and this one is not named to.
    NobodyToJoin,
    /// It is named to start the cluster, but that has members, whose Hosts are gone.
    MembersMayRun,
}

impl<'a> Evidence<'a> {
    pub fn new(cluster: &'a Cluster, bound: &'a [Arc<Host>], uid: &'a str) -> Self {
        let hosts = bound.iter().map(Arc::as_ref).filter(|host| !host.is_revoked() && !host.is_deleting());
        let version_for_newcomers = roll::version_for_newcomers(cluster, bound);
        Self { cluster, hosts: hosts.collect(), version_for_newcomers, uid }
    }

    /// For a released Cluster, which keeps the UID of whatever already runs under its name.
    pub fn of_released(cluster: &'a Cluster, bound: &'a [Arc<Host>]) -> Self {
        let planned = bound.iter().filter_map(|host| host.plan());
        let reported = bound.iter().filter_map(|host| host.reported_plan());
        let mut plans =
            planned.chain(reported.filter(|plan| plan.cluster_name.as_deref() == Some(cluster.name())));
        let uid = cluster.settings.plan_uid.as_deref().or_else(|| Some(&plans.next()?.cluster_uid));
        Self::new(cluster, bound, uid.unwrap_or(cluster.uid()))
    }

    /// The Host whose plan is the initial one.
    pub fn initial_host(&self) -> Option<&'a Host> {
        let is_initial = |host: &&Host| host.is_initial() && self.is_planned(host);
        self.hosts.iter().copied().find(is_initial)
    }

    fn is_planned(&self, host: &Host) -> bool {
        host.plan().is_some_and(|plan| plan.cluster_uid == self.uid)
    }

    /// Whether any machine says that it has applied a plan of this cluster.
    pub fn is_running(&self) -> bool {
        self.hosts.iter().any(|host| self.applied_plan(host).is_some())
    }

    pub fn has_running_member(&self) -> bool {
        self.hosts.iter().any(|host| self.applied_plan(host).is_some_and(|plan| plan.role == Role::Member))
    }

    /// The plan of this cluster that a machine has applied.
    pub fn applied_plan(&self, host: &Host) -> Option<Plan> {
        let known = host.plan().filter(|plan| host.has_applied(plan)).or(host.reported_plan())?;
        (known.cluster_uid == self.uid)
            .then(|| Plan::new(self.cluster.name(), self.uid, known.role, known.version.as_deref()))
    }

    /// Whether the Cluster, or a plan that hostgate made, has this version.
    pub fn is_verified_version(&self, version: &str) -> bool {
        let planned = self.hosts.iter().filter_map(|host| roll::verified_version(host));
        let mut known = planned.chain(self.cluster.kubernetes_version());
        known.any(|known| known.trim_start_matches('v') == version.trim_start_matches('v'))
    }

    /// Whether this box may run the cluster. That includes a planned Host with no report, and a hash without its plan.
    fn may_run(&self, host: &Host) -> bool {
        let has_plan_uid = self.cluster.settings.plan_uid.is_some();
        let is_unclear = match host.report() {
            None => self.is_planned(host),
            Some(report) => report.applied_hash().is_some() && host.reported_plan().is_none(),
        };
        host.spec.machine.is_some() || self.applied_plan(host).is_some() || (has_plan_uid && is_unclear)
    }

    /// Whether some machine runs the cluster, or is to start it.
    pub fn can_be_joined(&self) -> bool {
        self.initial_host().is_some() || self.hosts.iter().any(|host| self.may_run(host))
    }

    pub fn plan_for(&self, host: &Host) -> Result<Plan, Withheld> {
        let has_initial = self.initial_host().is_some();
        if let Some(kept) = self.applied_plan(host).filter(|plan| plan.role == Role::Member || !has_initial) {
            return Ok(kept);
        }
        let others_may_run =
            self.hosts.iter().any(|other| other.name() != host.name() && self.may_run(other));
        let role = match self.cluster.names_as_initial(host.name()) {
            _ if has_initial || others_may_run => Role::Member,
            // The annotation names the initial Host that members have joined.
            true if self.cluster.annotation(MEMBERS_JOINED) == Some(host.name()) => {
                return Err(Withheld::MembersMayRun);
            }
            true => Role::Initial,
            false if self.may_run(host) => Role::Member,
            false => return Err(Withheld::NobodyToJoin),
        };
        Ok(Plan::new(self.cluster.name(), self.uid, role, self.version_for_newcomers))
    }
}
