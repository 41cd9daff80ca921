//! A Lease in the site's own cluster, so that no two boxes restart their control planes at once.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
};

use super::context::Passing;
use crate::agent::{
    machine::site_api::{SiteApi, node_name},
    node::system::System,
};

const NAME: &str = "hostgate-upkeep";
/// A box that has died with it holds up the others for this long.
pub const DURATION: Duration = Duration::from_mins(30);

async fn leases(system: &System) -> Result<(Api<Lease>, Option<Lease>, String)> {
    let api: Api<Lease> = Api::namespaced(SiteApi::own_server(system).await?.client, "kube-system");
    let lease = api.get_opt(NAME).await.context("cannot read the site's Lease")?;
    Ok((api, lease, node_name(system).await?))
}

fn holder(lease: &Lease, now: Timestamp) -> Option<&str> {
    let spec = lease.spec.as_ref()?;
    let age = now.duration_since(spec.renew_time.as_ref()?.0).unsigned_abs();
    spec.holder_identity.as_deref().filter(|_| age < DURATION)
}

pub async fn take(system: &System) -> Result<()> {
    let ((api, lease, own), now) = (leases(system).await?, Timestamp::now());
    if let Some(other) = lease.as_ref().and_then(|lease| holder(lease, now)).filter(|holder| *holder != own) {
        bail!(Passing(format!("the Node {other} is restarting its control plane")));
    }
    let spec = Some(LeaseSpec {
        holder_identity: Some(own),
        renew_time: Some(MicroTime(now)),
        lease_duration_seconds: DURATION.as_secs().try_into().ok(),
        ..LeaseSpec::default()
    });
    let (params, metadata) =
        (PostParams::default(), ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() });
    let written = match lease {
        Some(lease) => api.replace(NAME, &params, &Lease { spec, ..lease }).await,
        None => api.create(&params, &Lease { metadata, spec }).await,
    };
    written.map(drop).context("cannot take the site's Lease")
}

pub async fn give_back(system: &System) -> Result<()> {
    let (api, lease, own) = leases(system).await?;
    if let Some(lease) = lease.filter(|lease| holder(lease, Timestamp::now()) == Some(&own)) {
        api.replace(NAME, &PostParams::default(), &Lease { spec: Some(LeaseSpec::default()), ..lease })
            .await?;
    }
    Ok(())
}
