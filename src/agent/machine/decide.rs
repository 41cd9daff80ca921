//! What to do next, from what this machine has stored and what its Host says.

use crate::{
    agent::job::journal::Journal,
    api::{host::Host, machine::CleanupOrder},
};

pub struct Facts<'a> {
    pub host: &'a Host,
    pub journal: &'a Journal,
    pub sealing_key: &'a str,
    /// `--run-bootstrap`.
    pub consents: bool,
    /// `--cleanup`.
    pub has_own_cleanup: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum JobStep {
    Rest,
    /// A Machine has claimed the Host, and its data is not yet sealed to this process.
    Await(String),
    Run(String),
    /// Wait for the end of a run that an earlier agent began.
    Resume(String),
    CannotRun(&'static str),
    /// Clean up after the run with this id.
    UndoRun(String),
    /// Clean up after the plan, for the order with this id.
    UndoPlan(String),
    /// The order names nothing that was done here. Its id must now never run.
    Dismiss(String),
    CannotClean(&'static str),
    Cleaned(String),
}

pub fn decide(facts: &Facts) -> JobStep {
    match &facts.host.spec.cleanup {
        Some(CleanupOrder { id, plan: None, .. }) => clean_run(facts, id),
        Some(CleanupOrder { id, plan: Some(hash), .. }) => clean_plan(facts, id, hash),
        None => run(facts),
    }
}

fn run(&Facts { host, journal, sealing_key, consents, .. }: &Facts) -> JobStep {
    if let Some(run) = journal.running_bootstrap().filter(|run| run.outlives_agent) {
        return JobStep::Resume(run.id.clone());
    }
    let Some(claim) = &host.spec.machine else { return JobStep::Rest };
    if journal.finished.contains(&claim.id) || journal.run.as_ref().is_some_and(|run| run.id == claim.id) {
        return JobStep::Rest;
    }
    if !consents {
        return JobStep::CannotRun("the agent was started without --run-bootstrap");
    }
    if journal.run.is_some() {
        return JobStep::CannotRun("the machine has not been cleaned since its last Machine");
    }
    if journal.applied.hash.is_some() {
        return JobStep::CannotRun("the machine has applied a plan, and has not been cleaned since");
    }
    let sealed = host.status.bootstrap.as_ref().map(|data| &data.sealed);
    match (&claim.disk, sealed.filter(|sealed| sealed.id == claim.id && sealed.recipient == sealing_key)) {
        (Some(disk), _) if *disk != journal.disk => JobStep::CannotRun("its data is for another disk"),
        (Some(_), Some(_)) => JobStep::Run(claim.id.clone()),
        _ => JobStep::Await(claim.id.clone()),
    }
}

fn clean_run(&Facts { journal, consents, has_own_cleanup, .. }: &Facts, id: &String) -> JobStep {
    match journal.run.as_ref().filter(|run| run.id == *id) {
        Some(run) if run.has_changed && !consents && !has_own_cleanup => JobStep::CannotClean(
            "the agent has no command to clean with; start it with --run-bootstrap or --cleanup",
        ),
        Some(_) => JobStep::UndoRun(id.clone()),
        None if journal.finished.contains(id) => JobStep::Cleaned(id.clone()),
        None => JobStep::Dismiss(id.clone()),
    }
}

fn clean_plan(&Facts { journal, has_own_cleanup, .. }: &Facts, id: &String, hash: &str) -> JobStep {
    let known = [journal.applied.hash.as_deref(), journal.attempted_plan.as_deref()];
    if journal.finished.contains(id) {
        JobStep::Cleaned(id.clone())
    } else if known == [None, None] {
        JobStep::Dismiss(id.clone())
    } else if !known.contains(&Some(hash)) {
        JobStep::CannotClean(
            "the order names another plan than the one that this machine applied or last attempted",
        )
    } else if !has_own_cleanup {
        JobStep::CannotClean("the agent has no command to undo a plan with; start it with --cleanup")
    } else {
        JobStep::UndoPlan(id.clone())
    }
}

/// A machine is built by a plan or by a Machine, and by neither while it is being cleaned or has a copy.
pub fn admits_plans(facts: &Facts) -> bool {
    !facts.consents
        && facts.journal.run.is_none()
        && facts.host.spec.cleanup.is_none()
        && !facts.host.is_cloned()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{JobStep::*, *};
    use crate::api::fixtures::{self, merged};

    /// A consenting, clean machine whose data has arrived, with a change.
    fn with<T>(change: &Value, ask: fn(&Facts) -> T) -> T {
        let base = json!({
            "host": {
                "spec": {"machine": {"name": "a", "id": "m1", "disk": "d1"}},
                "status": {"bootstrap": {"id": "m1", "recipient": "k1", "ciphertext": ""}},
            },
            "journal": {"format": 1, "disk": "d1", "lastRunFailed": false, "finished": [], "isAdoptionSpent": false},
            "consents": true,
        });
        let case = merged(base, change.clone());
        ask(&Facts {
            host: &fixtures::host("box", case["host"].clone()),
            journal: &serde_json::from_value(case["journal"].clone()).unwrap(),
            sealing_key: "k1",
            consents: case["consents"] == true,
            has_own_cleanup: case["cleanup"] == true,
        })
    }

    fn spec(spec: Value) -> Value {
        json!({"host": {"spec": spec}})
    }

    fn sealed(bootstrap: Value) -> Value {
        json!({"host": {"status": {"bootstrap": bootstrap}}})
    }

    fn ran(id: &str, phase: &str, has_changed: bool) -> Value {
        json!({"journal": {"run": {"id": id, "phase": phase, "hasChanged": has_changed, "created": []}}})
    }

    #[track_caller]
    fn check(base: Value, table: Vec<(Value, JobStep)>) {
        for (change, wanted) in table {
            let case = if base.is_null() { change } else { merged(base.clone(), change) };
            match (with(&case, decide), wanted) {
                (CannotRun(why), CannotRun(words)) | (CannotClean(why), CannotClean(words)) => {
                    assert!(why.contains(words), "{case}: {why}")
                }
                (step, wanted) => assert_eq!(step, wanted, "{case}"),
            }
        }
    }

    #[test]
    fn data_runs_once_and_only_where_it_was_meant_to() {
        let table = vec![
            (json!({}), Run("m1".into())),
            (json!({"journal": {"finished": ["m0"]}}), Run("m1".into())),
            (spec(json!({"machine": null})), Rest),
            (spec(json!({"machine": {"disk": null}})), Await("m1".into())),
            (sealed(Value::Null), Await("m1".into())),
            (sealed(json!({"id": "m0"})), Await("m1".into())),
            (sealed(json!({"recipient": "k0"})), Await("m1".into())),
            (spec(json!({"machine": {"disk": "d0"}})), CannotRun("another disk")),
            (json!({"consents": false}), CannotRun("--run-bootstrap")),
            (json!({"journal": {"appliedPlan": "h1"}}), CannotRun("applied a plan")),
            (ran("m0", "Succeeded", true), CannotRun("last Machine")),
            (ran("m0", "Failed", false), CannotRun("last Machine")),
            (ran("m1", "Running", true), Rest),
            (ran("m1", "Failed", false), Rest),
            (json!({"journal": {"finished": ["m0", "m1", "m2"]}}), Rest),
            (
                merged(ran("m1", "Succeeded", true), spec(json!({"machine": {"id": "m2"}}))),
                CannotRun("last Machine"),
            ),
        ];
        check(Value::Null, table);
    }

    #[test]
    fn a_run_is_undone_only_by_an_order_with_its_id() {
        let failed = |more| merged(ran("m1", "Failed", true), more);
        let table = vec![
            (ran("m1", "Succeeded", true), UndoRun("m1".into())),
            (ran("m1", "Running", true), UndoRun("m1".into())),
            (failed(json!({"consents": false, "cleanup": true})), UndoRun("m1".into())),
            (failed(json!({"consents": false})), CannotClean("--run-bootstrap or --cleanup")),
            (merged(ran("m1", "Failed", false), json!({"consents": false})), UndoRun("m1".into())),
            (json!({}), Dismiss("m1".into())),
            (json!({"journal": {"appliedPlan": "h1"}, "cleanup": true}), Dismiss("m1".into())),
            (ran("m0", "Succeeded", true), Dismiss("m1".into())),
            (json!({"journal": {"finished": ["m1"]}}), Cleaned("m1".into())),
        ];
        check(spec(json!({"cleanup": {"id": "m1"}})), table);
        check(
            Value::Null,
            vec![(merged(spec(json!({"machine": null})), ran("m1", "Succeeded", true)), Rest)],
        );
    }

    #[test]
    fn a_plan_is_undone_only_by_an_order_with_its_hash() {
        let attempted = |hash: &str| json!({"journal": {"attemptedPlan": hash}});
        let table = vec![
            (json!({"journal": {"appliedPlan": "h1"}}), UndoPlan("o1".into())),
            (attempted("h1"), UndoPlan("o1".into())),
            (merged(attempted("h1"), json!({"journal": {"appliedPlan": "h0"}})), UndoPlan("o1".into())),
            (json!({"journal": {"appliedPlan": "h0"}}), CannotClean("another plan")),
            (attempted("h0"), CannotClean("another plan")),
            (json!({"journal": {"appliedPlan": "h1"}, "cleanup": false}), CannotClean("with --cleanup")),
            (json!({"cleanup": false}), Dismiss("o1".into())),
            (ran("m1", "Succeeded", true), Dismiss("o1".into())),
            (json!({"journal": {"appliedPlan": "h1", "finished": ["o1"]}}), Cleaned("o1".into())),
        ];
        check(merged(spec(json!({"cleanup": {"id": "o1", "plan": "h1"}})), json!({"cleanup": true})), table);
    }

    #[test]
    fn consent_a_run_and_an_order_each_keep_plans_away() {
        let plain = json!({"consents": false});
        assert!(with(&plain, admits_plans));
        for change in
            [json!({"consents": true}), ran("m0", "Failed", false), spec(json!({"cleanup": {"id": "o"}}))]
        {
            assert!(!with(&merged(plain.clone(), change.clone()), admits_plans), "{change}");
        }
    }
}
