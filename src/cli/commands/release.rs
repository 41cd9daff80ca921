//! `hostgate release`.

use anyhow::Result;
use kube::{Client, api::ListParams};

use crate::{
    api::{Cluster, names::label, subject::ObjectKey, syntax},
    cli::{
        output::{Format, remark},
        results::{Done, Results},
        target::{Reach, Target},
    },
    server::gate::{self, release::Outcome},
    store::clusters,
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
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let client = target.client().await?;
    if let Some(name) = &args.name {
        let cluster = clusters::get(&client, name).await?;
        let key = ObjectKey::of(&cluster);
        return Results::only(&args.format, &key, release(&client, cluster, args.keep_paused).await?);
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
    let mut results = Results::new(&args.format, waiting.len());
    for cluster in waiting {
        results.add(&ObjectKey::of(&cluster), release(&client, cluster, args.keep_paused).await)?;
    }
    results.finish("Cluster(s) still wait")
}

async fn release(client: &Client, cluster: Cluster, keep_paused: bool) -> Result<Done> {
    let key = ObjectKey::of(&cluster);
    Ok(match gate::release::by_hand(client, cluster, keep_paused).await? {
        Outcome::AlreadyReleased => Done::new("unchanged", format!("cluster {key} is already released")),
        Outcome::Released if keep_paused => {
            Done::new("released", format!("cluster {key} released, and left paused"))
        }
        Outcome::Released => Done::new("released", format!("cluster {key} released")),
    })
}
