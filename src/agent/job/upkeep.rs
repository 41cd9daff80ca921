//! The part of the journal that is about a Node's later life: its upgrades and its certificates.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::api::upkeep::{Certificates, NodeReport, UpgradeOrder, UpgradeProgress, UpgradeStep};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Upkeep {
    /// `None` for a Node that an agent of 0.1.0 has built.
    pub kubeadm: Option<KubeadmChoices>,
    pub upgrade: Option<Upgrade>,
    pub renewal: Option<RenewalStep>,
    /// These two are as the agent last saw them, so that a restart does not change its report.
    pub takes_pods: bool,
    pub certificates: Option<Certificates>,
}

/// What the bootstrap gave kubeadm, and the cluster does not store. An upgrade must give the same.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct KubeadmChoices {
    pub patches: Option<String>,
    pub ignored_checks: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Upgrade {
    #[serde(flatten)]
    pub progress: UpgradeProgress,
    pub drain: bool,
    /// When the newest Pod that the drain has found was made, by the API server's clock.
    pub newest_pod: Option<Timestamp>,
    /// Only of a control-plane box, from the end of `Preparing`.
    pub control_plane: Option<ControlPlane>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ControlPlane {
    /// The cluster has no other control-plane Node.
    pub is_lone: bool,
    /// The digest of the cluster's settings for kubeadm.
    pub settings: String,
    /// The new API server has been healthy, and may have taken writes for days.
    pub has_served: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum RenewalStep {
    /// The old files are saved, and some may be half written.
    Renewing,
    Restarting,
}

impl Upkeep {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn report(&self) -> NodeReport {
        NodeReport {
            takes_pods: self.takes_pods,
            certificates: self.certificates.clone(),
            upgrade: self.upgrade.as_ref().map(|upgrade| upgrade.progress.clone()),
        }
    }

    /// `order` is the one that the Host has now.
    pub fn take_order(&mut self, order: Option<&UpgradeOrder>) {
        let own = self.upgrade.as_mut().map(|upgrade| &mut upgrade.progress);
        match (own, order) {
            (Some(own), None) if own.step == UpgradeStep::Preparing => cancel(own),
            (_, None) => {}
            (Some(own), Some(order)) if own.id == order.id => {
                if order.cancelled && matches!(own.step, UpgradeStep::Preparing | UpgradeStep::RolledBack) {
                    cancel(own);
                }
            }
            // What has begun to change the box goes to its end. A restore or a move gives its order a new id.
            (Some(own), Some(order)) if !own.step.is_final() && own.step != UpgradeStep::Preparing => {
                if own.version == order.version {
                    own.id.clone_from(&order.id);
                }
            }
            (_, Some(order)) => {
                let step = if order.cancelled { UpgradeStep::Cancelled } else { UpgradeStep::Preparing };
                let (id, version) = (order.id.clone(), order.version.clone());
                let progress = UpgradeProgress { id, version, step, error: None, cause: None };
                self.upgrade =
                    Some(Upgrade { progress, drain: order.drain, newest_pod: None, control_plane: None });
            }
        }
    }
}

fn cancel(progress: &mut UpgradeProgress) {
    progress.step = UpgradeStep::Cancelled;
    progress.error = None;
}

#[cfg(test)]
mod tests {
    use super::{UpgradeStep::*, *};

    #[test]
    fn an_order_is_called_off_or_replaced_only_while_the_box_is_unchanged() {
        let order = |id: &str, version: &str, cancelled| {
            Some(UpgradeOrder {
                id: id.into(),
                version: version.into(),
                cancelled,
                ..UpgradeOrder::default()
            })
        };
        for (step, next, expected) in [
            (Preparing, order("1", "a", false), ("1", Preparing)),
            (Preparing, order("1", "a", true), ("1", Cancelled)),
            (Preparing, None, ("1", Cancelled)),
            (Preparing, order("2", "b", false), ("2", Preparing)),
            (Kubeadm, order("1", "a", true), ("1", Kubeadm)),
            (Kubeadm, None, ("1", Kubeadm)),
            (Kubeadm, order("2", "a", false), ("2", Kubeadm)),
            (Kubeadm, order("2", "b", false), ("1", Kubeadm)),
            (RolledBack, order("1", "a", false), ("1", RolledBack)),
            (RolledBack, None, ("1", RolledBack)),
            (RolledBack, order("1", "a", true), ("1", Cancelled)),
            (RolledBack, order("2", "a", false), ("2", Preparing)),
            (Done, order("1", "a", true), ("1", Done)),
            (Done, order("2", "b", true), ("2", Cancelled)),
        ] {
            let mut upkeep = Upkeep::default();
            upkeep.take_order(order("1", "a", false).as_ref());
            upkeep.upgrade.as_mut().unwrap().progress.step = step;
            upkeep.upgrade.as_mut().unwrap().progress.error = Some("404".into());
            upkeep.take_order(next.as_ref());
            let progress = upkeep.upgrade.unwrap().progress;
            assert_eq!((progress.id.as_str(), progress.step), expected, "{step:?} {next:?}");
            assert!(progress.step != Cancelled || progress.error.is_none());
        }
    }
}
