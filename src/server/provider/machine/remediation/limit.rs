//! How many unhealthy Machines a MachineHealthCheck replaces.
//!
//! It counts only those that are not held. So it would take the first that hostgate lets go for the only one.

use std::sync::Arc;

use anyhow::{Context, Result};
use k8s_openapi::apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, GroupVersionKind, ListParams, Object},
    core::{Selector, SelectorExt},
};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    api::{cluster::GROUP, owner_machine::Machine},
    k8s::watch,
};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct HealthCheck {
    cluster_name: String,
    selector: LabelSelector,
    remediation: Remediation,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Remediation {
    trigger_if: Trigger,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Trigger {
    unhealthy_less_than_or_equal_to: Option<IntOrString>,
    /// As `[3-5]`. It wins over the other.
    unhealthy_in_range: Option<String>,
}

impl Trigger {
    /// A limit that cannot be read allows none.
    fn most_of(&self, machines: usize) -> usize {
        let limit = match (&self.unhealthy_in_range, &self.unhealthy_less_than_or_equal_to) {
            (Some(range), _) => {
                range.trim_end_matches(']').split_once('-').and_then(|(_, most)| most.parse().ok())
            }
            (None, Some(IntOrString::Int(most))) => usize::try_from(*most).ok(),
            (None, Some(IntOrString::String(share))) => share
                .trim_end_matches('%')
                .parse::<usize>()
                .ok()
                .map(|percent| machines.saturating_mul(percent) / 100),
            (None, None) => Some(machines),
        };
        limit.unwrap_or_default()
    }
}

/// Those of one Machine.
pub struct HealthChecks(Vec<(Selector, Trigger)>);

impl HealthChecks {
    pub async fn of(client: &Client, own: &Machine) -> Result<Self> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1beta2", "MachineHealthCheck"));
        if !watch::is_served(client, &resource).await? {
            return Ok(Self(Vec::new()));
        }
        let api: Api<Object<HealthCheck, Value>> =
            Api::namespaced_with(client.clone(), &own.namespace().unwrap_or_default(), &resource);
        let checks = api.list(&ListParams::default()).await.context("cannot list MachineHealthChecks")?;
        let checks =
            checks.into_iter().map(|check| check.spec).filter(|it| it.cluster_name == own.spec.cluster_name);
        let checks =
            checks.filter_map(|it| Some((Selector::try_from(it.selector).ok()?, it.remediation.trigger_if)));
        Ok(Self(checks.filter(|(selector, _)| selector.matches(own.labels())).collect()))
    }

    /// Whether one has more silent Machines than it allows. Each of `all` says if it is silent.
    pub fn are_exceeded(&self, all: &[(Arc<Machine>, bool)]) -> bool {
        self.0.iter().any(|(selector, trigger)| {
            let covered =
                Vec::from_iter(all.iter().filter(|(machine, _)| selector.matches(machine.labels())));
            covered.iter().filter(|(_, is_silent)| *is_silent).count() > trigger.most_of(covered.len())
        })
    }

    /// Whether one allows a share of its Machines, which of a single one is none.
    pub fn allow_a_share(&self) -> bool {
        self.0.iter().any(|(_, trigger)| trigger.most_of(1) == 0 && trigger.most_of(100) > 0)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_limit_is_a_number_a_share_or_a_range() {
        for (trigger, expected) in [
            (json!({}), 9),
            (json!({"unhealthyLessThanOrEqualTo": 1}), 1),
            (json!({"unhealthyLessThanOrEqualTo": "40%"}), 3),
            (json!({"unhealthyLessThanOrEqualTo": 1, "unhealthyInRange": "[2-5]"}), 5),
            (json!({"unhealthyLessThanOrEqualTo": "many"}), 0),
        ] {
            assert_eq!(Trigger::deserialize(&trigger).unwrap().most_of(9), expected, "{trigger}");
        }
    }
}
