//! Keeps hostgate's own certificate in its Secret, and the `caBundle` right.
//!
//! Every replica does this, since each needs a certificate before any is the leader. Every write is a
//! compare-and-swap, and every date is by the API server's clock, which is the one that checks the certificate.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, ensure};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use tokio::time::{Instant, sleep, timeout};

use super::{
    issue::issue,
    resolver::Resolver,
    rotation::{Keyring, RotationStep, Wanted},
};
use crate::{
    k8s::{client::CALL_TIMEOUT, clock, error::is_lost_race, queue::note_failure},
    store::webhooks::Configuration,
};

const SECRET: &str = "hostgate-tls";
/// An API server learns of a new `caBundle` by a watch of its own.
const FIRST_SETTLE: Duration = Duration::from_millis(250);

pub struct Keeper<'a> {
    client: &'a Client,
    secrets: Api<Secret>,
    lifetime: Duration,
    resolver: &'a Resolver,
    /// The bundle that both configurations have, and since when.
    published: Option<(ByteString, Instant)>,
}

impl<'a> Keeper<'a> {
    pub fn new(client: &'a Client, namespace: &str, lifetime: Duration, resolver: &'a Resolver) -> Self {
        Self {
            client,
            secrets: Api::namespaced(client.clone(), namespace),
            lifetime,
            resolver,
            published: None,
        }
    }

    pub async fn run(mut self) {
        let period = (self.lifetime / 20).min(Duration::from_secs(2));
        loop {
            match timeout(CALL_TIMEOUT * 2, self.step()).await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                Ok(()) => sleep(period).await,
                Err(error) => {
                    note_failure("tls", &SECRET, &error);
                    sleep(if is_lost_race(&error) { period / 20 } else { period / 2 }).await;
                }
            }
        }
    }

    async fn step(&mut self) -> Result<()> {
        // Before the Secret: then a bundle made from an outdated Secret loses its compare-and-swap.
        let configurations = Configuration::read_both(self.client).await?;
        let names: BTreeSet<String> = configurations.iter().flat_map(Configuration::server_names).collect();
        let names = Vec::from_iter(names);
        ensure!(
            !names.is_empty(),
            "the webhook configurations name no server; apply `hostgate manifests` again"
        );
        let keyring = self.rotate(&configurations, &names).await?;

        let bundle = keyring.bundle();
        for configuration in configurations.iter().filter(|configuration| !configuration.has_bundle(&bundle))
        {
            self.published = None;
            configuration.set_bundle(self.client, &bundle).await?;
        }
        if self.published.as_ref().is_none_or(|(published, _)| *published != bundle) {
            self.published = Some((bundle, Instant::now()));
        }
        if !self.resolver.has_live_certificate() {
            sleep(FIRST_SETTLE).await;
        }
        self.resolver.serve(keyring.serving.context("the Secret has no certificate")?.pair()?)
    }

    async fn rotate(&self, configurations: &[Configuration], names: &[String]) -> Result<Keyring> {
        let stored = self.secrets.get_opt(SECRET).await.context("cannot read the TLS Secret")?;
        let keyring =
            stored.as_ref().and_then(|secret| secret.data.as_ref()).map(Keyring::read).unwrap_or_default();
        let published = self.published.as_ref().filter(|(bundle, _)| {
            *bundle == keyring.bundle()
                && configurations.iter().all(|configuration| configuration.has_bundle(bundle))
        });
        let wanted = Wanted { names, lifetime: self.lifetime, now: clock::sync(self.client).await? };
        let fresh = || issue(names, self.lifetime, wanted.now).map(Some);
        let step = keyring.next_step(&wanted, published.map(|(_, since)| since.elapsed()));
        let keyring = match step {
            RotationStep::Rest => return Ok(keyring),
            RotationStep::Stage => Keyring { staged: fresh()?, ..keyring },
            RotationStep::Promote => keyring.clone().switched_to(keyring.staged),
            RotationStep::Replace => keyring.switched_to(fresh()?),
        };
        let (params, data) = (PostParams::default(), Some(keyring.data()));
        let written = match stored {
            Some(stored) => self.secrets.replace(SECRET, &params, &Secret { data, ..stored }).await,
            None => {
                let labels = Some([("app.kubernetes.io/name".into(), "hostgate".into())].into());
                let metadata = ObjectMeta { name: Some(SECRET.into()), labels, ..ObjectMeta::default() };
                let type_ = Some("kubernetes.io/tls".into());
                self.secrets.create(&params, &Secret { metadata, type_, data, ..Secret::default() }).await
            }
        };
        written.context("cannot write the TLS Secret")?;
        tracing::info!(?step, "rotated the TLS Secret");
        Ok(keyring)
    }
}
