//! An agent that is started with neither `--provisioner` nor `--run-bootstrap`, and is given one of them later.

use serde_json::{Value, json};
use testbed::{Installation, Site, Token, condition, merged, text, until};

use crate::support::{
    BINARY,
    disk::{edit_journal, edit_state},
    provisioner::{Provisioner, await_applied, await_reports},
    site, words,
};

const FAST: &str = "--interval=200ms";

fn await_plan(site: &Site<'_>, name: &str) -> Value {
    let has_plan = |host: &Value| host["spec"]["plan"].is_object();
    site.admin.await_object(&site.host_path(name), "has a plan", has_plan)["spec"]["plan"].take()
}

/// Joins without fetching a plan, since the Cluster does not exist yet.
fn join(site: &Site<'_>, name: &str, token: &Token) {
    site.bare_agent(name, token, "--once").run().ok();
}

/// Leaves the state folder as 0.1.0 did when it had no provisioner for this plan.
fn note_plan(site: &Site<'_>, name: &str, plan: &Value) {
    edit_state(site, name, json!({"appliedPlan": plan["hash"], "plan": plan}));
    edit_record(site, name, json!({"onlyNotedPlans": true}));
}

/// Also turns the journal back into the format 1 of 0.1.0.
fn edit_record(site: &Site<'_>, name: &str, change: Value) {
    edit_journal(site, name, merged(change, json!({"format": 1})));
}

/// The only trace of a provisioner that an agent without `machine.json` has run.
fn leave_input(site: &Site<'_>, name: &str, plan: &Value) {
    site.sandbox.write(&format!("{}/plan.json", site.disk(name)), plan.to_string());
    edit_record(site, name, json!({}));
}

#[test]
fn it_runs_nothing_and_says_so_until_a_provisioner_is_added() {
    let site = site();
    site.add_cluster("edge", &[("version", "v1.33.4")]);
    let token = site.token("--cluster=edge");
    let agent = site.bare_agent("box", &token, FAST).spawn();
    site.await_cluster("edge", "HostsReported", "");
    await_reports(&site, "box");
    site.cli("status edge --wait=1s").ends(1, "NoProvisioner: box cannot apply v1.33.4");
    site.await_health("edge", "NoProvisioner", "--provisioner or --run-bootstrap");
    agent.says("no provisioner");

    let ready = condition(&site.await_host("box", "Reporting"), "Ready");
    assert!(text(&ready["message"]).contains("neither --provisioner nor --run-bootstrap"), "{ready}");
    assert!(words(&site.cli("status").ok())[1].starts_with("edge Released 1/1 NoProvisioner - v1.33.4"));
    let status = site.cli("status edge -o json").json();
    assert_eq!(json!([status["healthy"], status["runningVersions"]]), json!([false, []]));
    let on_the_box = format!("agent status --state-dir={}", site.disk("box"));
    for command in ["status edge", "host list", "host get box", &on_the_box] {
        let shown = site.cli(command).ok();
        assert!(shown.contains("initial v1.33.4 (no provisioner)"), "{command}: {shown}");
    }
    for command in ["host get box", &on_the_box] {
        let shown = site.cli(&format!("{command} -o json")).json();
        assert_eq!([&shown["planApplied"], &shown["noProvisioner"]], [false, true], "{command}");
    }

    site.annotate("edge", &[("version", "v1.34.3")]);
    await_reports(&site, "box");
    site.cli("status edge --wait=1s").ends(1, "NoProvisioner");

    drop(agent);
    let provisioner = Provisioner::new(&site);
    let agent = site.agent("box", &token, &provisioner.flags()).spawn();
    assert_eq!(site.cli("status edge --wait=80s -o json").json()["runningVersions"], json!(["v1.34.3"]));
    assert_eq!(provisioner.runs(), ["initial v1.33.4", "initial v1.34.3"]);

    // What it has applied stays true without the provisioner, and the next version does not.
    drop(agent);
    let _agent = site.bare_agent("box", &token, FAST).spawn();
    await_reports(&site, "box");
    site.cli("status edge --wait=1s").ok();
    site.annotate("edge", &[("version", "v1.35.0")]);
    site.await_health("edge", "NoProvisioner", "box cannot apply v1.35.0");
    assert_eq!(site.cli("status edge -o json").json()["runningVersions"], json!(["v1.34.3"]));
}

