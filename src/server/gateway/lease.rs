//! This replica's Lease, which says whom it has heard. `store::heartbeats` reads it.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch},
};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::{state::State, timing::Timing};
use crate::{
    api::names::{
        GATEWAY, SYSTEM_NAMESPACE,
        annotation::{LINKED_HOSTS, TUNNEL_ADDRESS},
        label,
    },
    k8s::{clock, queue::note_failure, written_by},
    store::heartbeats,
};

const RETRY_EVERY: Duration = Duration::from_millis(500);

fn api(client: &Client) -> Api<Lease> {
    Api::namespaced(client.clone(), SYSTEM_NAMESPACE)
}

/// `tunnel` is where the other replicas reach this one.
pub async fn keep_renewing(state: &State, name: &str, tunnel: Option<SocketAddr>) {
    let Timing { renew_every, give_up_after, .. } = state.timing;
    let mut renewed = Instant::now();
    state.hosts.synced().await;
    loop {
        let outcome = timeout(give_up_after / 2, renew(state, name, tunnel)).await;
        match outcome.context("no answer").flatten().context("cannot renew the gateway's Lease") {
            Ok(()) => {
                renewed = Instant::now();
                state.links.set_open(true);
                sleep(renew_every).await;
            }
            Err(error) => {
                note_failure("gateway", &name, &error);
                if renewed.elapsed() > give_up_after {
                    state.links.set_open(false);
                }
                sleep(RETRY_EVERY.max(renew_every / 5)).await;
            }
        }
    }
}

async fn renew(state: &State, name: &str, tunnel: Option<SocketAddr>) -> Result<()> {
    // Orders and revocations would not reach the links.
    ensure!(state.hosts.is_synced(), "the watch of Hosts is not up to date");
    let (now, window) = (clock::synced_now(&state.client).await?, state.timing.window);
    let mut annotations = json!({ LINKED_HOSTS: heartbeats::encode(&state.links.lately_heard(window)) });
    if let Some(address) = tunnel {
        annotations[TUNNEL_ADDRESS] = json!(address);
    }
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {
            "name": name,
            "labels": { label::GATEWAY: "" },
            "annotations": annotations,
        },
        "spec": {
            "holderIdentity": sysinfo::System::host_name().ok(),
            "leaseDurationSeconds": window.as_secs(),
            "renewTime": MicroTime(now),
        },
    });
    api(&state.client).patch(name, &written_by(GATEWAY).force(), &Patch::Apply(lease)).await?;
    Ok(())
}

/// A replica leaves its Lease behind, since that keeps its Hosts ready while they find another.
pub async fn delete_outdated(client: &Client, timing: Timing) {
    let delete = async || {
        let now = clock::synced_now(client).await?;
        for lease in api(client).list(&heartbeats::selector()).await? {
            let renewed = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
            if renewed
                .is_none_or(|time| now.duration_since(time.0).unsigned_abs() > timing.lease_outdated_after)
            {
                api(client).delete(&lease.name_any(), &DeleteParams::default()).await?;
            }
        }
        anyhow::Ok(())
    };
    loop {
        if let Err(error) = delete().await.context("cannot delete the Leases of replicas that are gone") {
            note_failure("gateway", &GATEWAY, &error);
        }
        sleep(Duration::from_mins(1)).await;
    }
}
