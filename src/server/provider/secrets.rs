//! Reading a Secret of a Cluster's namespace.
//!
//! With `DirectAccess=false`, hostgate has no right to Secrets across the cluster. It binds a role to itself in each
//! namespace where it needs one, and admission policies allow that only beside a Cluster.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::{core::v1::Secret, rbac::v1::RoleBinding};
use kube::{Api, Client, api::PostParams};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::api::names::{HOSTGATE, SYSTEM_NAMESPACE};

/// The name of the ClusterRole, and of each RoleBinding.
const ROLE: &str = "hostgate-secrets";
/// The API server authorizes from a cache, which takes a moment to show a new binding.
const BINDING_DELAY: Duration = Duration::from_secs(1);

pub async fn get(client: &Client, namespace: &str, name: &str) -> Result<Option<Secret>> {
    let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
    let mut found = secrets.get_opt(name).await;
    if is_forbidden(&found) {
        bind(client, namespace).await?;
        let deadline = Instant::now() + BINDING_DELAY;
        while is_forbidden(&found) && Instant::now() < deadline {
            sleep(Duration::from_millis(20)).await;
            found = secrets.get_opt(name).await;
        }
    }
    Ok(found?)
}

fn is_forbidden<T>(outcome: &kube::Result<T>) -> bool {
    matches!(outcome, Err(kube::Error::Api(status)) if status.code == 403)
}

async fn bind(client: &Client, namespace: &str) -> Result<()> {
    let binding: RoleBinding = serde_json::from_value(json!({
        "metadata": { "name": ROLE, "labels": { "app.kubernetes.io/name": HOSTGATE } },
        "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": ROLE },
        "subjects": [{ "kind": "ServiceAccount", "name": HOSTGATE, "namespace": SYSTEM_NAMESPACE }],
    }))?;
    let params = PostParams { field_manager: Some(HOSTGATE.into()), ..PostParams::default() };
    match Api::namespaced(client.clone(), namespace).create(&params, &binding).await {
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
        created => created.map(drop).with_context(|| {
            format!(
                "hostgate has no right to Secrets in {namespace}, and cannot create the RoleBinding {ROLE}"
            )
        }),
    }
}
