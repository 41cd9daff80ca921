//! `hostgate agent status`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use jiff::Timestamp;

use crate::{
    agent::status::{self, Activity, Status, Work},
    cli::output::{Format, ago, fields, in_or_ago, print},
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The agent's state folder
    #[arg(long, default_value = "/var/lib/hostgate", value_name = "DIR")]
    state_dir: PathBuf,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: &Args) -> Result<()> {
    let status = status::read(&args.state_dir)?;
    print(&args.format.render(&status, as_text)?)?;
    match (status.state, status.last_error.is_some_and(|error| Some(error.time) > status.last_report)) {
        (Activity::Reporting, _) => Ok(()),
        (Activity::Stopped, _) => bail!("no agent is running on {}", args.state_dir.display()),
        (Activity::NotReporting, true) => bail!("the agent runs, but its reports do not get through"),
        (Activity::NotReporting, false) => bail!(
            "the agent runs, but has recorded no recent report: it has just started, cannot write its state folder, \
             or is an older release"
        ),
    }
}

fn as_text(status: &Status) -> Result<String> {
    let Work { cluster, plan, plan_applied, no_provisioner, plan_error, machine, run } = &status.work;
    let at = |time: Timestamp| format!("{time:.0} ({})", in_or_ago(time));
    let plan = plan.as_ref().map(|plan| {
        let version = plan.version.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
        let progress = match (plan_applied, no_provisioner) {
            (true, _) => "applied",
            (false, true) => "no provisioner",
            (false, false) => "not applied",
        };
        format!("{}{version} ({progress})", plan.role)
    });
    fields([
        (
            "Name",
            status
                .namespace
                .as_ref()
                .zip(status.name.as_ref())
                .map(|(space, name)| format!("{space}/{name}")),
        ),
        ("State", Some(status.state.to_string())),
        ("Server", status.server.clone()),
        ("Last report", Some(status.last_report.map_or_else(|| "never".into(), at))),
        (
            "Last error",
            status.last_error.as_ref().map(|error| format!("{}: {}", ago(error.time), error.message)),
        ),
        ("Key", status.key.clone()),
        ("Certificate ends", status.certificate_expires.map(at)),
        ("Cluster", cluster.clone()),
        ("Plan", plan),
        ("Plan error", plan_error.clone()),
        ("Machine", machine.clone()),
        ("Bootstrap", run.as_ref().map(|run| format!("{:?}", run.phase))),
        ("Bootstrap error", run.as_ref().and_then(|run| run.message.clone())),
    ])
}
