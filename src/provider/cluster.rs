//! A HostgateCluster is provisioned once it has an endpoint.

use anyhow::Result;
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use super::{Provider, status};
use crate::{
    api::{
        Cluster,
        condition::Condition,
        host::{Host, READY},
        infrastructure::{ApiEndpoint, DEFAULT_PORT, HostgateCluster},
        names::annotation::{ENDPOINT_HOST, INITIAL_HOST, MANAGED_BY},
        subject::ObjectKey,
    },
    k8s::index::Indexed,
};

#[derive(Debug, PartialEq)]
enum Step {
    Ready,
    /// With the Host whose own address it is, if any.
    Fill(ApiEndpoint, Option<String>),
    Wait(String),
}

fn decide(own: &HostgateCluster, cluster: &Cluster, initial: Option<&Host>) -> Step {
    let given = own.spec.control_plane_endpoint.clone().unwrap_or_default();
    let port_of = |endpoint: &ApiEndpoint| endpoint.port.filter(|port| *port != 0);
    let at = |host: &str, port: Option<i32>| ApiEndpoint {
        host: Some(host.into()),
        port: port.or(Some(DEFAULT_PORT.into())),
    };
    if let Some(host) = given.host() {
        return if port_of(&given).is_some() { Step::Ready } else { Step::Fill(at(host, None), None) };
    }
    let initial = initial.filter(|host| host.cluster_name() == Some(cluster.name()));
    let address = initial.and_then(Host::main_address).map(|address| address.to_string());
    let name = cluster.settings.initial_host.clone();
    // Cluster API copies an endpoint only once, so one that the Cluster has is final.
    if let Some((host, endpoint)) =
        cluster.endpoint.as_ref().and_then(|endpoint| Some((endpoint.host()?, endpoint)))
    {
        return Step::Fill(at(host, port_of(endpoint)), name.filter(|_| address.as_deref() == Some(host)));
    }
    match (address, name) {
        (Some(address), name) => Step::Fill(at(&address, port_of(&given)), name),
        (None, Some(name)) if initial.and_then(Host::agent).is_some() => Step::Wait(format!(
            "the initial Host {name} has no default route, and so no main address; give the box one, or set \
             spec.controlPlaneEndpoint of the HostgateCluster"
        )),
        (None, Some(name)) => Step::Wait(format!(
            "the initial Host {name} is not bound to this Cluster, or has not reported; wait for it, or set \
             spec.controlPlaneEndpoint of the HostgateCluster"
        )),
        (None, None) => Step::Wait(format!(
            "set spec.controlPlaneEndpoint, or name a Host in the Cluster's annotation {INITIAL_HOST}"
        )),
    }
}

pub async fn reconcile(provider: &Provider, key: &ObjectKey) -> Result<()> {
    let Provider { client, caches, infrastructure_clusters: cache, .. } = provider;
    let own = cache.get(key).filter(|own| own.metadata.deletion_timestamp.is_none());
    let Some(own) = own.filter(|own| !own.annotations().contains_key(MANAGED_BY)) else { return Ok(()) };
    let Some(cluster) = caches.clusters.get(&own.parent()) else { return Ok(()) };
    let initial = cluster.settings.initial_host.as_ref();
    let initial = initial.and_then(|name| caches.hosts.get(&ObjectKey::new(&key.namespace, name)));
    let is_paused = status::is_paused(&*own, Some(&cluster));
    let ready = match decide(&own, &cluster, initial.as_deref()) {
        _ if is_paused => None,
        Step::Ready => Some(Condition::new(READY, true, "Provisioned", String::new())),
        Step::Wait(why) => Some(Condition::new(READY, false, "WaitingForEndpoint", why)),
        Step::Fill(endpoint, host) => {
            let mut change = json!({ "spec": { "controlPlaneEndpoint": endpoint } });
            if let Some(host) = host {
                change["metadata"] = json!({ "annotations": { ENDPOINT_HOST: host } });
            }
            return status::patch(client, cache, &own, change).await.map(drop);
        }
    };
    let (old, is_ready) =
        (own.status.clone().unwrap_or_default(), ready.as_ref().is_some_and(Condition::is_true));
    let conditions = ready.into_iter().chain([status::paused_condition(is_paused)]);
    let new = status::updated(&old, is_ready, conditions, None, Timestamp::now());
    if new == old { Ok(()) } else { status::write(client, cache, &own, &new).await }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::api::fixtures::{cluster, consenting};

    #[test]
    fn the_endpoint_is_the_users_or_else_the_initial_hosts_address() {
        let at = |host: &str, port| ApiEndpoint { host: Some(host.into()), port: Some(port) };
        let pinned = |port| Some(Step::Fill(at("192.0.2.1", port), Some("a".into())));
        let address = |text: &str| json!({"status": {"report": {"agent": {"mainAddress": text}}}});
        for (own, copied, host, expected) in [
            (json!(at("lb.test", 443)), Value::Null, json!({}), Some(Step::Ready)),
            (json!({"host": "lb.test"}), Value::Null, json!({}), Some(Step::Fill(at("lb.test", 6443), None))),
            (Value::Null, Value::Null, json!({}), pinned(6443)),
            (json!(at("", 8443)), Value::Null, json!({}), pinned(8443)),
            (Value::Null, json!(at("lb.test", 443)), json!({}), Some(Step::Fill(at("lb.test", 443), None))),
            (Value::Null, json!(at("192.0.2.1", 6443)), json!({}), pinned(6443)),
            (Value::Null, Value::Null, address("evil.test/x"), None),
            (Value::Null, Value::Null, json!({"spec": {"clusterName": "other"}}), None),
        ] {
            let spec = serde_json::from_value(json!({"controlPlaneEndpoint": own})).unwrap();
            let cluster = cluster(
                json!({"metadata": {"annotations": {INITIAL_HOST: "a"}}, "spec": {"controlPlaneEndpoint": copied}}),
            );
            let step = decide(&HostgateCluster::new("edge", spec), &cluster, Some(&consenting("a", host)));
            assert_eq!(Some(step).filter(|step| !matches!(step, Step::Wait(_))), expected, "{own}");
        }
    }
}
