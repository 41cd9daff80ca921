//! `hostgate host list`, and a Host as the commands show it.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use kube::{Client, ResourceExt};
use serde::Serialize;

use crate::{
    api::{
        Plan,
        host::{Host, LastDenial},
    },
    cli::{
        output::{Format, ago, print, remark, table},
        requests,
        target::Reach,
    },
    k8s::hosts,
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, strum::Display)]
pub enum State {
    /// It counts towards its Cluster.
    Ready,
    NotReady,
    /// No machine has reported for it.
    #[default]
    NotJoined,
    Unschedulable,
    Revoked,
}

impl State {
    pub fn of(host: &Host) -> Self {
        match () {
            () if host.is_revoked() => Self::Revoked,
            () if host.is_unschedulable() => Self::Unschedulable,
            () if host.received_at().is_none() => Self::NotJoined,
            () if host.is_marked_ready() => Self::Ready,
            () => Self::NotReady,
        }
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HostView {
    pub namespace: String,
    pub name: String,
    pub cluster: Option<String>,
    pub state: State,
    pub labels: BTreeMap<String, String>,
    pub addresses: Vec<String>,
    pub last_report: Option<Timestamp>,
    pub plan: Option<Plan>,
    pub plan_applied: bool,
    pub plan_error: Option<String>,
    pub last_denial: Option<LastDenial>,
    /// The CSRs that wait for approval.
    pub pending_requests: Vec<String>,
}

impl HostView {
    pub fn of(host: &Host) -> Self {
        Self {
            namespace: host.namespace().unwrap_or_default(),
            name: host.name().into(),
            cluster: host.cluster_name().map(Into::into),
            state: State::of(host),
            labels: host.labels().clone(),
            addresses: host.report().and_then(|report| report.addresses.clone()).unwrap_or_default(),
            last_report: host.received_at(),
            plan: host.plan().cloned(),
            plan_applied: host.has_applied_its_plan(),
            plan_error: host.plan_error().map(Into::into),
            last_denial: host.status.last_denial.clone(),
            pending_requests: Vec::new(),
        }
    }

    pub fn plan_in_brief(&self) -> String {
        let Some(plan) = &self.plan else { return String::new() };
        let progress = match (self.plan_applied, &self.plan_error) {
            (true, _) => "applied",
            (false, Some(_)) => "failed",
            (false, None) => "pending",
        };
        format!(
            "{}{} ({progress})",
            plan.role,
            plan.version.as_ref().map(|v| format!(" {v}")).unwrap_or_default()
        )
    }
}

pub async fn run(args: &Args, client: &Client) -> Result<()> {
    let namespace = args.reach.namespace(client);
    let mut shown: Vec<HostView> = hosts::list(client, namespace).await?.iter().map(HostView::of).collect();
    // Those who may not list CSRs cannot approve them either.
    for join in requests::list(client).await.unwrap_or_default() {
        if join.may_be_approved && namespace.is_none_or(|namespace| namespace == join.host.namespace) {
            remark(&format!(
                "{} waits for approval: request {}, key {}",
                join.host,
                join.csr.name_any(),
                join.key
            ));
            let known = shown
                .iter_mut()
                .find(|host| host.namespace == join.host.namespace && host.name == join.host.name);
            known.into_iter().for_each(|host| host.pending_requests.push(join.csr.name_any()));
        }
    }
    print(&args.format.render(&shown, |shown| {
        let rows = shown.iter().map(|host| {
            [
                host.namespace.clone(),
                host.name.clone(),
                host.cluster.clone().unwrap_or_default(),
                host.state.to_string(),
                host.last_report.map(ago).unwrap_or_default(),
                host.plan_in_brief(),
            ]
        });
        table(["NAMESPACE", "NAME", "CLUSTER", "STATE", "REPORTED", "PLAN"], rows, namespace.is_none())
    })?)
}
