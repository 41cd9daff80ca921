//! `hostgate release`.

use anyhow::{Result, ensure};
use kube::{Client, api::ListParams};

use super::{
    output::{remark, say},
    target::{Reach, Target},
};
use crate::{
    api::{Cluster, names::label, subject::ObjectKey, syntax},
    gate::{self, release::Outcome},
    k8s::{clusters, error::explain},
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

async fn release(client: &Client, cluster: Cluster, keep_paused: bool) -> Result<()> {
    let key = ObjectKey::of(&cluster);
    say(&match gate::release::by_hand(client, cluster, keep_paused).await? {
        Outcome::AlreadyReleased => format!("cluster {key} is already released"),
        Outcome::Released if keep_paused => format!("cluster {key} released, and left paused"),
        Outcome::Released => format!("cluster {key} released"),
    })
}
