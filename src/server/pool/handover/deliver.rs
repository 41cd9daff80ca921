//! Seals a handover to each host, anew for each key, until its agent has stored it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::{Api, Client, api::ListParams};
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::record::confirmed;
use crate::{
    api::{handover::Handover, host::Host, sealed::Sealed, subject::ObjectKey},
    crypto::seal::{self, Purpose},
    k8s::{
        endpoint::Destination,
        error::{explain, is_lost_race},
        watch,
    },
    store::hosts,
};

const WRITES_AT_ONCE: usize = 16;

/// Which Hosts of the client's namespace are meant: those with these names, or else all that match.
pub struct Choice {
    pub names: Vec<String>,
    pub selector: Option<String>,
}

pub struct Offer {
    pub id: String,
    pub destination: Destination,
    pub expires: Timestamp,
    pub is_move: bool,
}

#[derive(Serialize)]
pub struct Outcome {
    pub name: String,
    pub verdict: Verdict,
    /// Why it is not stored.
    pub message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
pub enum Verdict {
    Stored,
    /// No box holds this Host's identity, so none can be stranded.
    Skipped,
    NotReached,
}

#[derive(Debug, PartialEq)]
enum DeliveryStep<'a> {
    Seal { recipient: &'a str },
    Wait(&'static str),
    End(Verdict, Option<&'static str>),
}

fn next<'a>(host: &'a Host, id: &str, now: Timestamp) -> DeliveryStep<'a> {
    let handover = host.status.handover.as_ref().filter(|handover| handover.id == id);
    let sealed_to = handover.and_then(|handover| Some(handover.sealed.as_ref()?.recipient.as_str()));
    let end = |verdict, why| DeliveryStep::End(verdict, Some(why));
    match (confirmed(host, now).filter(|stored| stored.id == id), host.sealing_key()) {
        _ if host.is_revoked() => end(Verdict::Skipped, "it is revoked"),
        _ if host.is_deleting() => end(Verdict::Skipped, "it is being deleted"),
        _ if host.spec.identity.is_none() && host.report().is_none() => {
            end(Verdict::Skipped, "it has not joined")
        }
        _ if host.spec.identity.is_none() => {
            end(Verdict::NotReached, "it reports with a kubeconfig of yours; give it another")
        }
        (Some(stored), _) if stored.is_move && !host.is_marked_for_a_move() => DeliveryStep::Wait(
            "it has stored the handover, but is not labelled for the move; is hostgate running?",
        ),
        (Some(_), _) => DeliveryStep::End(Verdict::Stored, None),
        (None, None) if host.report().is_none() => {
            DeliveryStep::Wait("it has not reported since it joined or was restored")
        }
        (None, None) if host.lacks_proof() => {
            DeliveryStep::Wait("it has yet to renew with a proof of its TPM")
        }
        (None, None) => end(Verdict::NotReached, "it is cloned, or its agent has sent no sealing key"),
        (None, Some(recipient)) if sealed_to != Some(recipient) => DeliveryStep::Seal { recipient },
        (None, Some(_)) if host.is_marked_ready() => DeliveryStep::Wait(
            "its agent has not stored the handover; can the box reach that server? See its log",
        ),
        (None, Some(_)) => DeliveryStep::Wait("it is not reporting"),
    }
}

/// Whether its last report came through the gateway.
fn is_at_the_gateway(host: &Host) -> Option<bool> {
    Some(host.spec.identity.as_ref()?.certificate(host.last_credential()?)?.authority.is_some())
}

/// For a host that is to change doors, to have stored the handover is not enough.
fn next_for_the_other_door<'a>(
    host: &'a Host,
    step: DeliveryStep<'a>,
    to_the_gateway: bool,
) -> DeliveryStep<'a> {
    match step {
        _ if is_at_the_gateway(host) == Some(to_the_gateway) => {
            DeliveryStep::End(Verdict::Stored, Some("it has changed over"))
        }
        DeliveryStep::End(Verdict::Stored, _) => {
            DeliveryStep::Wait("its agent has stored the handover, and has yet to change over; see its log")
        }
        step => step,
    }
}

impl Choice {
    /// The chosen Hosts, of which there must be some.
    pub async fn resolve(&self, client: &Client) -> Result<Vec<String>> {
        let found: Vec<String> = self.list(client).await?.iter().map(|host| host.name().into()).collect();
        let namespace = client.default_namespace();
        if let Some(name) = self.names.iter().find(|name| !found.contains(name)) {
            anyhow::bail!("there is no Host {namespace}/{name}; see `hostgate host list -A`");
        }
        ensure!(
            !found.is_empty(),
            "no Host in the namespace {namespace} is chosen; see `hostgate host list -A`"
        );
        Ok(found)
    }

    async fn list(&self, client: &Client) -> Result<Vec<Host>> {
        let params = ListParams { label_selector: self.selector.clone(), ..ListParams::default() };
        let all = watch::list(&Api::default_namespaced(client.clone()), params).await;
        let mut all: Vec<Host> = all.context("cannot list Hosts")?;
        all.retain(|host| self.names.is_empty() || self.names.iter().any(|name| name == host.name()));
        Ok(all)
    }
}

