//! A HostgateCluster is provisioned once it has an endpoint, or its control plane brings one.

use std::time::Duration;

use anyhow::Result;
use kube::ResourceExt;
use serde_json::json;

use super::{context::Provider, status};
use crate::{
    api::{
        Cluster,
        condition::Condition,
        endpoint::ApiEndpoint,
        host::{Host, READY},
        infrastructure::{DEFAULT_PORT, HOSTED_CONTROL_PLANE, HostgateCluster},
        names::annotation::{ENDPOINT_HOST, INITIAL_HOST, MANAGED_BY},
        subject::ObjectKey,
    },
    k8s::{clock, indexed::Indexed},
    store::control_planes,
};

/// Control planes are not watched.
const RECHECK: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
enum ControlPlane {
    OnMachines,
    Hosted,
    Missing,
}

#[derive(Debug, PartialEq)]
enum EndpointAction {
    Ready,
    LeaveToTheControlPlane,
    /// With the Host whose own address it is, if any.
    Fill(ApiEndpoint, Option<String>),
    Wait(String),
}

fn decide(
    own: &HostgateCluster,
    cluster: &Cluster,
    control_plane: ControlPlane,
    initial: Option<&Host>,
) -> EndpointAction {
    let given = own.spec.control_plane_endpoint.clone().unwrap_or_default();
    let port_of = |endpoint: &ApiEndpoint| endpoint.port.filter(|port| *port != 0);
    let at = |host: &str, port: Option<i32>| ApiEndpoint {
        host: Some(host.into()),
        port: port.or(Some(DEFAULT_PORT.into())),
    };
    if let Some(host) = given.host() {
        return if port_of(&given).is_some() {
            EndpointAction::Ready
        } else {
            EndpointAction::Fill(at(host, None), None)
        };
    }
    match control_plane {
        ControlPlane::Hosted => return EndpointAction::LeaveToTheControlPlane,
        ControlPlane::Missing => {
            return EndpointAction::Wait("the control plane that the Cluster names does not exist".into());
        }
        ControlPlane::OnMachines => {}
    }
    let initial = initial.filter(|host| host.cluster_name() == Some(cluster.name()));
    let address = initial.and_then(Host::main_address).map(|address| address.to_string());
    let name = cluster.settings.initial_host.clone();
    // Cluster API copies an endpoint only once, so one that the Cluster has is final.
    if let Some((host, endpoint)) =
        cluster.endpoint.as_ref().and_then(|endpoint| Some((endpoint.host()?, endpoint)))
    {
        return EndpointAction::Fill(
            at(host, port_of(endpoint)),
            name.filter(|_| address.as_deref() == Some(host)),
        );
    }
    match (address, name) {
        (Some(address), name) => EndpointAction::Fill(at(&address, port_of(&given)), name),
        (None, Some(name)) if initial.and_then(Host::agent).is_some() => EndpointAction::Wait(format!(
            "the initial Host {name} has no default route, and so no main address; give the box one, or set \
             spec.controlPlaneEndpoint of the HostgateCluster"
        )),
        (None, Some(name)) => EndpointAction::Wait(format!(
            "the initial Host {name} is not bound to this Cluster, or has not reported; wait for it, or set \
             spec.controlPlaneEndpoint of the HostgateCluster"
        )),
        (None, None) => EndpointAction::Wait(format!(
            "set spec.controlPlaneEndpoint, or name a Host in the Cluster's annotation {INITIAL_HOST}"
        )),
    }
}

/// It is read only where that decides the endpoint.
async fn control_plane(
    provider: &Provider,
    own: &HostgateCluster,
    cluster: &Cluster,
) -> Result<ControlPlane> {
    let kind = cluster.control_plane.as_ref().and_then(|reference| reference.kind.as_deref());
    if own.endpoint_address().is_some() || kind.is_none_or(|kind| kind == "KubeadmControlPlane") {
        return Ok(ControlPlane::OnMachines);
    }
    if own.has_a_hosted_control_plane() {
        return Ok(ControlPlane::Hosted);
    }
    Ok(match control_planes::of(&provider.client, cluster).await? {
        Some(found) if control_planes::has_machines(&found) => ControlPlane::OnMachines,
        Some(_) => ControlPlane::Hosted,
        None => ControlPlane::Missing,
    })
}

