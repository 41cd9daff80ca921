//! The Mutating- and ValidatingWebhookConfiguration named `hostgate`, read as one type.

use anyhow::{Context, Result};
use axum::http::Uri;
use k8s_openapi::{ByteString, api::admissionregistration::v1::ValidatingWebhook};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch},
};
use serde_json::{Value, json};

use crate::{api::names::HOSTGATE, k8s::written_by};

pub const FOR_CLUSTERS: &str = "clusters.hostgate.dev";
pub const FOR_RELEASED_CLUSTERS: &str = "released.clusters.hostgate.dev";
pub const FOR_HOSTS: &str = "hosts.hostgate.dev";
pub const FOR_THE_AUDIT: &str = "audit.hosts.hostgate.dev";

pub struct Configuration {
    pub kind: &'static str,
    version: Option<String>,
    /// A mutating webhook has the same fields, and one more.
    pub webhooks: Vec<ValidatingWebhook>,
}

fn api(client: &Client, kind: &str) -> Api<DynamicObject> {
    let kind = GroupVersionKind::gvk("admissionregistration.k8s.io", "v1", kind);
    Api::all_with(client.clone(), &ApiResource::from_gvk(&kind))
}

impl Configuration {
    pub async fn read_both(client: &Client) -> Result<[Self; 2]> {
        let mutating = Self::read(client, "MutatingWebhookConfiguration");
        Ok(tokio::try_join!(mutating, Self::read(client, "ValidatingWebhookConfiguration"))?.into())
    }

    async fn read(client: &Client, kind: &'static str) -> Result<Self> {
        let found =
            api(client, kind).get_opt(HOSTGATE).await.with_context(|| format!("cannot read the {kind}"))?;
        let found =
            found.with_context(|| format!("there is no {kind} {HOSTGATE}; apply `hostgate manifests`"))?;
        let webhooks: Option<Vec<ValidatingWebhook>> =
            serde::Deserialize::deserialize(&found.data["webhooks"])?;
        Ok(Self { kind, version: found.metadata.resource_version, webhooks: webhooks.unwrap_or_default() })
    }

    /// The names that the API server expects in the certificate.
    pub fn server_names(&self) -> impl Iterator<Item = String> {
        self.webhooks.iter().filter_map(|webhook| match &webhook.client_config.service {
            Some(service) => Some(format!("{}.{}.svc", service.name, service.namespace)),
            None => {
                let url: Uri = webhook.client_config.url.as_ref()?.parse().ok()?;
                Some(url.host()?.trim_matches(['[', ']']).into())
            }
        })
    }

    pub fn has_bundle(&self, bundle: &ByteString) -> bool {
        self.webhooks.iter().all(|webhook| webhook.client_config.ca_bundle.as_ref() == Some(bundle))
    }

    /// Fails if the configuration has changed since it was read.
    pub async fn set_bundle(&self, client: &Client, bundle: &ByteString) -> Result<()> {
        let entry = |webhook: &ValidatingWebhook| {
            json!({
                "name": webhook.name, "clientConfig": { "caBundle": bundle },
            })
        };
        let webhooks: Vec<Value> = self.webhooks.iter().map(entry).collect();
        let patch = Patch::Strategic(
            json!({ "metadata": { "resourceVersion": self.version }, "webhooks": webhooks }),
        );
        let written = api(client, self.kind).patch(HOSTGATE, &written_by(HOSTGATE), &patch).await;
        written.map(drop).with_context(|| format!("cannot set the caBundle of the {}", self.kind))
    }
}
