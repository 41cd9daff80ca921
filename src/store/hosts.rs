//! Reading and writing Hosts. Every write of a spec is a compare-and-swap.

use anyhow::{Context, Result, bail, ensure};
use kube::{
    Api, Client, Resource,
    api::{ListParams, Patch, PostParams},
};
use serde_json::{Map, Value, json};

use crate::{
    api::{
        condition::Condition,
        host::{Host, Report},
        names::HOSTGATE,
        subject::ObjectKey,
    },
    k8s::{cache::Cache, error::is_lost_race, lenient::Lenient, watch, written_by},
};

pub fn api(client: &Client, namespace: &str) -> Api<Lenient<Host>> {
    Api::namespaced(client.clone(), namespace)
}

/// What can be read of it.
pub async fn get(client: &Client, key: &ObjectKey) -> Result<Option<Host>> {
    let host = api(client, &key.namespace).get_opt(&key.name).await;
    Ok(host.with_context(|| format!("cannot read the Host {key}"))?.map(Lenient::salvaged))
}

/// The Hosts of one namespace, or of all.
pub async fn list(client: &Client, namespace: Option<&str>) -> Result<Vec<Host>> {
    let mut hosts = Vec::new();
    for_each(client, namespace, ListParams::default(), None, |host| hosts.push(host)).await?;
    Ok(hosts)
}

/// Visits those that `params` select, and that are bound to `cluster` if one is given. "" stands for the unbound.
pub async fn for_each(
    client: &Client,
    namespace: Option<&str>,
    params: ListParams,
    cluster: Option<&str>,
    mut visit: impl FnMut(Host),
) -> Result<()> {
    let api: Api<Lenient<Host>> = namespace
        .map_or_else(|| Api::all(client.clone()), |namespace| Api::namespaced(client.clone(), namespace));
    let mut visit = |host: Lenient<Host>| {
        let host = host.salvaged();
        if cluster.is_none_or(|cluster| host.cluster_name().unwrap_or_default() == cluster) {
            visit(host);
        }
    };
    let field_selector = cluster.map(|cluster| format!("spec.clusterName={cluster}"));
    let listed =
        match watch::for_each(&api, ListParams { field_selector, ..params.clone() }, &mut visit).await {
            // Kubernetes 1.30 cannot select by that field.
            Err(kube::Error::Api(status)) if status.code == 400 => watch::for_each(&api, params, visit).await,
            listed => listed,
        };
    listed.context("cannot list Hosts")
}

/// Stores `new`, if the Host is still `old`: absent, or at that revision. Fields unknown here are kept.
pub async fn save(client: &Client, old: Option<&Host>, new: &Host) -> Result<Host> {
    if let Some(old) = old.filter(|old| !old.has_a_readable_spec() && !new.is_revoked()) {
        bail!(
            "the Host {} cannot be read at {}; correct that with `kubectl edit host`",
            ObjectKey::of(old),
            old.unreadable.join(", ")
        );
    }
    let key = ObjectKey::of(new);
    let mut body = serde_json::to_value(new.clone().annotated())?;
    let saved = match old {
        Some(old) => {
            let mut patch = difference(&serde_json::to_value(old)?, body.clone());
            // `old` may have read these from annotations, so they are not known to be stored.
            let fields = ["selectedBy", "unboundFrom", "unverifiedVersion", "resetAt"];
            for field in fields.into_iter().filter(|field| !body["spec"][field].is_null()) {
                patch["spec"][field] = body["spec"][field].clone();
            }
            patch["metadata"]["resourceVersion"] = json!(old.metadata.resource_version);
            let params = written_by(HOSTGATE).validation_strict();
            api(client, &key.namespace).patch(&key.name, &params, &Patch::Merge(patch)).await
        }
        None => {
            json_patch::merge(&mut body, &type_meta());
            let request = kube::core::Request::new(Host::url_path(&(), Some(&key.namespace)));
            let params = PostParams { field_manager: Some(HOSTGATE.into()), ..PostParams::default() };
            client.request(request.create(&params, serde_json::to_vec(&body)?)?).await
        }
    };
    saved.map(Lenient::salvaged).with_context(|| format!("cannot write the Host {key}"))
}

