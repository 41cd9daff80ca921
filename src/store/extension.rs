//! Whether Cluster API can call hostgate for upgrades in place.

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};
use serde::Deserialize;

use crate::api::{condition::Condition, names::HOSTGATE, text::printable};

/// As clusterctl and the Cluster API Operator name them.
const MANAGERS: [&str; 2] = ["capi-controller-manager", "capi-kubeadm-control-plane-controller-manager"];
const SWITCH_ON: &str = "install Cluster API with EXP_RUNTIME_SDK=true and EXP_IN_PLACE_UPDATES=true, or set those gates in its Deployments";

/// A part that upgrades in place lack.
#[derive(Clone, Debug, PartialEq)]
pub struct Lack {
    pub reason: &'static str,
    pub problem: String,
    pub fix: String,
}

impl Lack {
    pub fn of_the_gate() -> Self {
        Self {
            reason: "FeatureGateOff",
            problem: "hostgate runs without the feature gate InPlaceUpgrades".into(),
            fix: "install it with InPlaceUpgrades=true".into(),
        }
    }
}

pub async fn lack(client: &Client) -> Result<Option<Lack>> {
    for name in MANAGERS {
        let named = ListParams::default().fields(&format!("metadata.name={name}"));
        let found = Api::<Deployment>::all(client.clone()).list(&named).await;
        if found.context("cannot read Cluster API's Deployments")?.items.iter().any(lacks_the_gate) {
            let problem = format!("{name} runs without the feature gate InPlaceUpdates");
            return Ok(Some(Lack { reason: "ClusterAPIGateOff", problem, fix: SWITCH_ON.into() }));
        }
    }
    let kind = GroupVersionKind::gvk("runtime.cluster.x-k8s.io", "v1beta2", "ExtensionConfig");
    let api: Api<DynamicObject> = Api::all_with(client.clone(), &ApiResource::from_gvk(&kind));
    let Some(config) = api.get_opt(HOSTGATE).await.context("cannot read the ExtensionConfig")? else {
        return Ok(Some(Lack {
            reason: "ExtensionConfigMissing",
            problem: format!("there is no ExtensionConfig {HOSTGATE}"),
            fix: format!("{SWITCH_ON}, and apply hostgate's manifests again"),
        }));
    };
    let conditions = Vec::<Condition>::deserialize(&config.data["status"]["conditions"]).unwrap_or_default();
    let (said, fix) = match conditions.into_iter().find(|condition| condition.kind == "Discovered") {
        Some(discovered) if discovered.is_true() => return Ok(None),
        Some(failed) => (
            format!(": {}", printable(&failed.message, 300)),
            "let its Pods reach hostgate's webhook port, and check the ExtensionConfig's CA",
        ),
        None => (String::new(), SWITCH_ON),
    };
    let problem = format!("Cluster API has not discovered hostgate's extension{said}");
    Ok(Some(Lack { reason: "NotDiscovered", problem, fix: fix.into() }))
}

fn lacks_the_gate(manager: &Deployment) -> bool {
    let containers = manager.spec.iter().flat_map(|it| &it.template.spec).flat_map(|pod| &pod.containers);
    let mut words = containers.flat_map(|it| it.args.iter().chain(&it.command).flatten());
    !words.any(|word| word.contains("InPlaceUpdates=true"))
}
