//! The secret that the provisioners of one Cluster share, so that members can join what the initial Host starts.
//!
//! It is made when the first agent asks. Hosts with two different secrets could never form one cluster, so the
//! Cluster records its digest before any host gets it, and from then on no other is made or delivered.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PostParams},
};
use serde_json::json;

use super::{context::Provider, secrets};
use crate::{
    api::{
        Cluster, cluster,
        host::Host,
        identity::sha256_hex,
        infrastructure,
        names::{HOSTGATE, annotation::SECRET_DIGEST},
        plan_context::ClusterSecret,
        sealed::Sealed,
        subject::ObjectKey,
    },
    crypto::{
        random::random_bytes,
        seal::{self, Purpose},
    },
    k8s::{error::Outdated, indexed::Indexed, written_by},
    store::{clusters, hosts},
};

/// Secrets are not watched.
const RECHECK: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq)]
enum Need<'a> {
    None,
    /// It asks, and the Cluster is not ready for that.
    Later,
    Now {
        recipient: &'a str,
        cluster_uid: &'a str,
    },
}

fn need<'a>(host: &'a Host, cluster: Option<&Cluster>) -> Need<'a> {
    let asks = host.agent().is_some_and(|agent| agent.needs_secret) && host.spec.cleanup.is_none();
    let (true, Some(recipient), Some(plan)) = (asks, host.sealing_key(), host.plan()) else {
        return Need::None;
    };
    let is_due = cluster.is_some_and(|cluster| {
        // A Host keeps its plan from an earlier Cluster of this name.
        let is_own = plan.cluster_uid == cluster.settings.plan_uid.as_deref().unwrap_or(cluster.uid());
        // The agent waits for the secret, and so for an endpoint that hostgate fills in only after the release.
        let has_endpoint =
            host.spec.plan_context.as_ref().is_some_and(|it| it.control_plane_endpoint.is_some());
        is_own
            && !cluster.is_deleting()
            && (has_endpoint || cluster.infrastructure_kind() != Some("HostgateCluster"))
    });
    if is_due { Need::Now { recipient, cluster_uid: &plan.cluster_uid } } else { Need::Later }
}

fn secret_name(cluster: &Cluster) -> String {
    format!("{}-hostgate", cluster.name())
}

fn digest(secret: &ClusterSecret) -> String {
    sha256_hex(secret.reveal().as_bytes())[..16].into()
}

/// The secret to deliver; `None` if it is yet to be made; or why there is none.
fn judge(cluster: &Cluster, stored: Option<&Secret>) -> Result<Option<ClusterSecret>, String> {
    let refuse = |fault: &str| Err(format!("the Secret {} {fault}", secret_name(cluster)));
    let lost = |fault: &str| {
        refuse(&format!(
            "{fault}, and hosts have been given it; restore it or, to start again with a new one, remove the \
             Cluster's annotation {SECRET_DIGEST}"
        ))
    };
    let delivered = cluster.annotation(SECRET_DIGEST);
    let Some(stored) = stored else { return if delivered.is_some() { lost("is gone") } else { Ok(None) } };
    let value = stored.data.as_ref().and_then(|data| ClusterSecret::parse(&data.get("value")?.0));
    let is_anothers =
        infrastructure::owner(stored, "Cluster").is_some_and(|owner| owner.uid != cluster.uid());
    match (value, delivered) {
        (None, _) => refuse("must hold 64 hex digits under the key `value`; mend or delete it"),
        (Some(value), Some(delivered)) if digest(&value) != delivered => lost("has changed"),
        (Some(_), None) if is_anothers => {
            refuse("is an earlier Cluster's; delete it, if it does not go by itself")
        }
        (Some(value), _) => Ok(Some(value)),
    }
}

async fn create(client: &Client, cluster: &Cluster) -> Result<ClusterSecret> {
    let value = hex::encode(random_bytes::<32>()?);
    let metadata = json!({
        "name": secret_name(cluster),
        "labels": { cluster::NAME_LABEL: cluster.name() },
        "ownerReferences": [cluster.owner_ref(&cluster.resource())],
    });
    let secret = json!({
        "metadata": metadata, "type": "cluster.x-k8s.io/secret", "immutable": true, "stringData": { "value": value },
    });
    let params = PostParams { field_manager: Some(HOSTGATE.into()), ..PostParams::default() };
    Api::<Secret>::namespaced(client.clone(), cluster.namespace())
        .create(&params, &serde_json::from_value(secret)?)
        .await
        .context("cannot create the Cluster's Secret")?;
    ClusterSecret::parse(value.as_bytes()).context("the new secret is malformed")
}

async fn obtain(client: &Client, cached: &Cluster) -> Result<Result<ClusterSecret, String>> {
    // Live, since a cache may not show yet that another replica has delivered it.
    let api = clusters::api(client, cached);
    let cluster = api.get_opt(cached.name()).await.context("cannot read the Cluster")?;
    let cluster = cluster.filter(|live| live.uid() == cached.uid()).ok_or(Outdated)?;
    let stored = secrets::get(client, cluster.namespace(), &secret_name(&cluster)).await;
    let stored = stored.context("cannot read the Cluster's Secret")?;
    let secret = match judge(&cluster, stored.as_ref()) {
        Ok(Some(secret)) => secret,
        Ok(None) => create(client, &cluster).await?,
        Err(why) => return Ok(Err(why)),
    };
    if cluster.annotation(SECRET_DIGEST).is_none() {
        let annotations = json!({ SECRET_DIGEST: digest(&secret) });
        let patch = json!({ "metadata": { "resourceVersion": cluster.resource_version(), "annotations": annotations } });
        let written = api.patch(cluster.name(), &written_by(HOSTGATE), &Patch::Merge(patch)).await;
        written.context("cannot record the secret's digest")?;
    }
    Ok(Ok(secret))
}