/// The same, for a controller: its cache learns of the write at once.
pub async fn save_through(cache: &Cache<Host>, client: &Client, old: &Host, new: &Host) -> Result<()> {
    let saved = cache.refresh(save(client, Some(old), new).await?);
    // Another webhook can drop part of a write, which would then be repeated for ever.
    ensure!(saved.spec == new.spec, "a webhook has undone a change to the Host {}", new.name());
    Ok(())
}

/// The Host that a person has named.
pub async fn require(client: &Client, key: &ObjectKey) -> Result<Host> {
    get(client, key).await?.with_context(|| format!("there is no Host {key}; see `hostgate host list -A`"))
}

/// Edits a Host for a person, and returns it as it was. A report that lands in between only costs another try.
pub async fn edit(client: &Client, key: &ObjectKey, change: impl Fn(Host) -> Result<Host>) -> Result<Host> {
    let mut tries_left = 20;
    loop {
        let old = require(client, key).await?;
        match save(client, Some(&old), &change(old.clone())?).await {
            Err(error) if is_lost_race(&error) && tries_left > 0 => tries_left -= 1,
            outcome => return outcome.map(|_| old),
        }
    }
}

/// Sets this condition, if the Host is still at `revision`. Those that others have written stay.
pub async fn apply_condition(
    client: &Client,
    key: &ObjectKey,
    revision: Option<&str>,
    condition: &Condition,
) -> Result<Host> {
    let mut patch = type_meta();
    let change =
        json!({ "metadata": { "resourceVersion": revision }, "status": { "conditions": [condition] } });
    json_patch::merge(&mut patch, &change);
    let (params, patch) = (written_by(HOSTGATE).force(), Patch::Apply(patch));
    let written = api(client, &key.namespace).patch_status(&key.name, &params, &patch).await;
    written.map(Lenient::salvaged).with_context(|| format!("cannot write the conditions of the Host {key}"))
}

/// A merge patch of the status, if the Host is still as it was read.
pub async fn patch_status_of(client: &Client, host: &Host, status: Value) -> Result<Host> {
    let key = ObjectKey::of(host);
    let patch =
        json!({ "metadata": { "resourceVersion": host.metadata.resource_version }, "status": status });
    let written = api(client, &key.namespace)
        .patch_status(&key.name, &written_by(HOSTGATE).validation_strict(), &Patch::Merge(patch))
        .await;
    written.map(Lenient::salvaged).with_context(|| format!("cannot write the status of the Host {key}"))
}

pub async fn patch_status(client: &Client, key: &ObjectKey, status: Value) -> kube::Result<Host> {
    let patch = Patch::Merge(json!({ "status": status }));
    api(client, &key.namespace)
        .patch_status(&key.name, &written_by(HOSTGATE), &patch)
        .await
        .map(Lenient::salvaged)
}

/// Sends only the name and the report. Admission completes that for a host, and for nobody else.
pub async fn update_report(client: &Client, key: &ObjectKey, report: &Report) -> kube::Result<Host> {
    let mut body = type_meta();
    // The merge leaves out the fields that are null.
    json_patch::merge(
        &mut body,
        &json!({ "metadata": { "name": key.name }, "status": { "report": report } }),
    );
    api(client, &key.namespace)
        .replace_subresource("status", &key.name, &PostParams::default(), &body)
        .await
        .map(Lenient::salvaged)
}

fn type_meta() -> Value {
    json!({ "apiVersion": Host::api_version(&()), "kind": Host::kind(&()) })
}

/// The JSON merge patch that turns `old` into `new`.
fn difference(old: &Value, new: Value) -> Value {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            let mut patch: Map<String, Value> = old
                .keys()
                .filter(|key| !new.contains_key(*key))
                .map(|key| (key.clone(), Value::Null))
                .collect();
            for (key, value) in new.into_iter().filter(|(key, value)| old.get(key) != Some(value)) {
                let change = difference(old.get(&key).unwrap_or(&Value::Null), value);
                patch.insert(key, change);
            }
            Value::Object(patch)
        }
        (_, new) => new,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_names_only_what_changed() {
        let old = json!({"a": {"same": 1, "gone": 2, "list": [1]}, "b": 1});
        let new = json!({"a": {"same": 1, "list": [2], "new": {"x": 1}}, "b": 1});
        assert_eq!(difference(&old, new), json!({"a": {"gone": null, "list": [2], "new": {"x": 1}}}));
    }
}
