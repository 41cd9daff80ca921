//! Renders the kustomize base and its components, as `hostgate manifests` prints them.

use anyhow::Result;
use serde_json::{Value, json};

use super::features::Features;
use crate::{
    api::{
        gateway::Origin,
        names::{GATEWAY, label},
        tunnel,
    },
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
const IN_PLACE_UPGRADES: &str =
    include_str!("../../../manifests/components/in-place-upgrades/extension.yaml");
const BYOH: &str = include_str!("../../../manifests/components/byoh/rbac.yaml");
const GATEWAY_RIGHTS: &str = include_str!("../../../manifests/components/gateway/rbac.yaml");
const GATEWAY_SERVICE: &str = include_str!("../../../manifests/components/gateway/service.yaml");
const TUNNEL: &str = include_str!("../../../manifests/components/gateway/tunnel.yaml");
const ACCOUNT_POLICIES: &str = include_str!("../../../manifests/components/gateway-only/policies.yaml");
const SECRETS_POLICIES: &str =
    include_str!("../../../manifests/components/gateway-only-provider/policies.yaml");
const SECRETS_BY_NAMESPACE: &str =
    include_str!("../../../manifests/components/gateway-only-provider/rbac.yaml");
const JOIN_TOKEN_CRD: &str = include_str!("../../../manifests/components/gateway/crd.yaml");

/// What `DirectAccess=false` leaves without subjects. Left out, they would outlast a `kubectl apply`.
const DIRECT_BINDINGS: [&str; 4] =
    ["hostgate-approver", "hostgate-tokens", "hostgate-bootstrapper", "hostgate-host"];

pub struct Installation {
    pub features: Features,
    pub image: Option<String>,
    pub opt_in: bool,
    pub webhook_url: Option<Origin>,
    pub gateway_url: Option<Origin>,
}

impl Installation {
    pub fn objects(&self) -> Result<Vec<Value>> {
        let binds_secrets = self.features.gateway_only() && self.features.provider();
        let components = [
            // Before the rights that they narrow.
            (self.features.gateway_only(), ACCOUNT_POLICIES),
            (binds_secrets, SECRETS_POLICIES),
            (self.features.secure_access(), SECURE_ACCESS),
            (self.features.direct_access(), FLOW_CONTROL),
            (self.features.gateway(), GATEWAY_RIGHTS),
            (self.features.gateway(), GATEWAY_SERVICE),
            (self.features.gateway(), TUNNEL),
            (self.features.byoh(), BYOH),
            (self.features.provider(), PROVIDER),
            (self.features.provider(), PROVIDER_POLICIES),
            (self.features.in_place_upgrades(), IN_PLACE_UPGRADES),
            (binds_secrets, SECRETS_BY_NAMESPACE),
            // Last, so that `kubectl delete` reaches them long after the guard has taken note of it.
            (true, HOST_CRD),
            (self.features.gateway(), JOIN_TOKEN_CRD),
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
        let name = object["metadata"]["name"].as_str()?;
        match object["kind"].as_str()? {
            "Deployment" | "Service" | "PodDisruptionBudget" if self.webhook_url.is_some() => return None,
            "Deployment" => self.adapt_container(&mut object["spec"]["template"]["spec"]["containers"][0]),
            "Service" if name == GATEWAY => {
                object["spec"]["ports"][0]["port"] = json!(self.gateway_url.as_ref()?.port());
            }
            "ClusterRoleBinding" | "RoleBinding"
                if self.features.gateway_only() && DIRECT_BINDINGS.contains(&name) =>
            {
                object["subjects"] = json!([]);
            }
            "ClusterRole" if self.features.gateway_only() && name == "hostgate-provider" => {
                object["rules"].as_array_mut()?.retain(|rule| rule["resources"] != json!(["secrets"]));
            }
            "ExtensionConfig" if let Some(url) = &self.webhook_url => {
                object["spec"]["clientConfig"] = json!({ "url": url.to_string() });
            }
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
            (self.features.in_place_upgrades(), "InPlaceUpgrades"),
        ];
        for (_, gate) in gates.into_iter().filter(|(is_on, _)| *is_on) {
            append(&mut container["args"], json!(format!("--feature-gates={gate}=true")));
        }
        if let Some(url) = &self.gateway_url {
            append(&mut container["args"], json!("--feature-gates=Gateway=true"));
            if self.features.gateway_only() {
                append(&mut container["args"], json!("--feature-gates=DirectAccess=false"));
            }
            append(&mut container["args"], json!(format!("--gateway-url={url}")));
            append(&mut container["ports"], json!({ "name": "gateway", "containerPort": 8443 }));
            append(&mut container["ports"], json!({ "name": "tunnel", "containerPort": tunnel::PORT }));
            container["env"] =
                json!([{ "name": "POD_IP", "valueFrom": { "fieldRef": { "fieldPath": "status.podIP" } } }]);
            // For 12,000 links.
            container["resources"]["limits"]["memory"] = json!("1Gi");
        }
    }

    fn adapt_webhook(&self, webhook: &mut Value) {
        if let Some(url) = &self.webhook_url {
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