pub async fn reconcile(provider: &Provider, key: &ObjectKey) -> Result<Option<Duration>> {
    let (client, cache) = (&provider.client, &provider.caches.hosts);
    let Some(host) = cache.get(key) else { return Ok(None) };
    let cluster = provider.caches.clusters.get(&host.parent());
    let (need, stored) = (need(&host, cluster.as_deref()), &host.status.plan_secret);
    let (sealed, error) = match (&need, &cluster) {
        (&Need::Now { recipient, cluster_uid }, Some(cluster)) => {
            if stored.as_ref().is_some_and(|it| it.id == cluster_uid && it.recipient == recipient) {
                return Ok(None);
            }
            let sealed = obtain(client, cluster).await?.and_then(|secret| {
                let text = seal::seal(
                    recipient,
                    key,
                    Purpose::PlanSecret { cluster_uid },
                    secret.reveal().as_bytes(),
                );
                let ciphertext = text.map_err(|error| error.to_string())?;
                Ok(Sealed { id: cluster_uid.into(), recipient: recipient.into(), ciphertext })
            });
            (sealed.clone().ok(), sealed.err())
        }
        _ => (None, None),
    };
    if (&sealed, &error) != (stored, &host.status.plan_secret_error) {
        let change = json!({ "planSecret": sealed, "planSecretError": error });
        cache.refresh(hosts::patch_status_of(client, &host, change).await?);
    }
    Ok((need == Need::Later || error.is_some()).then_some(RECHECK))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::api::{
        Plan, Role,
        fixtures::{cluster, consenting, merged},
    };

    #[test]
    fn only_a_host_with_a_plan_of_this_cluster_gets_it_and_only_while_it_asks() {
        let asking = json!({
            "spec": {"plan": Plan::new("edge", "uid-1", Role::Member, None)},
            "status": {"report": {"agent": {"needsSecret": true}}},
        });
        let endpoint =
            json!({"spec": {"planContext": {"controlPlaneEndpoint": {"host": "edge", "port": 1}}}});
        let own_kind = json!({"spec": {"infrastructureRef": {"kind": "HostgateCluster"}}});
        for (on_host, on_cluster, wanted) in [
            (json!({}), json!({}), "Now"),
            (endpoint, own_kind.clone(), "Now"),
            (json!({}), own_kind, "Later"),
            (json!({}), json!({"metadata": {"uid": "uid-2"}}), "Later"),
            (json!({"status": {"report": {"agent": {"needsSecret": false}}}}), json!({}), "None"),
            (json!({"status": {"report": {"credentialID": "retired"}}}), json!({}), "None"),
            (json!({"spec": {"revoked": true}}), json!({}), "None"),
            (json!({"spec": {"plan": null}}), json!({}), "None"),
            (json!({"spec": {"cleanup": {"id": "x"}}}), json!({}), "None"),
        ] {
            let host = consenting("a", merged(asking.clone(), on_host.clone()));
            let need = format!("{:?}", need(&host, Some(&cluster(on_cluster))));
            assert!(need.starts_with(wanted), "{need} for {on_host}");
        }
    }

    #[test]
    fn a_secret_that_was_delivered_is_never_replaced() {
        let value = ClusterSecret::parse(&[b'a'; 64]).unwrap();
        let stored = |text: &[u8], owner: &str| -> Secret {
            let owner = json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "name": "edge", "uid": owner});
            let data = json!({"value": k8s_openapi::ByteString(text.into())});
            serde_json::from_value(json!({"metadata": {"ownerReferences": [owner]}, "data": data})).unwrap()
        };
        let verdict = |delivered: Value, stored: Option<Secret>| {
            judge(&cluster(json!({"metadata": {"annotations": {SECRET_DIGEST: delivered}}})), stored.as_ref())
        };
        let delivered = || json!(digest(&value));
        assert_eq!(verdict(Value::Null, None), Ok(None));
        assert_eq!(verdict(Value::Null, Some(stored(&[b'a'; 64], "uid-1"))), Ok(Some(value.clone())));
        assert_eq!(
            verdict(delivered(), Some(stored(&[b'a'; 64], "before a restore"))),
            Ok(Some(value.clone()))
        );
        for (delivered, stored, words) in [
            (delivered(), None, "is gone"),
            (delivered(), Some(stored(&[b'b'; 64], "uid-1")), "has changed"),
            (Value::Null, Some(stored(b"password", "uid-1")), "64 hex digits"),
            (Value::Null, Some(stored(&[b'a'; 64], "uid-0")), "an earlier Cluster's"),
        ] {
            assert!(verdict(delivered, stored).unwrap_err().contains(words), "{words}");
        }
    }
}
