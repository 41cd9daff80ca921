//! The answers to Cluster API's hooks for updates in place.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::api::{
    host::Host,
    owner_machine::{self, Drift, Machine, MachineSpec},
    syntax::is_same_release,
};

const RETRY_AFTER_SECONDS: u32 = 3;
const JOIN_SETTINGS: &str = "/spec/joinConfiguration";

#[derive(Debug, PartialEq)]
pub enum Change {
    /// Cluster API still replaces the Machine if anything else differs.
    InPlace(String),
    ByReplacement,
    /// Cluster API does nothing, and asks again.
    Refused(&'static str),
}

/// `is_in_place` is `None` while the Cluster is not known. A wrong "no" would wipe a box.
pub fn change(current: &MachineSpec, desired: &MachineSpec, is_in_place: Option<bool>) -> Change {
    let is_ours = current.infrastructure_ref.kind.starts_with("HostgateMachine")
        && current.bootstrap.config_ref.as_ref().is_some_and(|it| it.kind.starts_with("KubeadmConfig"));
    let versions = current.version.as_ref().zip(desired.version.as_ref());
    let Some((_, new)) = versions.filter(|(old, new)| is_ours && old != new) else {
        return Change::ByReplacement;
    };
    match is_in_place {
        None => Change::Refused("hostgate has not read this Cluster yet"),
        Some(false) => Change::ByReplacement,
        Some(true) => Change::InPlace(new.clone()),
    }
}

impl Change {
    /// `at` is where the object has a Machine's spec.
    pub fn answer(self, field: &str, at: impl Fn(Value) -> Value) -> Value {
        let spec = match self {
            Self::InPlace(version) => json!({ "version": version }),
            // With no patch, a template that was only renamed would count as updated in place.
            Self::ByReplacement => json!({ "failureDomain": "hostgate-replaces-this" }),
            Self::Refused(why) => return json!({ "status": "Failure", "message": why }),
        };
        json!({ "status": "Success", field: patch("JSONMergePatch", &at(spec)) })
    }

