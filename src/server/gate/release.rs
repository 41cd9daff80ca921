//! A release by a person. It needs no running hostgate, since the write is not sent to the webhooks.

use anyhow::{Context, Result, bail};
use kube::{Client, api::Patch};

use crate::{
    api::{Cluster, cluster::Phase, subject::ObjectKey},
    k8s::{error::is_lost_race, written_by},
    store::clusters,
};

pub enum Outcome {
    Released,
    AlreadyReleased,
}

pub async fn by_hand(client: &Client, mut cluster: Cluster, keep_paused: bool) -> Result<Outcome> {
    let (key, api) = (ObjectKey::of(&cluster), clusters::api(client, &cluster));
    let mut tries_left = 20;
    loop {
        match cluster.phase() {
            Phase::Waiting => {}
            Phase::Released if !cluster.paused || keep_paused => return Ok(Outcome::AlreadyReleased),
            _ if cluster.paused => {
                bail!("the Cluster {key} is not waiting, and its pause is not hostgate's to lift")
            }
            _ => bail!("the Cluster {key} is not waiting"),
        }
        let patch = Patch::Merge(cluster.release_patch(keep_paused));
        let written = api.patch(&key.name, &written_by("hostgate-release"), &patch).await;
        match written.with_context(|| format!("cannot release the Cluster {key}")) {
            Err(error) if is_lost_race(&error) && tries_left > 0 => tries_left -= 1,
            written => return written.map(|_| Outcome::Released),
        }
        cluster = api.get(&key.name).await?;
    }
}
