//! What each Host with a plan is told of its Cluster.

use std::sync::Arc;

use crate::api::{
    Cluster, ControlPlaneEndpoint, host::Host, infrastructure::DEFAULT_PORT, plan_context::PlanContext,
};

/// The part that is the same for all Hosts of a Cluster.
pub struct Shared<'a> {
    context: PlanContext,
    initial: Option<&'a Host>,
}

impl<'a> Shared<'a> {
    pub fn of(cluster: &Cluster, hosts: &'a [Arc<Host>], has_secret: bool) -> Self {
        let usable = || hosts.iter().map(Arc::as_ref).filter(|host| !host.is_revoked());
        // The first plans are written together, so the initial Host may not have its own yet.
        let named = usable().find(|host| {
            cluster.names_as_initial(host.name()) && (host.plan().is_none() || host.is_initial())
        });
        let initial = named.or_else(|| usable().find(|host| host.is_initial()));
        let control_plane_endpoint = cluster.endpoint.as_ref().and_then(|endpoint| {
            let port = endpoint.port.and_then(|port| port.try_into().ok()).filter(|port| *port != 0);
            Some(ControlPlaneEndpoint { host: endpoint.host()?.into(), port: port.unwrap_or(DEFAULT_PORT) })
        });
        let context = PlanContext {
            control_plane_endpoint,
            pod_cidrs: cluster.pod_cidrs.clone(),
            service_cidrs: cluster.service_cidrs.clone(),
            initial_address: initial.and_then(Host::main_address).map(|address| address.to_string()),
            has_secret,
        };
        Self { context, initial }
    }

    pub fn given_to(&self, mut host: Host) -> Host {
        let mut context = self.context.clone();
        let old = host.spec.plan_context.take().unwrap_or_default();
        // After a restore or a move, until the initial Host has reported again.
        if self.initial.is_some_and(|initial| initial.report().is_none()) {
            context.initial_address = old.initial_address;
        }
        // Nothing can be sealed to a host without an identity, so it must not wait for that.
        context.has_secret &= host.spec.identity.is_some();
        host.spec.plan_context =
            Some(context).filter(|it| host.plan().is_some() && *it != PlanContext::default());
        host
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::{
        Plan, Role,
        fixtures::{cluster, consenting, host, merged},
    };

    fn planned(role: Role) -> Value {
        json!({"spec": {"plan": Plan::new("edge", "uid-1", role, None)}})
    }

    #[test]
    fn a_member_is_told_the_endpoint_the_networks_and_the_initial_address() {
        let edge = cluster(json!({
            "metadata": {"annotations": {"hostgate.dev/initial-host": "a"}},
            "spec": {"controlPlaneEndpoint": {"host": "edge.test"}, "clusterNetwork": {"pods": {"cidrBlocks": ["::/64"]}}},
        }));
        let told = |initial: Value, member: &Arc<Host>| {
            let hosts = [consenting("a", initial), member.clone()];
            json!(Shared::of(&edge, &hosts, true).given_to(Host::clone(member)).spec.plan_context)
        };
        let member = consenting("b", planned(Role::Member));
        let whole = json!({
            "controlPlaneEndpoint": {"host": "edge.test", "port": 6443}, "podCIDRs": ["::/64"],
            "initialAddress": "192.0.2.1", "hasSecret": true,
        });
        let without = |field: &str| merged(whole.clone(), json!({field: null}));
        assert_eq!(told(json!({}), &member), whole);
        assert_eq!(told(planned(Role::Initial), &member), whole);
        assert_eq!(told(planned(Role::Member), &member), without("initialAddress"));
        assert_eq!(told(json!({"spec": {"revoked": true}}), &member), without("initialAddress"));
        let odd = json!({"status": {"report": {"agent": {"mainAddress": "$(reboot)"}}}});
        assert_eq!(told(odd, &member), without("initialAddress"));
        assert_eq!(told(json!({}), &host("b", planned(Role::Member))), without("hasSecret"));
        assert_eq!(told(json!({}), &consenting("b", json!({}))), Value::Null);

        let restored = json!({"status": {"report": {"credentialID": "none"}}});
        let informed =
            consenting("b", merged(planned(Role::Member), json!({"spec": {"planContext": whole}})));
        assert_eq!(told(restored, &informed), whole);
    }
}
