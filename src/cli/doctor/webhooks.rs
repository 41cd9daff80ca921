//! Whether the CRDs are there, and the webhooks answer.

use anyhow::{Context, Result, ensure};
use k8s_openapi::{
    api::core::v1::Namespace, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, PostParams},
    core::Selector,
};
use serde_json::{Value, json};

use super::findings::Findings;
use crate::{
    api::{
        host::Host,
        names::{annotation, label},
    },
    k8s::error::{lacks_a_right, status},
    store::{
        clusters,
        webhooks::{Configuration, FOR_CLUSTERS, FOR_HOSTS, FOR_RELEASED_CLUSTERS, FOR_THE_AUDIT},
    },
};

const REINSTALL: &str =
    "run `hostgate manifests | kubectl apply -f -`, with the flags that it was installed with";

pub async fn check(client: &Client, findings: &mut Findings<'_>) -> Result<()> {
    let has_hosts = clusters::is_served(client, &ApiResource::erase::<Host>(&())).await?;
    findings.check(
        has_hosts.then_some("the Host CRD is installed").context("the Host CRD is not installed"),
        REINSTALL,
    )?;
    let configurations = match Configuration::read_both(client).await {
        Ok(configurations) => configurations,
        Err(error) if lacks_a_right(&error) => return Err(error),
        Err(error) => return findings.check(Err::<&str, _>(error), REINSTALL).map(drop),
    };
    findings.check(fail_closed(&configurations), REINSTALL)?;
    for (configuration, [name, twin], loss) in [
        (
            &configurations[1],
            [FOR_RELEASED_CLUSTERS, FOR_CLUSTERS],
            "a typo in a released Cluster's settings is accepted",
        ),
        (&configurations[0], [FOR_THE_AUDIT, FOR_HOSTS], "the audit trail does not say who changes a Host"),
    ] {
        if let Some(fault) = silent_fault(configuration, name, twin) {
            findings.warn(&format!("the webhook {name} {fault}, so {loss}"), REINSTALL)?;
        }
    }
    let Some(resource) = clusters::discover(client).await? else {
        return findings
            .warn("the Cluster CRD is not installed, so the webhooks were not tried", "install Cluster API");
    };
    if resource.version == "v1beta1" && cluster_crd(client).await.is_some_and(|crd| !keeps_conditions(&crd)) {
        findings.warn(
            "the Cluster CRD is older than Cluster API 1.9, so it has no place for the condition HostsReady",
            "upgrade Cluster API; until then the gate works, and `hostgate status` says why a Cluster waits",
        )?;
    }
    let Some(namespace) = gated_namespace(client, &configurations[0]).await? else {
        return findings.warn(
            "no namespace is gated, so the webhooks were not tried",
            "label one hostgate.dev/enabled=true",
        );
    };
    let fix = "see that `hostgate serve` runs and is ready, that the API server can reach it, and \
               that the caBundle is its CA's";
    findings.check(answer(client, &namespace, &resource).await, fix).map(drop)
}

/// `None` if it cannot be read, which only costs a warning.
async fn cluster_crd(client: &Client) -> Option<Value> {
    let api =
        Api::<DynamicObject>::all_with(client.clone(), &ApiResource::erase::<CustomResourceDefinition>(&()));
    Some(api.get("clusters.cluster.x-k8s.io").await.ok()?.data)
}

/// On v1beta1 the condition goes in `status.v1beta2`.
fn keeps_conditions(crd: &Value) -> bool {
    crd["spec"]["versions"].as_array().into_iter().flatten().any(|version| {
        let status = &version["schema"]["openAPIV3Schema"]["properties"]["status"];
        version["name"] == "v1beta1" && status["properties"]["v1beta2"].is_object()
    })
}

/// For a webhook that fails open, so that nothing else would show that it is missing or leads nowhere.
fn silent_fault(configuration: &Configuration, name: &str, twin: &str) -> Option<&'static str> {
    let target = |name: &str| {
        configuration.webhooks.iter().find(|each| each.name == name).map(|each| &each.client_config)
    };
    match target(name) {
        None => Some("is missing"),
        found => (found != target(twin)).then_some("leads elsewhere"),
    }
}

