//! `hostgate host list`.

use anyhow::Result;
use kube::{Client, ResourceExt};

use crate::{
    api::{gateway::Published, syntax},
    cli::{
        output::{JsonList, ago, in_or_ago, print, remark, table},
        status::hosts::{self, HostView},
        target::{Labels, Reach},
    },
    store::gateway,
};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Style {
    Text,
    Wide,
    Json,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    labels: Labels,
    /// Only the Hosts that are bound to this Cluster
    #[arg(long, value_parser = syntax::object_name)]
    cluster: Option<String>,
    /// Only the Hosts whose agents are not the gateway's, with how far their updates are
    #[arg(long)]
    outdated: bool,
    /// The form of the output
    #[arg(short, long, value_enum, default_value = "text")]
    output: Style,
}

pub fn plan_in_brief(host: &HostView) -> String {
    let Some(plan) = &host.plan else { return String::new() };
    let progress = match (host.plan_applied, &host.plan_error) {
        (true, None) => "applied",
        (true, Some(_)) => "applied, with an error",
        (false, Some(_)) => "failed",
        (false, None) if host.no_provisioner => "no provisioner",
        (false, None) => "pending",
    };
    let version = plan.version.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
    format!("{}{version} ({progress})", plan.role)
}

/// `None` if it has never reported.
pub fn last_sign_of_life(host: &HostView) -> Option<String> {
    if host.linked { Some("linked".into()) } else { host.last_report.map(ago) }
}

pub fn cluster_in_brief(host: &HostView) -> String {
    host.cluster.clone().unwrap_or_default() + if host.cluster_missing { " (missing)" } else { "" }
}

pub async fn run(args: &Args, client: &Client) -> Result<()> {
    let namespace = args.reach.namespace(client);
    // Only a Host's row is kept, and of its JSON nothing, so that a fleet of any size can be listed.
    let (mut rows, mut wide_rows, mut json) = (Vec::new(), Vec::new(), JsonList::default());
    let gateway = if args.outdated { Some(gateway::require(client).await?) } else { None };
    let mut agent_rows = Vec::new();
    let show = |host: HostView| {
        if gateway.as_ref().is_some_and(|gateway| !is_outdated(&host, gateway)) {
            return;
        }
        host.dirty
            .as_ref()
            .inspect(|why| remark(&format!("{}/{} is dirty: {why}", host.namespace, host.name)));
        if let Some(defect) = &host.defect {
            remark(&format!("{}/{} {defect}", host.namespace, host.name));
        }
        if let Some(error) = host.agent_error() {
            remark(&format!("{}/{} reports an error: {error}", host.namespace, host.name));
        }
        match args.output {
            Style::Text if args.outdated => agent_rows.push(agent_row(&host)),
            Style::Text => rows.push(row(&host)),
            Style::Wide => wide_rows.push(wide_row(&host)),
            Style::Json => json.print(&host),
        }
    };
    let pending =
        hosts::for_each(client, namespace, args.labels.params(), args.cluster.as_deref(), show).await?;
    for join in pending {
        remark(&format!(
            "{} waits for approval: request {}, key {}",
            join.host,
            join.csr.name_any(),
            join.key
        ));
    }
    match args.output {
        Style::Text if args.outdated => print(&table(AGENT_HEADS, agent_rows, namespace.is_none())?),
        Style::Text => print(&table(HEADS, rows, namespace.is_none())?),
        Style::Wide => print(&table(WIDE_HEADS, wide_rows, namespace.is_none())?),
        Style::Json => json.finish(),
    }
}

const HEADS: [&str; 7] = ["NAMESPACE", "NAME", "CLUSTER", "STATE", "REPORTED", "PLAN", "MACHINE"];

fn row(host: &HostView) -> [String; 7] {
    [
        host.namespace.clone(),
        host.name.clone(),
        cluster_in_brief(host),
        host.state.to_string(),
        last_sign_of_life(host).unwrap_or_default(),
        plan_in_brief(host),
        host.machine.clone().unwrap_or_default(),
    ]
}

/// A Host for whose architecture the gateway has no agent differs from it too.
fn is_outdated(host: &HostView, gateway: &Published) -> bool {
    let served = host.architecture.as_deref().map(|architecture| gateway.agent_digest(architecture));
    served.is_some_and(|served| served.is_none() || served != host.agent_digest.as_deref())
}

const AGENT_HEADS: [&str; 7] = ["NAMESPACE", "NAME", "CLUSTER", "STATE", "AGENT", "DIGEST", "UPDATE"];

fn agent_row(host: &HostView) -> [String; 7] {
    let [namespace, name, cluster, state, ..] = row(host);
    let digest = format!("{:.12}", host.agent_digest.as_deref().unwrap_or_default());
    let [version, update] =
        [&host.agent_version, &host.agent_update].map(|it| it.clone().unwrap_or_default());
    [namespace, name, cluster, state, version, digest, update]
}

const WIDE_HEADS: [&str; 13] = [
    "NAMESPACE",
    "NAME",
    "CLUSTER",
    "STATE",
    "REPORTED",
    "RUNNING",
    "ADDRESSES",
    "SERIAL",
    "OS",
    "AGENT",
    "JOINED",
    "TOKEN",
    "EXPIRES",
];

fn wide_row(host: &HostView) -> [String; 13] {
    let [namespace, name, cluster, state, reported, ..] = row(host);
    [
        namespace,
        name,
        cluster,
        state,
        reported,
        host.machine.clone().or_else(|| host.running_version.clone()).unwrap_or_default(),
        host.addresses.join(","),
        host.hardware.serial.clone().unwrap_or_default(),
        host.os.clone().unwrap_or_default(),
        host.agent_version.clone().unwrap_or_default(),
        host.joined_at.map(ago).unwrap_or_default(),
        host.token_id.clone().unwrap_or_default(),
        host.certificate_expires.map(in_or_ago).unwrap_or_default(),
    ]
}
