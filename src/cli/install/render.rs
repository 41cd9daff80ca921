//! Renders the kustomize base and its components, as `hostgate manifests` prints them.

use std::str::FromStr;

use anyhow::Result;
use axum::http::Uri;
use serde_json::{Value, json};

use super::features::Features;
use crate::{
    api::names::label,
    k8s::yaml,
    store::webhooks::{FOR_HOSTS, FOR_THE_AUDIT},
};

const BASE: [&str; 5] = [
    include_str!("../../../manifests/base/namespace.yaml"),
    include_str!("../../../manifests/base/guard.yaml"),
    include_str!("../../../manifests/base/rbac.yaml"),
    include_str!("../../../manifests/base/workload.yaml"),
    include_str!("../../../manifests/base/webhooks.yaml"),
];
const HOST_CRD: &str = include_str!("../../../manifests/base/crd.yaml");
const SECURE_ACCESS: &str = include_str!("../../../manifests/components/secure-access/rbac.yaml");
const FLOW_CONTROL: &str = include_str!("../../../manifests/components/secure-access/flow-control.yaml");
const PROVIDER_CRDS: &str = include_str!("../../../manifests/components/provider/crds.yaml");
const PROVIDER: &str = include_str!("../../../manifests/components/provider/rbac.yaml");
const PROVIDER_POLICIES: &str = include_str!("../../../manifests/components/provider/policies.yaml");
const BYOH: &str = include_str!("../../../manifests/components/byoh/rbac.yaml");

/// `https://HOST[:PORT]`, without a trailing slash.
#[derive(Clone, Debug)]
pub struct WebhookUrl(String);

impl FromStr for WebhookUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = text.trim_end_matches('/');
        let authority = url.parse::<Uri>().ok().and_then(|uri| uri.into_parts().authority);
        let is_plain = authority.is_some_and(|authority| {
            let port = authority.port_u16().map(|port| format!(":{port}")).unwrap_or_default();
            !authority.host().is_empty() && url == format!("https://{}{port}", authority.host())
        });
        if is_plain { Ok(Self(url.into())) } else { Err("must be https://HOST:PORT, with no path") }
    }
}

pub struct Installation {
    pub features: Features,
    pub image: Option<String>,
    pub opt_in: bool,
    pub webhook_url: Option<WebhookUrl>,
}

impl Installation {
    pub fn objects(&self) -> Result<Vec<Value>> {
        let components = [
            (self.features.secure_access(), SECURE_ACCESS),
            (self.features.secure_access(), FLOW_CONTROL),
            (self.features.byoh(), BYOH),
            (self.features.provider(), PROVIDER),
            (self.features.provider(), PROVIDER_POLICIES),
            // Last, so that `kubectl delete` reaches them long after the guard has taken note of it.
            (true, HOST_CRD),
            (self.features.provider(), PROVIDER_CRDS),
        ];
        let files =
            BASE.into_iter().chain(components.into_iter().filter_map(|(is_on, file)| is_on.then_some(file)));
        let mut objects = Vec::new();
        for file in files {
            for object in yaml::read_all(file.as_bytes())? {
                objects.extend(self.adapted(object));
            }
        }
        Ok(objects)
    }

    fn adapted(&self, mut object: Value) -> Option<Value> {
        match object["kind"].as_str()? {
            "Deployment" | "Service" | "PodDisruptionBudget" if self.webhook_url.is_some() => return None,
            "Deployment" => self.adapt_container(&mut object["spec"]["template"]["spec"]["containers"][0]),
            "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => {
                object["webhooks"].as_array_mut()?.iter_mut().for_each(|webhook| self.adapt_webhook(webhook));
            }
            _ => {}
        }
        Some(object)
    }

    fn adapt_container(&self, container: &mut Value) {
        if let Some(image) = &self.image {
            container["image"] = json!(image);
        }
        let gates = [
            (self.features.secure_access(), "SecureAccess"),
            (self.features.byoh(), "BYOH"),
            (self.features.provider(), "Provider"),
        ];
        for (_, gate) in gates.into_iter().filter(|(is_on, _)| *is_on) {
            append(&mut container["args"], json!(format!("--feature-gates={gate}=true")));
        }
    }

    fn adapt_webhook(&self, webhook: &mut Value) {
        if let Some(WebhookUrl(url)) = &self.webhook_url {
            let path = webhook["clientConfig"]["service"]["path"].as_str().unwrap_or_default();
            webhook["clientConfig"] = json!({ "url": format!("{url}{path}") });
        }
        // Hosts are guarded in every namespace.
        if self.opt_in && webhook["name"] != FOR_HOSTS && webhook["name"] != FOR_THE_AUDIT {
            let enabled = json!({ "key": label::ENABLED, "operator": "In", "values": ["true"] });
            append(&mut webhook["namespaceSelector"]["matchExpressions"], enabled);
        }
    }
}

fn append(list: &mut Value, item: Value) {
    list.as_array_mut().into_iter().for_each(|list| list.push(item.clone()));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_webhook_url_is_only_a_scheme_a_host_and_a_port() {
        for good in ["https://a.example", "https://127.0.0.1:9443/", "https://[::1]:9443"] {
            assert!(good.parse::<WebhookUrl>().is_ok(), "{good}");
        }
        for bad in [
            "http://a:1",
            "a:1",
            "https://a/x",
            "https://u@a",
            "https://a?q",
            "https://a:99999",
            "https://:1",
        ] {
            assert!(bad.parse::<WebhookUrl>().is_err(), "{bad}");
        }
    }
}