fn fail_closed(configurations: &[Configuration]) -> Result<&'static str> {
    for (Configuration { kind, webhooks, .. }, name) in
        configurations.iter().flat_map(|each| [(each, FOR_CLUSTERS), (each, FOR_HOSTS)])
    {
        let webhook = webhooks.iter().find(|webhook| webhook.name == name);
        let webhook = webhook.with_context(|| format!("the {kind} lacks the webhook {name}"))?;
        ensure!(
            webhook.failure_policy.as_deref() == Some("Fail"),
            "{name} in the {kind} does not have failurePolicy: Fail"
        );
        let mut selectors = webhook.namespace_selector.iter().chain(&webhook.object_selector);
        ensure!(
            name != FOR_HOSTS || selectors.all(|selector| *selector == Default::default()),
            "{name} in the {kind} has a selector, so some Hosts are not guarded"
        );
    }
    // Only the Cluster webhooks can be tried with a dry run. The Host webhooks must lead to the same server.
    for Configuration { kind, webhooks, .. } in configurations {
        let [clusters, hosts] = [FOR_CLUSTERS, FOR_HOSTS].map(|name| {
            json!(webhooks.iter().find(|webhook| webhook.name == name).map(|webhook| &webhook.client_config))
                .to_string()
        });
        let expected = clusters
            .replace("/mutate-cluster", "/mutate-host")
            .replace("/validate-cluster", "/validate-host");
        ensure!(
            hosts == expected,
            "{FOR_HOSTS} in the {kind} does not lead to the same server as {FOR_CLUSTERS}"
        );
    }
    Ok("all four webhooks are configured, and fail closed")
}

/// The client's own namespace if the webhook applies there, else any where it does.
async fn gated_namespace(client: &Client, mutating: &Configuration) -> Result<Option<String>> {
    let webhook = mutating.webhooks.iter().find(|webhook| webhook.name == FOR_CLUSTERS);
    let selector = Selector::try_from(
        webhook.and_then(|webhook| webhook.namespace_selector.clone()).unwrap_or_default(),
    )?;
    let gated =
        Api::<Namespace>::all(client.clone()).list(&ListParams::default().labels_from(&selector)).await?;
    let names = gated
        .iter()
        .filter(|namespace| namespace.metadata.deletion_timestamp.is_none())
        .map(ResourceExt::name_any);
    Ok(names.min_by_key(|name| name != client.default_namespace()))
}

async fn answer(client: &Client, namespace: &str, resource: &ApiResource) -> Result<&'static str> {
    let api: Api<DynamicObject> = Api::namespaced_with(client.clone(), namespace, resource);
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    // Cluster API's own webhook refuses a Cluster that refers to nothing.
    let mut reference = json!({ "kind": "ProbeCluster", "name": "hostgate-doctor" });
    match resource.version.as_str() {
        "v1beta1" => reference["apiVersion"] = json!("hostgate.dev/v1alpha1"),
        _ => reference["apiGroup"] = json!("hostgate.dev"),
    }
    let mut probe = DynamicObject::new("hostgate-doctor", resource)
        .data(json!({ "spec": { "infrastructureRef": reference } }));
    let created = api.create(&dry_run, &probe).await.context("a dry run of a Cluster failed")?;
    ensure!(created.labels().contains_key(label::GATE), "/mutate-cluster was not called for a new Cluster");
    probe.annotations_mut().insert(annotation::MIN_HOSTS.into(), "none".into());
    let refusal = api.create(&dry_run, &probe).await.err();
    let is_ours = refusal
        .as_ref()
        .and_then(|error| status(error))
        .is_some_and(|status| status.message.contains(annotation::MIN_HOSTS));
    ensure!(is_ours, "/validate-cluster did not refuse an invalid Cluster");
    Ok("the webhooks answer")
}
