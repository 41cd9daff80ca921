//! What the agent says of itself, and how consent and an order to clean bear on plans.

use serde_json::{Value, json};
use testbed::{Site, until};

use crate::support::{
    provisioner::{Provisioner, await_applied, await_reports},
    site,
};

fn report(site: &Site<'_>) -> Value {
    site.host("box")["status"]["report"].take()
}

fn await_plan(site: &Site<'_>) -> Value {
    let has_plan = |host: &Value| host["spec"]["plan"].is_object();
    site.admin.await_object(&site.host_path("box"), "has a plan", has_plan)["spec"]["plan"].take()
}

fn order(site: &Site<'_>, id: &str, plan_hash: &Value) {
    site.admin
        .patch(&site.host_path("box"), json!({"spec": {"cleanup": {"id": id, "plan": plan_hash}}}))
        .ok();
}

#[test]
fn each_start_has_a_new_sealing_key_and_the_same_disk() {
    let site = site();
    let token = site.token("");
    let [first, second] = ["--once", "--once --run-bootstrap"].map(|flags| {
        site.agent("box", &token, flags).run().ok();
        report(&site)["agent"].take()
    });
    assert_eq!([&first["runsBootstrap"], &first["cleans"]], [false, false]);
    assert_eq!([&second["runsBootstrap"], &second["cleans"]], [true, false]);
    assert_eq!(first["disk"].as_str().unwrap(), second["disk"]);
    assert_ne!(first["sealingKey"].as_str().unwrap(), second["sealingKey"].as_str().unwrap());

    site.sandbox.write(&format!("{}/machine.json", site.disk("box")), "{");
    site.agent("box", &token, "--once").run().ends(1, "machine.json: it is damaged");
}

#[test]
fn a_consenting_agent_records_no_plan() {
    let site = site();
    let token = site.token("--cluster=edge");
    site.enrol("box", &token);
    site.add_cluster("edge", &[("version", "v1.0.0")]);
    await_plan(&site);
    // At this interval, only its own quick pace makes it report again.
    let _agent = site.agent("box", &token, "--run-bootstrap --interval=1h").spawn();
    await_reports(&site, "box");
    assert_eq!(
        [&report(&site)["appliedPlan"], &report(&site)["agent"]["runsBootstrap"]],
        [&json!(null), &json!(true)]
    );
}

#[test]
fn an_adopted_plan_is_undone_only_with_its_hash_and_a_program() {
    let site = site();
    let (provisioner, token) = (Provisioner::new(&site), site.token("--cluster=edge"));
    let wipe = Provisioner::running(&site, r#"echo '{"role": "wiped", "version": "all"}' >> "$0.runs""#);
    let cleanup = wipe.flags().replace("--provisioner", "--cleanup").replace("--interval=200ms", "");
    let agent = |flags: &str| site.agent("box", &token, &format!("{} --adopt {flags}", provisioner.flags()));
    site.add_cluster("edge", &[("version", "v1.0.0")]);
    let running = agent("").spawn();
    let hash = await_applied(&site, "box", "v1.0.0")["spec"]["plan"]["hash"].take();
    drop(running);

    order(&site, "o1", &json!("other"));
    agent(&format!("--once {cleanup}")).run().ends(1, "the order names another plan");
    order(&site, "o2", &hash);
    agent("--once").run().ends(1, "start it with --cleanup");
    assert!(report(&site)["agent"]["cleanupError"].as_str().unwrap().contains("--cleanup"));
    assert!(wipe.runs().is_empty());

    agent(&format!("--once {cleanup}")).run().ok();
    let cleaned = report(&site);
    assert_eq!(cleaned["agent"]["cleaned"], "o2");
    assert_eq!(
        [&cleaned["appliedPlan"], &cleaned["plan"], &cleaned["agent"]["cleanupError"]],
        [&Value::Null; 3]
    );
    assert_eq!((wipe.runs(), provisioner.runs()), (vec!["wiped all".into()], vec![]));
}

#[test]
fn a_plan_that_failed_is_undone_and_not_tried_again() {
    let site = site();
    let (provisioner, token) = (Provisioner::running(&site, "exit 3"), site.token("--cluster=edge"));
    site.add_cluster("edge", &[("version", "v1.0.0")]);
    let _agent = site.agent("box", &token, &format!("{} --cleanup=/bin/true", provisioner.flags())).spawn();
    let has_failed = |host: &Value| host["status"]["report"]["planError"].is_string();
    let hash =
        site.admin.await_object(&site.host_path("box"), "has failed", has_failed)["spec"]["plan"]["hash"]
            .take();

    let recording = site.admin.record(&[&site.hosts()]);
    order(&site, "o1", &hash);
    until("it has cleaned", || {
        recording.history().iter().any(|seen| seen.to_string().contains(r#""cleaned":"o1""#))
    });
    let runs = provisioner.runs();
    await_reports(&site, "box");
    assert_eq!((provisioner.runs(), report(&site)["planError"].take()), (runs, Value::Null));
}
