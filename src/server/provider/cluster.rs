//! A HostgateCluster is provisioned once it has an endpoint, or its control plane brings one.

use std::time::Duration;

use anyhow::Result;
use kube::ResourceExt;
use serde_json::json;

use super::{
    context::Provider,
    site::{addresses, members, reach, routes},
    status,
};
use crate::{
    api::{
        Cluster,
        condition::Condition,
        endpoint::ApiEndpoint,
        host::{Host, READY},
        infrastructure::{DEFAULT_PORT, HOSTED_CONTROL_PLANE, HostgateCluster, IN_PLACE_UPGRADES},
        names::annotation::{ENDPOINT_HOST, INITIAL_HOST, MANAGED_BY},
        site::SITE_REACHABLE,
        subject::ObjectKey,
        text::quoted,
        tunnel,
    },
    crypto::random::random_text,
    k8s::{clock, error::explain, indexed::Indexed},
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
    NameTheTunnel,
    Wait(String),
    /// With a reason, for a spec that cannot work.
    Refuse(&'static str, String),
}

/// `None` if `tunnel` and `nodeCIDR` leave the endpoint to [`decide`].
fn decide_on_a_site(own: &HostgateCluster, cluster: &Cluster, has_a_gateway: bool) -> Option<EndpointAction> {
    if let Some(Err(fault)) = own.node_cidr().map(|range| addresses::range(range, cluster)) {
        return Some(EndpointAction::Refuse("InvalidNodeCIDR", fault));
    }
    if !own.has_a_tunnel() {
        return None;
    }
    // Cluster API copies an endpoint only once, so one that the Cluster has is final.
    let copied = cluster.endpoint.as_ref().and_then(ApiEndpoint::host);
    let given = Vec::from_iter(copied.into_iter().chain(own.endpoint_address()));
    let foreign = given.iter().find(|name| !tunnel::is_name_of(name, &ObjectKey::of(cluster)));
    Some(match (foreign, given.first()) {
        _ if !has_a_gateway => EndpointAction::Refuse(
            "GatewayOff",
            "tunnel needs the gateway; install hostgate with the feature gate Gateway=true".into(),
        ),
        (Some(name), _) => EndpointAction::Refuse(
            "ForeignEndpoint",
            format!(
                "with tunnel, hostgate fills in controlPlaneEndpoint, and {} is not this Cluster's; make the Cluster \
                 again without one",
                quoted(name)
            ),
        ),
        (None, None) => EndpointAction::NameTheTunnel,
        (None, Some(name)) if own.spec.control_plane_endpoint == Some(tunnel_endpoint(name)) => {
            EndpointAction::Ready
        }
        (None, Some(name)) => EndpointAction::Fill(tunnel_endpoint(name), None),
    })
}

fn tunnel_endpoint(name: &str) -> ApiEndpoint {
    ApiEndpoint { host: Some(name.into()), port: Some(tunnel::PORT.into()) }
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
    if own.endpoint_address().is_some()
        || own.has_a_tunnel()
        || kind.is_none_or(|kind| kind == "KubeadmControlPlane")
    {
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
    let action = decide_on_a_site(&own, &cluster, provider.tunnel_names.is_some())
        .unwrap_or_else(|| decide(&own, &cluster, control_plane, initial.as_deref()));
    let (mut named, tunnel) = (Ok(()), own.tunnel_name().zip(provider.tunnel_names.as_ref()));
    if let Some((name, names)) = tunnel {
        named = names.ensure(name).await;
    }
    let ready = match action {
        _ if is_paused => None,
        EndpointAction::LeaveToTheControlPlane => Some(Condition::new(
            READY,
            true,
            HOSTED_CONTROL_PLANE,
            "the control plane brings the endpoint".into(),
        )),
        EndpointAction::Refuse(reason, why) => Some(Condition::new(READY, false, reason, why)),
        EndpointAction::NameTheTunnel => {
            let name = tunnel::name(&own.parent(), &random_text(tunnel::NONCE_LENGTH)?);
            let change = json!({ "spec": { "controlPlaneEndpoint": tunnel_endpoint(&name) } });
            return status::patch(client, cache, &own, change).await.map(|_| None);
        }
        EndpointAction::Ready if let Err(error) = &named => {
            Some(Condition::new(READY, false, "WaitingForEndpoint", explain(error)))
        }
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
    let site = tunnel.filter(|_| !is_paused).map(|(name, _)| {
        (name, routes::control_planes(&own.parent(), &provider.machines, &provider.owners, &caches.hosts))
    });
    let judged = site.as_ref().map(|(name, control_planes)| {
        let lost_at = cluster
            .reach
            .as_ref()
            .filter(|_| cluster.is_out_of_reach())
            .and_then(|it| it.last_transition_time);
        let stored = old.condition(SITE_REACHABLE);
        reach::condition(&reach::Facts { name, control_planes, lost_at, stored, rule: &provider.rule() })
    });
    let (reach, recheck) = judged.unzip();
    let in_place = provider.readiness.condition().filter(|_| own.upgrades_in_place());
    let conditions =
        ready.into_iter().chain(reach).chain(in_place).chain([status::paused_condition(is_paused)]);
    let mut new = status::updated(&old, is_ready, conditions, None, clock::now());
    new.conditions.retain(|condition| condition.kind != IN_PLACE_UPGRADES || own.upgrades_in_place());
    if new != old {
        status::write(client, cache, &own, &new).await?;
    }
    if let Some((_, boxes)) = &site {
        members::tell(provider, &own.parent(), boxes).await?;
    }
    named.map(|()| (control_plane == ControlPlane::Missing).then_some(RECHECK).or(recheck.flatten()))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::api::fixtures::{cluster, consenting};

    #[test]
    fn a_tunnel_takes_no_name_but_one_made_for_its_cluster() {
        let own_name = tunnel::name(&ObjectKey::of(&cluster(json!({}))), "a1b2c3");
        let foreign = tunnel::name(&ObjectKey::new("other", "edge"), "a1b2c3");
        let action = |given: Option<&str>, copied: Option<&str>, has_a_gateway| {
            let spec = json!({"tunnel": true, "controlPlaneEndpoint": given.map(tunnel_endpoint)});
            let cluster = cluster(json!({"spec": {"controlPlaneEndpoint": copied.map(tunnel_endpoint)}}));
            let own = HostgateCluster::new("edge", serde_json::from_value(spec).unwrap());
            decide_on_a_site(&own, &cluster, has_a_gateway).unwrap()
        };
        assert_eq!(action(None, None, true), EndpointAction::NameTheTunnel);
        assert_eq!(action(Some(&own_name), None, true), EndpointAction::Ready);
        assert_eq!(
            action(None, Some(&own_name), true),
            EndpointAction::Fill(tunnel_endpoint(&own_name), None)
        );
        assert!(matches!(action(None, None, false), EndpointAction::Refuse("GatewayOff", _)));
        for (given, copied) in [(Some(&*foreign), None), (Some(&*own_name), Some("lb.test"))] {
            assert!(matches!(action(given, copied, true), EndpointAction::Refuse("ForeignEndpoint", _)));
        }
    }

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
