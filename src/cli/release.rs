//! `hostgate release`. It needs no running hostgate: the write that it makes is not sent to the webhooks.

use anyhow::{Context, Result, bail, ensure};
use kube::{
    Client,
    api::{ListParams, Patch},
};

use super::{
    output::{remark, say},
    target::{Reach, Target},
};
use crate::{
    api::{Cluster, cluster::Phase, names::label, subject::ObjectKey, syntax},
    k8s::{
        clusters,
        error::{explain, is_lost_race},
        written_by,
    },
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The Cluster's name
    #[arg(required_unless_present = "all", conflicts_with_all = ["all", "all_namespaces"],
          value_parser = syntax::object_name)]
    name: Option<String>,
    /// Release every waiting Cluster of the namespace, or with -A of all
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    reach: Reach,
    /// Take the pause over from hostgate, instead of lifting it
    #[arg(long)]
    keep_paused: bool,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let client = target.client().await?;
    if let Some(name) = &args.name {
        return release(&client, clusters::get(&client, name).await?, args.keep_paused).await;
    }
    let params = ListParams::default().labels(&format!("{}={}", label::GATE, label::WAITING));
    let waiting = match clusters::discover(&client).await? {
        Some(resource) => {
            clusters::list_at(&client, &resource, args.reach.namespace(&client), params).await?
        }
        None => Vec::new(),
    };
    if waiting.is_empty() {
        remark("no Cluster is waiting");
    }
    let mut failures = 0;
    for cluster in waiting {
        if let Err(error) = release(&client, cluster, args.keep_paused).await {
            remark(&format!("error: {}", explain(&error)));
            failures += 1;
        }
    }
    ensure!(failures == 0, "{failures} Cluster(s) still wait");
    Ok(())
}

async fn release(client: &Client, mut cluster: Cluster, keep_paused: bool) -> Result<()> {
    let (key, api) = (ObjectKey::of(&cluster), clusters::api(client, &cluster));
    let mut tries_left = 20;
    loop {
        match cluster.phase() {
            Phase::Waiting => {}
            Phase::Released if !cluster.paused || keep_paused => {
                return say(&format!("cluster {key} is already released"));
            }
            _ if cluster.paused => {
                bail!("the Cluster {key} is not waiting, and its pause is not hostgate's to lift")
            }
            _ => bail!("the Cluster {key} is not waiting"),
        }
        let patch = Patch::Merge(cluster.release_patch(keep_paused));
        let written = api.patch(&key.name, &written_by("hostgate-release"), &patch).await;
        match written.with_context(|| format!("cannot release the Cluster {key}")) {
            Err(error) if is_lost_race(&error) && tries_left > 0 => tries_left -= 1,
            Err(error) => return Err(error),
            Ok(_) => {
                return say(&format!(
                    "cluster {key} released{}",
                    if keep_paused { ", and left paused" } else { "" }
                ));
            }
        }
        cluster = api.get(&key.name).await?;
    }
}