pub async fn reconcile(provider: &Provider, key: &ObjectKey) -> Result<Option<Duration>> {
    let Provider { client, caches, infrastructure_clusters: cache, .. } = provider;
    let own = cache.get(key).filter(|own| own.metadata.deletion_timestamp.is_none());
    let Some(own) = own.filter(|own| !own.annotations().contains_key(MANAGED_BY)) else { return Ok(None) };
    let Some(cluster) = caches.clusters.get(&own.parent()) else { return Ok(None) };
    let initial = cluster.settings.initial_host.as_ref();
    let initial = initial.and_then(|name| caches.hosts.get(&ObjectKey::new(&key.namespace, name)));
    let is_paused = status::is_paused(&*own, Some(&cluster));
    let control_plane = control_plane(provider, &own, &cluster).await?;
    let ready = match decide(&own, &cluster, control_plane, initial.as_deref()) {
        _ if is_paused => None,
        EndpointAction::LeaveToTheControlPlane => Some(Condition::new(
            READY,
            true,
            HOSTED_CONTROL_PLANE,
            "the control plane brings the endpoint".into(),
        )),
        EndpointAction::Ready => Some(Condition::new(READY, true, "Provisioned", String::new())),
        EndpointAction::Wait(why) => Some(Condition::new(READY, false, "WaitingForEndpoint", why)),
        EndpointAction::Fill(endpoint, host) => {
            let mut change = json!({ "spec": { "controlPlaneEndpoint": endpoint } });
            if let Some(host) = host {
                change["spec"]["endpointHostName"] = json!(host);
                change["metadata"] = json!({ "annotations": { ENDPOINT_HOST: host } });
            }
            return status::patch(client, cache, &own, change).await.map(|_| None);
        }
    };
    let (old, is_ready) =
        (own.status.clone().unwrap_or_default(), ready.as_ref().is_some_and(Condition::is_true));
    let conditions = ready.into_iter().chain([status::paused_condition(is_paused)]);
    let new = status::updated(&old, is_ready, conditions, None, clock::now());
    if new != old {
        status::write(client, cache, &own, &new).await?;
    }
    Ok((control_plane == ControlPlane::Missing).then_some(RECHECK))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::api::fixtures::{cluster, consenting};

    #[test]
    fn the_endpoint_is_the_users_or_else_the_initial_hosts_address() {
        let at = |host: &str, port| ApiEndpoint { host: Some(host.into()), port: Some(port) };
        let pinned = |port| Some(EndpointAction::Fill(at("192.0.2.1", port), Some("a".into())));
        let address = |text: &str| json!({"status": {"report": {"agent": {"mainAddress": text}}}});
        for (own, copied, host, expected) in [
            (json!(at("lb.test", 443)), Value::Null, json!({}), Some(EndpointAction::Ready)),
            (
                json!({"host": "lb.test"}),
                Value::Null,
                json!({}),
                Some(EndpointAction::Fill(at("lb.test", 6443), None)),
            ),
            (Value::Null, Value::Null, json!({}), pinned(6443)),
            (json!(at("", 8443)), Value::Null, json!({}), pinned(8443)),
            (
                Value::Null,
                json!(at("lb.test", 443)),
                json!({}),
                Some(EndpointAction::Fill(at("lb.test", 443), None)),
            ),
            (Value::Null, json!(at("192.0.2.1", 6443)), json!({}), pinned(6443)),
            (Value::Null, Value::Null, address("evil.test/x"), None),
            (Value::Null, Value::Null, json!({"spec": {"clusterName": "other"}}), None),
        ] {
            let spec = serde_json::from_value(json!({"controlPlaneEndpoint": own})).unwrap();
            let cluster = cluster(
                json!({"metadata": {"annotations": {INITIAL_HOST: "a"}}, "spec": {"controlPlaneEndpoint": copied}}),
            );
            let step = decide(
                &HostgateCluster::new("edge", spec),
                &cluster,
                ControlPlane::OnMachines,
                Some(&consenting("a", host)),
            );
            assert_eq!(Some(step).filter(|step| !matches!(step, EndpointAction::Wait(_))), expected, "{own}");
        }
    }
}