impl Offer {
    /// Goes on until each chosen Host has its verdict, or for `patience`. `progress` hears how many have, of all.
    pub async fn deliver(
        &self,
        client: &Client,
        choice: &Choice,
        patience: Duration,
        mut progress: impl FnMut(usize, usize),
    ) -> Result<Vec<Outcome>> {
        let started = Instant::now();
        let mut changing_doors = BTreeSet::new();
        loop {
            let hosts = choice.list(client).await?;
            let to_the_gateway = self.destination.cluster.is_gateway();
            let at_the_other_door =
                hosts.iter().filter(|host| !self.is_move && is_at_the_gateway(host) == Some(!to_the_gateway));
            changing_doors.extend(at_the_other_door.map(|host| host.name().to_owned()));
            let steps = stream::iter(&hosts).map(|host| {
                let mut step = next(host, &self.id, Timestamp::now());
                if changing_doors.contains(host.name()) {
                    step = next_for_the_other_door(host, step, to_the_gateway);
                }
                async move { (host.name(), self.advance(client, host, step).await) }
            });
            let steps: BTreeMap<_, _> = steps.buffer_unordered(WRITES_AT_ONCE).collect().await;
            let ended = steps.values().filter(|step| step.is_ok()).count();
            progress(ended, steps.len());
            if ended == steps.len() || started.elapsed() >= patience {
                let outcome = |(name, step): (&str, Result<_, String>)| {
                    let (verdict, message) = step.unwrap_or_else(|why| (Verdict::NotReached, Some(why)));
                    Outcome { name: name.into(), verdict, message }
                };
                return Ok(steps.into_iter().map(outcome).collect());
            }
            sleep((started.elapsed() / 4).clamp(Duration::from_millis(100), Duration::from_secs(5))).await;
        }
    }

    /// The verdict, or what it waits for.
    async fn advance(
        &self,
        client: &Client,
        host: &Host,
        step: DeliveryStep<'_>,
    ) -> Result<(Verdict, Option<String>), String> {
        match step {
            DeliveryStep::End(verdict, why) => Ok((verdict, why.map(Into::into))),
            DeliveryStep::Wait(why) => Err(why.into()),
            DeliveryStep::Seal { recipient } => match self.seal(client, host, recipient).await {
                Err(error) if !is_lost_race(&error) => Ok((Verdict::NotReached, Some(explain(&error)))),
                _ => Err("its agent has yet to fetch the handover".into()),
            },
        }
    }

    async fn seal(&self, client: &Client, host: &Host, recipient: &str) -> Result<()> {
        let Self { id, destination, expires, is_move } = self;
        let plain = serde_json::to_vec(destination)?;
        let ciphertext = seal::seal(recipient, &ObjectKey::of(host), Purpose::Handover { id }, &plain)?;
        let handover = Handover {
            id: id.clone(),
            server: destination.cluster.server.clone(),
            expires: *expires,
            is_move: *is_move,
            sealed: Some(Sealed { id: id.clone(), recipient: recipient.into(), ciphertext }),
        };
        // Not a compare-and-swap, which each report would defeat: text for a key that has gone is only removed.
        let written =
            hosts::patch_status(client, &ObjectKey::of(host), json!({ "handover": handover })).await;
        written.map(drop).context("cannot write the Host's status")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{
        fixtures::{consenting, host, merged, now},
        names::label,
    };

    #[test]
    fn each_host_is_sealed_to_awaited_or_given_its_verdict() {
        let fresh = consenting("a", json!({}));
        let recipient = fresh.sealing_key().unwrap();
        let sealed = json!({"status": {"handover": {
            "id": "h", "server": "", "expires": "2031-01-01T00:00:00Z", "isMove": true,
            "sealed": {"id": "h", "recipient": recipient, "ciphertext": ""},
        }}});
        let stored = merged(sealed.clone(), json!({"status": {"report": {"agent": {"handover": "h"}}}}));
        let labelled =
            merged(stored.clone(), json!({"metadata": {"labels": {label::MOVE: label::HANDED_OVER}}}));
        let silent = json!({"status": {"conditions": []}});
        let restarted = json!({"status": {"handover": {"sealed": {"recipient": "before the restart"}}}});
        for (host, id, words) in [
            (fresh.clone(), "h", "Seal"),
            (consenting("a", merged(sealed.clone(), silent)), "h", "is not reporting"),
            (consenting("a", merged(sealed, restarted)), "h", "Seal"),
            (consenting("a", stored), "h", "is not labelled"),
            (consenting("a", labelled.clone()), "h", "Stored"),
            (consenting("a", labelled), "newer", "Seal"),
            (consenting("a", json!({"spec": {"revoked": true}})), "h", "Skipped"),
            (
                consenting("a", json!({"status": {"report": {"agent": {"sealingKey": null}}}})),
                "h",
                "no sealing key",
            ),
            (host("a", json!({})), "h", "a kubeconfig of yours"),
            (host("a", json!({"status": null})), "h", "Skipped"),
        ] {
            let step = format!("{:?}", next(&host, id, now()));
            assert!(step.contains(words), "{step} for {words}");
        }
    }
}
