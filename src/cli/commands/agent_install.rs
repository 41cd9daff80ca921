//! `hostgate agent install` and `hostgate agent uninstall`.

use std::{
    env,
    path::{Path, absolute},
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::agent_flags::Flags;
use crate::{
    agent::{
        install::{self, Installation, SERVICE},
        status::{self, Activity, Status},
    },
    cli::{
        output::{remark, say},
        process::Usage,
        target::Target,
    },
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Install {
    #[command(flatten)]
    flags: Flags,
    /// Drop the installed flags that are not given again
    #[arg(long)]
    replace_flags: bool,
    /// How long to wait for an accepted report. The agent goes on trying afterwards. 0s does not wait
    #[arg(long, default_value = "2m", value_parser = humantime::parse_duration)]
    wait: Duration,
}

#[derive(clap::Args)]
pub struct Uninstall {
    /// Also while the box runs a Machine or a plan, which is left running
    #[arg(long)]
    force: bool,
}

pub async fn install(Install { flags, replace_flags, wait }: Install, target: &Target) -> Result<()> {
    ensure!(
        target.kubeconfig.is_none() && target.context.is_none(),
        Usage(
            "an installed agent joins by token; give --bootstrap-kubeconfig, without --kubeconfig or --context"
        )
    );
    // A default is left out, so that it follows the agent's upgrades.
    let is_given = |word: &String| {
        env::args_os().any(|given| given.to_string_lossy().split('=').next() == word.split('=').next())
    };
    let mut words = Vec::from_iter(flags.to_args()?.into_iter().filter(is_given));
    words.extend(target.namespace.iter().map(|namespace| format!("--namespace={namespace}")));
    let installation = Installation {
        bootstrap_kubeconfig: flags.bootstrap_kubeconfig,
        state_dir: absolute(flags.state_dir)?,
        name: flags.name,
        flags: words,
        replaces_flags: replace_flags,
    };
    let was_started = installation.apply().await?;
    let since = was_started.then(Timestamp::now);
    remark(&format!(
        "the unit {SERVICE} {}",
        if was_started { "is installed and started" } else { "is up to date" }
    ));
    if wait.is_zero() {
        return Ok(());
    }
    let Status { namespace, name, .. } = await_report(&installation.state_dir, since, wait).await?;
    say(&format!("host {}/{} is reporting", namespace.unwrap_or_default(), name.unwrap_or_default()))
}

/// What was recorded before `since` is an earlier agent's.
async fn await_report(state_dir: &Path, since: Option<Timestamp>, patience: Duration) -> Result<Status> {
    let started = Instant::now();
    loop {
        sleep(Duration::from_millis(200)).await;
        let status = status::read(state_dir).ok();
        let error = status.as_ref().and_then(|it| it.last_error.as_ref()).filter(|it| Some(it.time) >= since);
        let error = error.map(|error| error.message.clone());
        let has_given_up = error.is_some() && status.as_ref().is_some_and(|it| it.state == Activity::Stopped);
        if let Some(status) = status.filter(|it| it.state == Activity::Reporting && it.last_report >= since) {
            return Ok(status);
        }
        if has_given_up || started.elapsed() >= patience {
            let why = error.unwrap_or_else(|| format!("see `journalctl -u {SERVICE}`"));
            bail!("the agent is installed and keeps trying, but no report has been accepted: {why}");
        }
    }
}

pub fn uninstall(args: &Uninstall) -> Result<()> {
    if let Some(kept) = install::uninstall(args.force)? {
        remark(&format!("{} still holds this host's identity; remove it yourself", kept.display()));
    }
    say(
        "the agent is removed; its Host stays until you run `kubectl delete host NAME` in the management cluster",
    )
}
