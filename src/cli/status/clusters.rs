//! One line on each Cluster.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use kube::{Client, api::ListParams};
use serde::Serialize;

use super::{
    machines::{self, ByCluster},
    overdue::OverdueRule,
};
use crate::{
    api::{Cluster, cluster::Phase, condition::Condition, host::Host, settings::Source, subject::ObjectKey},
    k8s::{error::explain, index::Index, indexed::Indexed, watch},
    server::{
        gate::{
            self,
            sources::{
                self,
                byoh::{self, ByoHost},
            },
        },
        observe::health::{self, Infrastructure, MachineState},
        plans::assign::wants_a_plan,
        pool::state::State,
    },
    store::{clusters, hosts},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub namespace: String,
    pub name: String,
    pub phase: Phase,
    pub paused: bool,
    pub ready: usize,
    pub needed: usize,
    /// Of the `HostsReady` condition.
    pub reason: Option<String>,
    pub message: Option<String>,
    pub deleting: bool,
    /// The version that it wants.
    pub version: Option<String>,
    /// That of an upgrade in place. Without a topology, only its Machines tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upgrading_to: Option<String>,
    pub running_versions: BTreeSet<String>,
    /// `None` while it just waits or is being deleted, and if its hosts are not hostgate's to judge.
    pub healthy: Option<bool>,
    /// The worst first.
    pub problems: Vec<Problem>,
}

#[derive(Serialize)]
pub struct Problem {
    pub reason: String,
    pub message: String,
}

impl Problem {
    fn of(condition: &Condition) -> Self {
        Self { reason: condition.reason.clone(), message: condition.message.clone() }
    }
}

/// The hosts of some Clusters, from every source.
pub struct Inventory {
    /// Those that are bound to one of them.
    pub hosts: Index<Host>,
    /// `None` if BYOH is not installed, or no Cluster wants it.
    byo_hosts: Option<Index<ByoHost>>,
    /// Or why they cannot be read.
    pub machines: Result<ByCluster>,
}

impl Inventory {
    pub async fn read(client: &Client, namespace: Option<&str>, wanted_by: &[Cluster]) -> Result<Self> {
        let only = if let [cluster] = wanted_by { Some(cluster.name()) } else { None };
        let (mut hosts, wanted) =
            (Index::default(), BTreeSet::from_iter(wanted_by.iter().map(ObjectKey::of)));
        let overdue = OverdueRule::read(client).await?;
        let keep = |mut host: Host| {
            host.metadata.managed_fields = None;
            if wanted.contains(&host.parent()) {
                hosts.insert(overdue.marked(host).into());
            }
        };
        hosts::for_each(client, namespace, ListParams::default(), only, keep).await?;
        let machines = machines::read(client, namespace, only).await;
        let resource = byoh::resource();
        let is_wanted = wanted_by.iter().any(|cluster| sources::choose(cluster, true) == Source::Byoh);
        if !is_wanted || !clusters::is_served(client, &resource).await? {
            return Ok(Self { hosts, byo_hosts: None, machines });
        }
        let listed = watch::list(&watch::within(client, namespace, &resource), ListParams::default()).await;
        // The other Clusters are still worth showing.
        let listed =
            listed.context("cannot list ByoHosts").inspect_err(|error| tracing::warn!("{}", explain(error)));
        Ok(Self { hosts, byo_hosts: Some(listed.into_iter().flatten().collect()), machines })
    }

    pub fn source(&self, cluster: &Cluster) -> Source {
        sources::choose(cluster, self.byo_hosts.is_some())
    }

    pub fn infrastructure_of(&self, cluster: &Cluster) -> &Infrastructure {
        static NONE: Infrastructure = Infrastructure {
            machines: Vec::new(),
            endpoint_obstacle: None,
            site_obstacle: None,
            upgrade_obstacle: None,
        };
        self.machines.as_ref().ok().and_then(|all| all.get(&ObjectKey::of(cluster))).unwrap_or(&NONE)
    }

    /// Whether the Cluster's health depends on Machines that cannot be read.
    pub fn lacks_machines_of(&self, cluster: &Cluster) -> bool {
        let bound = || self.hosts.children_of(&ObjectKey::of(cluster));
        self.machines.is_err() && bound().iter().any(|host| !wants_a_plan(host))
    }

    /// Judged here and now, so that it is never from before a change that hostgate has yet to see.
    fn judge(&self, cluster: &Cluster, summary: &mut Summary) {
        match cluster.phase() {
            _ if cluster.is_deleting() => {}
            Phase::Waiting => {
                let is_trouble = |it: &&Condition| it.reason.parse().is_ok_and(gate::Reason::is_trouble);
                summary.problems.extend(cluster.hosts_ready.iter().filter(is_trouble).map(Problem::of));
                summary.healthy = summary.problems.first().map(|_| false);
            }
            Phase::Released if self.lacks_machines_of(cluster) => {
                summary
                    .problems
                    .extend(cluster.hosts_healthy.iter().filter(|it| !it.is_true()).map(Problem::of));
                summary.healthy = cluster.hosts_healthy.as_ref().map(Condition::is_true);
            }
            Phase::Released if self.source(cluster) == Source::Host => {
                let bound = self.hosts.children_of(&ObjectKey::of(cluster));
                let health = health::assess(cluster, &bound, self.infrastructure_of(cluster));
                summary.healthy = Some(health.problems.is_empty());
                summary.running_versions = health.running;
                let problems = health.problems.into_iter();
                summary.problems = problems
                    .map(|it| Problem { reason: <&str>::from(it.reason).into(), message: it.message })
                    .collect();
            }
            Phase::Released | Phase::Unmanaged => {}
        }
    }

    pub fn summary(&self, cluster: &Cluster) -> Summary {
        let ready = match self.source(cluster) {
            Source::Byoh => self
                .byo_hosts
                .as_ref()
                .map_or(0, |all| byoh::count(cluster, &all.in_namespace(cluster.namespace()))),
            Source::Host => {
                let bound = self.hosts.children_of(&ObjectKey::of(cluster));
                bound.iter().filter(|host| State::as_recorded(host) == State::Ready).count()
            }
        };
        let mut summary = Summary {
            namespace: cluster.namespace().into(),
            name: cluster.name().into(),
            phase: cluster.phase(),
            paused: cluster.paused,
            ready,
            needed: cluster.min_hosts(),
            reason: cluster.hosts_ready.as_ref().map(|condition| condition.reason.clone()),
            message: cluster.hosts_ready.as_ref().map(|condition| condition.message.clone()),
            deleting: cluster.is_deleting(),
            version: cluster.kubernetes_version().map(Into::into),
            upgrading_to: upgrading_to(&self.infrastructure_of(cluster).machines),
            running_versions: BTreeSet::new(),
            healthy: None,
            problems: Vec::new(),
        };
        self.judge(cluster, &mut summary);
        summary
    }
}

fn upgrading_to(machines: &[MachineState]) -> Option<String> {
    machines.iter().find(|machine| machine.upgrade.is_some())?;
    let versions = machines.iter().filter_map(|machine| machine.version.as_ref());
    versions.max_by_key(|version| semver::Version::parse(version.trim_start_matches('v')).ok()).cloned()
}

pub async fn list(client: &Client, namespace: Option<&str>, params: ListParams) -> Result<Vec<Summary>> {
    let clusters = clusters::list(client, namespace, params).await?;
    let inventory = Inventory::read(client, namespace, &clusters).await?;
    Ok(clusters.iter().map(|cluster| inventory.summary(cluster)).collect())
}
