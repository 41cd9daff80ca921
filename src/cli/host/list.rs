//! `hostgate host list`.

use anyhow::Result;
use kube::{Client, ResourceExt};

use crate::{
    cli::{
        output::{Format, ago, print, remark, table},
        target::Reach,
    },
    status::hosts::{self, HostView},
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    format: Format,
}

pub fn plan_in_brief(host: &HostView) -> String {
    let Some(plan) = &host.plan else { return String::new() };
    let progress = match (host.plan_applied, &host.plan_error) {
        (true, _) => "applied",
        (false, Some(_)) => "failed",
        (false, None) => "pending",
    };
    let version = plan.version.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
    format!("{}{version} ({progress})", plan.role)
}

pub async fn run(args: &Args, client: &Client) -> Result<()> {
    let namespace = args.reach.namespace(client);
    let (shown, pending) = hosts::list(client, namespace).await?;
    for join in pending {
        remark(&format!(
            "{} waits for approval: request {}, key {}",
            join.host,
            join.csr.name_any(),
            join.key
        ));
    }
    for host in &shown {
        host.dirty
            .as_ref()
            .inspect(|why| remark(&format!("{}/{} is dirty: {why}", host.namespace, host.name)));
    }
    print(&args.format.render(&shown, |shown| {
        let rows = shown.iter().map(|host| {
            [
                host.namespace.clone(),
                host.name.clone(),
                host.cluster.clone().unwrap_or_default()
                    + if host.cluster_missing { " (missing)" } else { "" },
                host.state.to_string(),
                host.last_report.map(ago).unwrap_or_default(),
                plan_in_brief(host),
                host.machine.clone().unwrap_or_default(),
            ]
        });
        table(
            ["NAMESPACE", "NAME", "CLUSTER", "STATE", "REPORTED", "PLAN", "MACHINE"],
            rows,
            namespace.is_none(),
        )
    })?)
}
