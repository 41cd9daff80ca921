//! `machine.json`, the journal: what each job has done to this box. A job is written here before it starts.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::upkeep::Upkeep;
use crate::api::{Plan, machine::RunPhase, site::Site};

const FORMAT: u32 = 2;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    format: u32,
    /// The random id of this state folder.
    pub disk: String,
    /// The bootstrap that has begun, until it is cleaned.
    pub run: Option<Bootstrap>,
    pub last_run_failed: bool,
    /// The ids that have been cleaned or called off. None of them runs again.
    pub finished: Vec<String>,
    /// The last of those that was called off, since nothing of it had run here.
    pub dismissed: Option<String>,
    /// The hash of the plan that the provisioner was last given.
    pub attempted_plan: Option<String>,
    #[serde(flatten)]
    pub applied: AppliedPlan,
    /// A plan was cleaned away, so an `--adopt` that is still on the command line is no longer true.
    pub is_adoption_spent: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AppliedPlan {
    #[serde(rename = "appliedPlan", skip_serializing_if = "Option::is_none")]
    pub hash: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    plan: Option<Plan>,
    /// `--adopt` was given, perhaps to a run that ended before there was a plan.
    pub adopts: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bootstrap {
    pub id: String,
    pub phase: RunPhase,
    pub message: Option<String>,
    /// The data was accepted, so the machine may have changed.
    pub has_changed: bool,
    /// The agent looked first, and found no Kubernetes on the box.
    #[serde(default)]
    pub began_clean: bool,
    /// The distributions of Kubernetes that were on the box when the run ended.
    #[serde(default)]
    pub distributions: BTreeSet<String>,
    /// What an agent of 0.1.0 has made, each after its parent. Later ones keep all changes in the folder `changes`.
    pub created: Vec<PathBuf>,
    /// Its last command has started in a systemd unit of its own, and goes on if the agent restarts.
    #[serde(default)]
    pub outlives_agent: bool,
    /// It has made the success file, which a reboot removes.
    #[serde(default)]
    pub has_succeeded: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub site: Option<Site>,
    #[serde(default, skip_serializing_if = "Upkeep::is_empty")]
    pub upkeep: Upkeep,
}

impl Bootstrap {
    pub fn new(id: &str) -> Self {
        Self {
            id: id.into(),
            phase: RunPhase::Running,
            message: None,
            has_changed: false,
            began_clean: false,
            distributions: BTreeSet::new(),
            created: Vec::new(),
            outlives_agent: false,
            has_succeeded: false,
            site: None,
            upkeep: Upkeep::default(),
        }
    }

    /// Whether this run brought that distribution, which its cleaning may then uninstall.
    pub fn has_installed(&self, distribution: &str) -> bool {
        self.began_clean && (self.phase == RunPhase::Running || self.distributions.contains(distribution))
    }
}

impl AppliedPlan {
    /// `None` if only its hash is known.
    pub fn whole(&self) -> Option<&Plan> {
        self.plan.as_ref().filter(|plan| Some(&plan.hash) == self.hash.as_ref())
    }

    pub fn set(&mut self, plan: &Plan) {
        self.hash = Some(plan.hash.clone());
        self.plan = Some(plan.clone());
    }

    /// An old `state.json` has only the hash. This fills in the rest, if the Host's plan is that one.
    pub fn learn_plan(&mut self, offered: &Plan) {
        if self.whole().is_none() && self.hash.as_ref() == Some(&offered.hash) {
            self.set(offered);
        }
    }
}

/// What the state folder holds of plans outside a journal of format 1.
#[derive(Default)]
pub struct Format1Plans {
    /// From `state.json`.
    pub applied: AppliedPlan,
    /// The hash in `plan.json`, if there is that file. It is empty if the file cannot be read.
    pub last_input: Option<String>,
}

impl Journal {
    /// For a folder without a journal.
    pub fn new(disk: String, plans: Format1Plans) -> Self {
        Self { disk, ..Self::default() }.migrated(plans, false)
    }

    /// Never starts afresh on a damaged file: a live Node would pass for a clean machine.
    pub fn parse(json: &[u8], plans: Format1Plans) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Header {
            format: u32,
            #[serde(default)]
            only_noted_plans: bool,
        }
        let damaged = |error: serde_json::Error| {
            anyhow!(
                "it is damaged at line {}; restore it, or clean the machine by hand and remove it",
                error.line()
            )
        };
        let Header { format, only_noted_plans } = serde_json::from_slice(json).map_err(damaged)?;
        ensure!(
            format <= FORMAT,
            "it has the format {format}, and this agent knows {FORMAT}; upgrade the agent"
        );
        let journal: Self = serde_json::from_slice(json).map_err(damaged)?;
        Ok(if format == FORMAT { journal } else { journal.migrated(plans, only_noted_plans) })
    }

    /// An agent of 0.1.0 without a provisioner recorded plans as applied, and said so in `only_noted_plans`.
    fn migrated(
        self,
        Format1Plans { mut applied, last_input }: Format1Plans,
        only_noted_plans: bool,
    ) -> Self {
        if only_noted_plans && last_input.is_none() && !applied.adopts {
            applied = AppliedPlan::default();
        }
        let attempted_plan = self.attempted_plan.or(last_input.filter(|hash| !hash.is_empty()));
        Self { format: FORMAT, applied, attempted_plan, ..self }
    }

    /// No job has left anything on the box.
    pub fn has_no_job(&self) -> bool {
        self.run.is_none() && self.applied.hash.is_none() && self.attempted_plan.is_none()
    }

    pub fn running_bootstrap(&self) -> Option<&Bootstrap> {
        self.run.as_ref().filter(|run| run.phase == RunPhase::Running)
    }

    /// Whether the agent may be away for some minutes. An upgrade that is stuck may be waiting for just that.
    pub fn allows_a_restart(&self) -> bool {
        let upgrade = self.run.as_ref().and_then(|run| Some(&run.upkeep.upgrade.as_ref()?.progress));
        self.running_bootstrap().is_none_or(|run| run.outlives_agent)
            && upgrade.is_none_or(|it| it.step.is_final() || it.error.is_some())
    }

    pub fn end_run(&mut self, outcome: Result<(), String>, distributions: BTreeSet<String>) {
        if let Some(run) = self.run.as_mut().filter(|run| run.phase == RunPhase::Running) {
            self.last_run_failed = outcome.is_err();
            run.phase = if outcome.is_ok() { RunPhase::Succeeded } else { RunPhase::Failed };
            run.message = outcome.err();
            run.distributions = distributions;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::{Role, fixtures::merged};

    /// Every later release must open this.
    const FORMAT_1: &str = r#"{
        "format": 1, "disk": "d1", "lastRunFailed": true, "finished": ["m0"],
        "run": {"id": "m1", "phase": "Failed", "message": "why", "hasChanged": true, "created": ["/a", "/a/b"]},
        "attemptedPlan": "hash", "isAdoptionSpent": true
    }"#;

    fn plans(hash: &str) -> Format1Plans {
        Format1Plans {
            applied: AppliedPlan { hash: Some(hash.into()), plan: None, adopts: true },
            last_input: None,
        }
    }

    #[test]
    fn format_1_opens_whole_and_takes_the_applied_plan_from_the_state_only_once() {
        let migrated = json!(Journal::parse(FORMAT_1.as_bytes(), plans("first")).unwrap());
        let added = json!({"format": 2, "appliedPlan": "first", "adopts": true, "run": {"beganClean": false, "distributions": [], "outlivesAgent": false, "hasSucceeded": false}});
        let mut expected = merged(FORMAT_1.parse().unwrap(), added);
        expected["dismissed"] = Value::Null;
        assert_eq!(migrated, expected);
        assert_eq!(json!(Journal::parse(migrated.to_string().as_bytes(), plans("stale")).unwrap()), migrated);
    }

    #[test]
    fn the_whole_plan_counts_only_while_it_has_the_applied_hash() {
        let [first, second] =
            ["v1.33.0", "v1.34.0"].map(|version| Plan::new("edge", "uid", Role::Member, Some(version)));
        let mut applied = AppliedPlan::default();
        applied.learn_plan(&first);
        assert_eq!(applied, AppliedPlan::default());
        applied.set(&first);
        assert_eq!(applied.whole(), Some(&first));

        applied.hash = Some(second.hash.clone());
        applied.learn_plan(&first);
        assert_eq!(applied.whole(), None);
        applied.learn_plan(&second);
        assert_eq!(applied.whole(), Some(&second));
    }
}