    /// The first Machine comes with its settings for `kubeadm init`, presented as those of a join. They may have differed
    /// from the join's all along, as for a skipped kube-proxy. Only the control plane's verdict tells that from a change.
    pub fn answer_for_a_machine(self, configs: [&Value; 2], drift: Option<Drift<'_>>) -> Value {
        let answer = |change: Self| change.answer("machinePatch", |spec| json!({ "spec": spec }));
        let [current, desired] = configs.map(|config| config.pointer(JOIN_SETTINGS));
        match (&self, drift) {
            (Self::InPlace(_), _) if current == desired => answer(self),
            (Self::InPlace(new), Some(Drift::Version(wanted))) if new == wanted => {
                let mut answer = answer(self);
                let settings = json!([{ "op": "add", "path": JOIN_SETTINGS, "value": desired }]);
                answer["bootstrapConfigPatch"] = patch("JSONPatch", &settings);
                answer
            }
            (Self::InPlace(_), Some(Drift::More)) => answer(Self::ByReplacement),
            (Self::InPlace(_), _) => {
                answer(Self::Refused("hostgate has not read what this Machine lacks yet"))
            }
            _ => answer(self),
        }
    }
}

fn patch(kind: &str, body: &Value) -> Value {
    json!({ "patchType": kind, "patch": BASE64_STANDARD.encode(body.to_string()) })
}

/// A KubeadmControlPlane deletes an unhealthy Machine that it would have updated, as just after a rollback.
fn has_sound_parts(owner: &Machine) -> bool {
    let conditions = owner.status.iter().flat_map(|status| &status.conditions);
    conditions
        .filter(|it| it.kind.ends_with("PodHealthy") || it.kind == "EtcdMemberHealthy")
        .all(|it| it.is_true())
}

/// The Machine is done once its Node has the version, its control plane is healthy, and the provider has taken back its order.
pub fn progress(desired: &MachineSpec, owner: Option<Arc<Machine>>, host: Option<Arc<Host>>) -> Value {
    let running = owner.as_deref().and_then(owner_machine::kubelet_version);
    let has_the_version = running.zip(desired.version.as_ref()).is_some_and(|(a, b)| is_same_release(a, b));
    if has_the_version
        && owner.as_deref().is_some_and(has_sound_parts)
        && host.is_some_and(|host| host.status.upgrade.is_none())
    {
        return json!({ "status": "Success", "retryAfterSeconds": 0 });
    }
    // Anyone who reaches the port may ask, so the details stay with the HostgateMachine.
    let message = "see the condition Upgrading of its HostgateMachine";
    json!({ "status": "Success", "retryAfterSeconds": RETRY_AFTER_SECONDS, "message": message })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::fixtures::{host, merged};

    fn spec(change: Value) -> MachineSpec {
        let base = json!({
            "version": "v1.33.4", "infrastructureRef": {"kind": "HostgateMachine"},
            "bootstrap": {"configRef": {"kind": "KubeadmConfig"}},
        });
        serde_json::from_value(merged(base, change)).unwrap()
    }

    #[test]
    fn only_a_new_version_of_a_kubeadm_machine_in_a_cluster_that_asks_for_it_is_in_place() {
        let new = spec(json!({"version": "v1.34.3"}));
        let of = |current, is_in_place| change(&spec(current), &new, is_in_place);
        assert_eq!(of(json!({}), Some(true)), Change::InPlace("v1.34.3".into()));
        assert_eq!(of(json!({}), Some(false)), Change::ByReplacement);
        assert!(matches!(of(json!({}), None), Change::Refused(_)));
        for current in [
            json!({"version": "v1.34.3"}),
            json!({"infrastructureRef": {"kind": "AWSMachine"}}),
            json!({"bootstrap": {"configRef": {"kind": "RKE2Config"}}}),
        ] {
            assert_eq!(of(current.clone(), Some(true)), Change::ByReplacement, "{current}");
        }
    }

    #[test]
    fn the_first_machine_stays_though_its_init_differs_from_a_join_unless_more_has_changed() {
        let config = |settings| json!({"spec": {"joinConfiguration": settings}});
        let (init, join) = (config(json!({"skipPhases": ["addon/kube-proxy"]})), config(json!({})));
        let ask =
            |current, drift| Change::InPlace("v1.34.3".into()).answer_for_a_machine([current, &join], drift);
        let read = |patch: &Value| {
            serde_json::from_slice::<Value>(
                &BASE64_STANDARD.decode(patch["patch"].as_str().unwrap()).unwrap(),
            )
            .unwrap()
        };
        let kept = ask(&init, Some(Drift::Version("v1.34.3")));
        assert_eq!(read(&kept["machinePatch"]), json!({"spec": {"version": "v1.34.3"}}));
        assert_eq!(
            read(&kept["bootstrapConfigPatch"]),
            json!([{"op": "add", "path": JOIN_SETTINGS, "value": {}}])
        );
        assert_eq!(ask(&join, None), json!({"status": "Success", "machinePatch": kept["machinePatch"]}));
        assert!(read(&ask(&init, Some(Drift::More))["machinePatch"])["spec"]["version"].is_null());
        for stale in [None, Some(Drift::None), Some(Drift::Version("v1.34.0"))] {
            assert_eq!(ask(&init, stale)["status"], "Failure");
        }
    }

    #[test]
    fn an_update_is_over_once_the_node_has_the_version_its_parts_are_healthy_and_the_order_is_gone() {
        let is_over = |running: &str, is_healthy: &str, status: Value| {
            let part =
                json!({"type": "SchedulerPodHealthy", "status": is_healthy, "reason": "", "message": ""});
            let own = json!({"nodeInfo": {"kubeletVersion": running}, "conditions": [part]});
            let owner = json!({"metadata": {}, "spec": {}, "status": own});
            let owner = Arc::new(serde_json::from_value(owner).unwrap());
            let host = host("box", json!({"status": status}));
            progress(&spec(json!({})), Some(owner), Some(host))["retryAfterSeconds"] == 0
        };
        let order =
            json!({"id": "1", "machine": "m", "version": "v1.33.4", "drain": false, "cancelled": false});
        assert!(is_over("v1.33.4", "True", json!({})));
        assert!(!is_over("v1.32.0", "True", json!({})));
        assert!(!is_over("v1.33.4", "False", json!({})));
        assert!(!is_over("v1.33.4", "True", json!({"upgrade": order})));
    }
}
