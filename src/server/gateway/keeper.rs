//! Loads the CA, makes the first one, and publishes it with the gateway's address.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use jiff::SignedDuration;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    api::{DeleteParams, Patch},
};
use serde_json::json;
use tokio::time::sleep;

use super::{
    ca::{Ca, store},
    state::State,
    tls::Tls,
};
use crate::{
    api::{
        gateway::{Origin, Published},
        host::Host,
        names::{CA_SECRET, GATEWAY, SYSTEM_NAMESPACE},
    },
    k8s::{clock, error::is_lost_race, queue::note_failure, written_by},
    server::observe::metrics::METRICS,
    store::gateway::published,
};

const READ_EVERY: Duration = Duration::from_secs(10);
const CONFIRM_EVERY: SignedDuration = SignedDuration::from_secs(30);

fn config_maps(client: &Client) -> Api<ConfigMap> {
    Api::namespaced(client.clone(), SYSTEM_NAMESPACE)
}

/// After a failure, the CA that was last read stays in use.
pub async fn run(state: &State, url: &Origin, direct_access: bool) {
    loop {
        let outcome = async {
            let ca = load(state, url).await?;
            // A replica that nobody can link to must not say that all is well.
            state.links.until_open().await;
            publish(state, url, ca.certificate, direct_access).await
        };
        let outcome = tokio::time::timeout(READ_EVERY, outcome).await;
        match outcome.context("cannot load and publish the gateway's CA yet").flatten() {
            Err(error) if is_lost_race(&error) => continue,
            Err(error) => note_failure("gateway", &CA_SECRET, &error),
            Ok(()) => {}
        }
        state.started.cancel();
        sleep(if state.tls.borrow().is_some() { READ_EVERY } else { Duration::from_secs(2) }).await;
    }
}

async fn load(state: &State, url: &Origin) -> Result<Ca> {
    let ca = match store::read(&state.client).await? {
        Some(ca) => ca,
        None => create(state).await?,
    };
    if state.tls.borrow().as_ref().is_none_or(|tls| tls.ca != ca) {
        tracing::info!(name = ca.names().first(), "the gateway uses a new CA");
        METRICS.gateway_ca_expiry.set(ca.not_after().as_second());
        state.tls.send_replace(Some(Arc::new(Tls::new(ca.clone(), url)?)));
        // A link learns the CA when it opens.
        state.links.close_all();
    }
    Ok(ca)
}

/// A new CA would lock out every box that trusts the lost one.
async fn create(state: &State) -> Result<Ca> {
    state.hosts.synced().await;
    let is_certified =
        |host: Arc<Host>| host.spec.identity.iter().any(|it| it.authorities().next().is_some());
    ensure!(
        !state.hosts.read(|hosts| hosts.all().any(is_certified)),
        "the Secret {CA_SECRET} is gone, and Hosts hold its certificates; restore it from a backup, or if it is lost, \
         run `hostgate ca rotate --lost`"
    );
    let ca = Ca::generate(None, clock::synced_now(&state.client).await?)?;
    store::save(&state.client, None, &ca).await.map(|()| ca)
}

async fn publish(state: &State, url: &Origin, authority: String, direct_access: bool) -> Result<()> {
    let (client, agents) = (&state.client, state.downloads.digests().await);
    let wanted =
        Published { url: url.to_string(), authority, confirmed_at: clock::now(), direct_access, agents };
    let is_up_to_date = published(client).await.ok().flatten().is_some_and(|stored| {
        wanted.confirmed_at.duration_since(stored.confirmed_at).abs() < CONFIRM_EVERY
            && Published { confirmed_at: wanted.confirmed_at, ..stored } == wanted
    });
    if !is_up_to_date {
        let map = Patch::Apply(
            json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": GATEWAY }, "data": wanted }),
        );
        let written = config_maps(client).patch(GATEWAY, &written_by(GATEWAY).force(), &map).await;
        written.with_context(|| format!("cannot write the ConfigMap {GATEWAY}"))?;
    }
    Ok(())
}

/// For a server without the gateway: `kubectl apply` leaves the ConfigMap, and commands would go on making JoinTokens.
/// It tries twice, since a replica with the gateway may outlast this one's start.
pub async fn withdraw(client: &Client) {
    for pause in [Duration::from_mins(2), Duration::ZERO] {
        if matches!(published(client).await, Ok(Some(_))) {
            let _ = config_maps(client).delete(GATEWAY, &DeleteParams::default()).await;
        }
        sleep(pause).await;
    }
}