#[test]
fn an_adopted_plan_counts_and_the_next_needs_a_provisioner() {
    let site = site();
    site.add_cluster("edge", &[("version", "v1.33.4")]);
    let _agent = site.bare_agent("box", &site.token("--cluster=edge"), &format!("--adopt {FAST}")).spawn();
    site.cli("status edge --wait=80s").ok();
    site.annotate("edge", &[("version", "v1.34.3")]);
    until("it has the plan", || await_plan(&site, "box")["version"] == "v1.34.3");
    await_reports(&site, "box");
    site.cli("status edge --wait=1s").ends(1, "NoProvisioner: box cannot apply v1.34.3");
}

#[test]
fn a_plan_that_an_older_agent_reports_as_only_noted_is_not_running() {
    let site = site();
    site.add_cluster("edge", &[("version", "v1.33.4")]);
    site.add_ready_host("box", json!({"spec": {"clusterName": "edge"}}));
    let (plan, time) = (await_plan(&site, "box"), jiff::Timestamp::now());
    site.await_cluster("edge", "HostsReported", "");
    let agent = json!({"time": time, "onlyNotedPlans": true});
    let report = json!({"time": time, "appliedPlan": plan["hash"], "plan": plan, "agent": agent});
    site.report_as(site.admin, "box", report).ok();
    site.cli("status edge --wait=1s").ends(1, "upgrade the agent");
    site.await_health("edge", "NoProvisioner", "box cannot apply v1.33.4");
    let host = site.cli("host get box -o json").json();
    assert_eq!(json!([host["planApplied"], host["runningVersion"]]), json!([false, null]));
}

#[test]
fn a_stored_plan_runs_only_if_it_is_certain_that_it_was_only_noted() {
    let site = site();
    let token = site.token("--cluster=edge --uses=5");
    let names = ["noted", "noted-and-adopted", "noted-then-run", "run", "unknown"];
    names.iter().for_each(|name| join(&site, name, &token));
    site.add_cluster("edge", &[("version", "v1.33.4"), ("min-hosts", "5")]);
    let runs = names.map(|name| {
        let (plan, provisioner) = (await_plan(&site, name), Provisioner::new(&site));
        note_plan(&site, name, &plan);
        match name {
            "noted-then-run" => leave_input(&site, name, &plan),
            "run" => edit_record(&site, name, json!({"onlyNotedPlans": null, "attemptedPlan": plan["hash"]})),
            "unknown" => edit_record(&site, name, json!({"onlyNotedPlans": null})),
            _ => {}
        }
        let adopt = if name == "noted-and-adopted" { "--adopt" } else { "" };
        for flag in [adopt, ""] {
            site.agent(name, &token, &format!("{} {flag} --once", provisioner.flags())).run().ok();
        }
        await_applied(&site, name, "v1.33.4");
        provisioner.runs().len()
    });
    assert_eq!(runs, [1, 0, 0, 0, 0]);
    site.cli("status edge --wait=80s").ok();
}

#[test]
fn with_run_bootstrap_it_gets_a_machine_unless_a_provisioner_may_have_run() {
    let hostgate = Installation::with_the_provider(BINARY);
    let (_server, site) = (hostgate.serve(""), hostgate.site());
    let token = site.token("--cluster=edge --uses=5");
    let (used, unused) = (["adopted", "failed", "failed-earlier"], ["noted", "unfetched"]);
    let all = || used.iter().chain(&unused);
    all().for_each(|name| join(&site, name, &token));
    site.add_provisioned_cluster("edge");
    for &name in all() {
        let plan = await_plan(&site, name);
        match name {
            "adopted" => edit_journal(&site, name, json!({"adopts": true})),
            "failed" => edit_record(&site, name, json!({"attemptedPlan": plan["hash"]})),
            "failed-earlier" => leave_input(&site, name, &plan),
            "noted" => note_plan(&site, name, &plan),
            _ => {}
        }
        site.agent(name, &token, "--run-bootstrap --cleanup=/bin/true --once").run().ok();
    }
    let secret = json!({"metadata": {"name": "data"}, "stringData": {"value": "#cloud-config\n"}});
    site.admin.create(&format!("/api/v1/namespaces/{}/secrets", site.name), &secret).ok();
    all().for_each(|name| site.add_machine(name, "edge", json!({"hostName": name})));
    for name in unused {
        site.admin.await_object(&site.host_path(name), "has its Machine", |host| {
            host["spec"]["machine"]["name"] == name && host["spec"]["plan"].is_null()
        });
    }
    for name in used {
        site.admin.await_object(&format!("{}/{name}", site.hostgate_machines()), "waits", |machine| {
            condition(machine, "Ready")["message"].as_str().is_some_and(|why| why.contains("has a plan"))
        });
        assert!(site.host(name)["spec"]["plan"].is_object(), "{name}");
    }
}
