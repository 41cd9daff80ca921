//! Whether a request has outlived a Host of its name. Such a request must not make that Host again.
//!
//! A deletion leaves nothing behind, and hostgate may have been down for it. So this asks the API server how things
//! stood at the request's revision. It remembers that for some minutes, so a request that waits longer gets a note.

use anyhow::{Context, Result};
use futures::{StreamExt, future::ready};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{
        ListParams, VersionMatch,
        WatchEvent::{Added, Deleted, Modified},
        WatchParams,
    },
    core::PartialObjectMeta,
};

use crate::{
    api::{csr::Csr, names::annotation::HOST_SEEN, subject::ObjectKey},
    k8s::error,
    store::hosts,
};

/// What there has been under a request's name since it was filed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum History {
    NoHost,
    HadHost,
    /// The API server no longer remembers.
    Unknown,
}

/// A sender can write this note too, and gains no more by it than by sending a new request.
pub fn note(csr: &Csr) -> Option<bool> {
    csr.annotations().get(HOST_SEEN)?.parse().ok()
}

pub fn with_note(mut csr: Csr, has_host: bool) -> Csr {
    csr.annotations_mut().insert(HOST_SEEN.into(), has_host.to_string());
    csr
}

/// `challenged` is the request whose challenge this one answers. `has_waited` also looks for a Host that came and
/// went while nobody looked, which takes a second.
pub async fn look_up(
    client: &Client,
    csr: &Csr,
    challenged: Option<&Csr>,
    host: &ObjectKey,
    has_waited: bool,
) -> Result<History> {
    if note(csr) == Some(true) || challenged.and_then(note) == Some(true) {
        return Ok(History::HadHost);
    }
    let look = async {
        let revision = earliest_revision(client, csr).await?;
        let had_host = (note(csr).is_none()
            && as_of(&hosts::api(client, &host.namespace), &host.name, &revision).await?.is_some())
            || (has_waited && has_changed_since(client, host, &revision).await?);
        anyhow::Ok(if had_host { History::HadHost } else { History::NoHost })
    };
    match look.await {
        Err(error) if error::status(error.as_ref()).is_some_and(|status| status.code == 410) => {
            Ok(if note(csr).is_some() { History::NoHost } else { History::Unknown })
        }
        found => found.with_context(|| format!("cannot tell whether the Host {host} was deleted")),
    }
}

/// An approval by hand gives a request a new revision. This goes back to its filing, or to its note.
async fn earliest_revision(client: &Client, csr: &Csr) -> Result<String> {
    let mut revision = csr.resource_version().context("the request has no revision")?;
    if csr.status.as_ref().is_none_or(|status| status.conditions.is_none()) {
        return Ok(revision);
    }
    let api = Api::<Csr>::all(client.clone());
    loop {
        let before = revision.parse::<u64>()?.saturating_sub(1).to_string();
        let earlier = as_of(&api, &csr.name_any(), &before).await?;
        match earlier.filter(|it| it.uid() == csr.uid()).and_then(|it| it.resource_version()) {
            Some(earlier) if earlier != revision => revision = earlier,
            _ => return Ok(revision),
        }
    }
}

async fn as_of<K>(api: &Api<K>, name: &str, revision: &str) -> kube::Result<Option<PartialObjectMeta<K>>>
where
    K: Resource + Clone + serde::de::DeserializeOwned + std::fmt::Debug,
{
    let params = ListParams::default()
        .fields(&format!("metadata.name={name}"))
        .at(revision)
        .matching(VersionMatch::Exact);
    Ok(api.list_metadata(&params).await?.items.pop())
}

/// A watch does not say when it has caught up, so the API server is told to end it.
async fn has_changed_since(client: &Client, host: &ObjectKey, revision: &str) -> kube::Result<bool> {
    let params = WatchParams::default().fields(&format!("metadata.name={}", host.name)).timeout(1);
    let events = hosts::api(client, &host.namespace).watch_metadata(&params, revision).await?;
    let is_change = |event| matches!(event, Ok(Added(_) | Modified(_) | Deleted(_)));
    Ok(events.any(|event| ready(is_change(event))).await)
}
