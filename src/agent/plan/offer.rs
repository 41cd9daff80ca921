//! The plan in the answer to a report, with all that its provisioner is to be told.

use kube::ResourceExt;

use crate::{
    api::{Plan, PlanDetails, host::Host, plan_context::ClusterSecret, subject::ObjectKey},
    crypto::seal::{Key, Purpose},
};

#[derive(Clone, PartialEq)]
pub struct Offer {
    pub plan: Plan,
    /// Without `previous`, which the Host does not know.
    pub details: PlanDetails,
    pub has_secret: bool,
    /// Why that secret will not come.
    pub obstacle: Option<String>,
}

impl Offer {
    pub fn of(host: &Host, key: &Key) -> Option<Self> {
        let (plan, context) = (host.plan()?.clone(), host.spec.plan_context.clone().unwrap_or_default());
        let sealed = host.status.plan_secret.as_ref().filter(|_| context.has_secret);
        let sealed =
            sealed.filter(|sealed| sealed.id == plan.cluster_uid && sealed.recipient == key.public());
        let opened = sealed.map(|sealed| {
            let purpose = Purpose::PlanSecret { cluster_uid: &plan.cluster_uid };
            let plain = key
                .open(&ObjectKey::of(host), purpose, &sealed.ciphertext)
                .map_err(|error| error.to_string())?;
            ClusterSecret::parse(&plain).ok_or_else(|| "it is not 64 hex digits".to_owned())
        });
        let obstacle = opened.clone().map_or(host.status.plan_secret_error.clone(), Result::err);
        let details = PlanDetails {
            host: host.name().into(),
            labels: host.labels().clone(),
            control_plane_endpoint: context.control_plane_endpoint,
            pod_cidrs: context.pod_cidrs,
            service_cidrs: context.service_cidrs,
            initial_address: context.initial_address.and_then(|address| address.parse().ok()),
            previous: None,
            secret: opened.and_then(Result::ok),
        };
        Some(Self {
            plan,
            details,
            has_secret: context.has_secret,
            obstacle: obstacle.filter(|_| context.has_secret),
        })
    }

    /// Whether its secret is still on the way.
    pub fn is_incomplete(&self) -> bool {
        self.has_secret && self.details.secret.is_none() && self.obstacle.is_none()
    }
}
