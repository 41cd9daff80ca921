//! Reading and writing Hosts. Every write of a spec is a compare-and-swap.

use anyhow::{Context, Result};
use kube::{
    Api, Client, Resource,
    api::{ListParams, Patch, PostParams},
};
use serde_json::{Map, Value, json};

use super::{lenient::Lenient, watch, written_by};
use crate::api::{host::Host, names::HOSTGATE, subject::ObjectKey};

pub fn api(client: &Client, namespace: &str) -> Api<Host> {
    Api::namespaced(client.clone(), namespace)
}

pub async fn get(client: &Client, key: &ObjectKey) -> Result<Option<Host>> {
    api(client, &key.namespace)
        .get_opt(&key.name)
        .await
        .with_context(|| format!("cannot read the Host {key}"))
}

/// The Hosts of one namespace, or of all.
pub async fn list(client: &Client, namespace: Option<&str>) -> Result<Vec<Host>> {
    let api: Api<Lenient<Host>> = namespace
        .map_or_else(|| Api::all(client.clone()), |namespace| Api::namespaced(client.clone(), namespace));
    watch::list(&api, ListParams::default()).await.context("cannot list Hosts")
}

/// Stores `new`, if the Host is still `old`: absent, or at that revision. Fields unknown here are kept.
pub async fn save(client: &Client, old: Option<&Host>, new: &Host) -> Result<Host> {
    let key = ObjectKey::of(new);
    let mut body = serde_json::to_value(new)?;
    let saved = match old {
        Some(old) => {
            let mut patch = difference(&serde_json::to_value(old)?, body);
            json_patch::merge(
                &mut patch["metadata"],
                &json!({ "resourceVersion": old.metadata.resource_version }),
            );
            api(client, &key.namespace).patch(&key.name, &written_by(HOSTGATE), &Patch::Merge(patch)).await
        }
        None => {
            json_patch::merge(&mut body, &type_meta());
            let request = kube::core::Request::new(Host::url_path(&(), Some(&key.namespace)));
            let params = PostParams { field_manager: Some(HOSTGATE.into()), ..PostParams::default() };
            client.request(request.create(&params, serde_json::to_vec(&body)?)?).await
        }
    };
    saved.with_context(|| format!("cannot write the Host {key}"))
}

pub async fn patch_status(client: &Client, key: &ObjectKey, status: Value) -> kube::Result<Host> {
    let patch = Patch::Merge(json!({ "status": status }));
    api(client, &key.namespace).patch_status(&key.name, &written_by(HOSTGATE), &patch).await
}

pub fn type_meta() -> Value {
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
