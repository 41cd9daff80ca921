//! The signer `hostgate.dev/host`.
//!
//! An approval alone gets no certificate, since anyone with the right can write one. The Host must expect it.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use kube::{Api, Client, ResourceExt, api::PostParams};

use super::{ca, csrs};
use crate::{
    api::{
        csr::{self, Csr, Stage},
        host::Host,
        identity::sha256_hex,
        names::CA_SECRET,
        subject::ObjectKey,
    },
    k8s::{
        clock,
        queue::Queue,
        watch::{self, Change},
    },
    server::approver::csr::requested_key,
    store::hosts,
};

const WORKERS: usize = 8;

fn is_due(csr: &Csr) -> bool {
    Stage::of(csr) == Stage::Admitted(None)
}

fn is_expected(host: &Host, public_key: &[u8], csr: &Csr) -> bool {
    let key = host.spec.identity.as_ref().and_then(|identity| identity.key(&sha256_hex(public_key)));
    key.is_some_and(|key| {
        key.certificates.iter().any(|held| Some(&held.request_uid) == csr.metadata.uid.as_ref())
    })
}

pub async fn run(client: &Client) {
    let queue = Queue::default();
    let on_change = |change: Change<Csr>| {
        if let Change::Listed(csr) | Change::Seen(csr) = change
            && is_due(&csr)
        {
            queue.add(ObjectKey::of(&csr));
        }
    };
    tokio::join!(
        watch::follow(Api::all(client.clone()), csrs::selector(), on_change),
        queue.run("signer", WORKERS, |key| sign(client, key)),
    );
}

async fn sign(client: &Client, ObjectKey { name, .. }: ObjectKey) -> Result<Option<Duration>> {
    let api = Api::<Csr>::all(client.clone());
    let Some(mut csr) = api.get_opt(&name).await.context("cannot read the CSR")?.filter(is_due) else {
        return Ok(None);
    };
    match certificate(client, &csr).await? {
        Some(pem) => csr.status.get_or_insert_default().certificate = Some(ByteString(pem.into())),
        None => {
            let message =
                "no Host expects this certificate: it was deleted or reset, or hostgate did not admit it";
            csr = csr::with_condition(csr, "Failed", true, "NotExpected", message);
        }
    }
    let written = api.replace_subresource("status", &csr.name_any(), &PostParams::default(), &csr).await;
    written.map(|_| None).context("cannot write the certificate")
}

async fn certificate(client: &Client, csr: &Csr) -> Result<Option<String>> {
    let Some(((key, public_key), seconds)) = requested_key(csr).zip(csr.spec.expiration_seconds) else {
        return Ok(None);
    };
    // The CA is read live, so that a host which renews after a rotation gets the new one.
    let (host, ca) = tokio::try_join!(hosts::get(client, &key), ca::store::read(client))?;
    if !host.is_some_and(|host| is_expected(&host, &public_key, csr)) {
        return Ok(None);
    }
    let ca = ca.with_context(|| format!("the Secret {CA_SECRET} is gone; restore it from a backup"))?;
    let (now, lifetime) =
        (clock::synced_now(client).await?, Duration::from_secs(seconds.unsigned_abs().into()));
    ca.certify_host(&key, &public_key, now, lifetime).map(Some)
}
