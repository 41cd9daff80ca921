//! Whether all that upgrades in place need is installed, here and in Cluster API.

use std::time::Duration;

use kube::Client;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::{
    api::{condition::Condition, infrastructure::IN_PLACE_UPGRADES},
    k8s::{error::lacks_a_right, queue::note_failure},
    store::extension::{self, Lack},
};

const LOOK_EVERY: Duration = Duration::from_secs(10);

pub struct Readiness {
    is_gate_on: bool,
    /// `None` until it has been found out.
    finding: Mutex<Option<Result<(), Lack>>>,
}

impl Readiness {
    pub fn new(is_gate_on: bool) -> Self {
        Self { is_gate_on, finding: Mutex::new((!is_gate_on).then(|| Err(Lack::of_the_gate()))) }
    }

    pub fn condition(&self) -> Option<Condition> {
        Some(match self.finding.lock().as_ref()? {
            Ok(()) => Condition::new(IN_PLACE_UPGRADES, true, "Available", String::new()),
            Err(lack) => Condition::new(
                IN_PLACE_UPGRADES,
                false,
                lack.reason,
                format!("{}; {}", lack.problem, lack.fix),
            ),
        })
    }

    /// Keeps looking, until it is dropped.
    pub async fn follow(&self, client: &Client, on_change: impl Fn()) {
        if !self.is_gate_on {
            return;
        }
        loop {
            let finding = match extension::lack(client).await {
                Ok(lack) => Some(lack.map_or(Ok(()), Err)),
                Err(error) if lacks_a_right(&error) => Some(Err(Lack {
                    reason: "RightsMissing",
                    problem: "hostgate lacks the rights of the feature gate InPlaceUpgrades".into(),
                    fix: "apply its manifests again, with that gate".into(),
                })),
                Err(error) => {
                    note_failure("provider", &IN_PLACE_UPGRADES, &error);
                    self.finding.lock().clone()
                }
            };
            if std::mem::replace(&mut *self.finding.lock(), finding.clone()) != finding {
                on_change();
            }
            sleep(LOOK_EVERY).await;
        }
    }
}
