//! What the agent keeps of its plan, and what it does when its disk fails.

use serde_json::{Value, json};
use testbed::{Process, Site, Task, Token, text};

use crate::support::{
    BINARY,
    disk::edit_journal,
    provisioner::{Provisioner, await_applied, await_reports},
    site,
};

/// The agent in a mount namespace of its own, where its state folder is a small file system.
fn with_its_own_disk(site: &Site<'_>, token: &Token, flags: &str) -> Process {
    let disk = site.disk("box");
    let script = format!(
        r#"mkdir {disk} && mount -t tmpfs -o size=256k disk {disk} &&
           exec "$0" agent --name=box --state-dir={disk} --bootstrap-kubeconfig={} "$@""#,
        token.file
    );
    let agent = site.sandbox.task("unshare", "--map-root-user --mount sh -c").arg(script).arg(BINARY);
    flags.split_whitespace().fold(agent, Task::arg).spawn()
}

/// Runs a script beside that agent, with its state folder as `$0`.
fn on_its_disk(site: &Site<'_>, agent: &Process, script: &str) {
    let enter = format!("--target={} --user --mount --preserve-credentials sh -c", agent.id());
    site.sandbox.task("nsenter", &enter).arg(script).arg(site.sandbox.path(&site.disk("box"))).run().ok();
}

fn await_error(site: &Site<'_>, words: &str) -> Value {
    site.admin.await_object(&site.host_path("box"), words, |host| {
        host["status"]["report"]["planError"].as_str().is_some_and(|error| error.contains(words))
    })
}

#[test]
fn on_a_read_only_disk_reports_go_on_with_the_error_and_the_plan_waits() {
    let site = site();
    site.add_cluster("edge", &[("version", "v1.33.0")]);
    let (token, provisioner) = (site.token("--cluster=edge"), Provisioner::new(&site));
    let agent = with_its_own_disk(&site, &token, &provisioner.flags());
    await_applied(&site, "box", "v1.33.0");

    on_its_disk(&site, &agent, r#"mount -o remount,bind,ro "$0""#);
    std::fs::rename(site.sandbox.path(&site.token("").file), site.sandbox.path(&token.file)).unwrap();
    await_error(&site, "Read-only file system");
    site.annotate("edge", &[("version", "v1.34.0")]);
    site.admin.await_object(&site.host_path("box"), "has the plan", |host| {
        host["spec"]["plan"]["version"] == "v1.34.0"
    });
    await_reports(&site, "box");
    assert!(site.cli("status edge").ok().contains("Read-only file system"));
    assert_eq!(provisioner.runs(), ["initial v1.33.0"]);

    on_its_disk(&site, &agent, r#"mount -o remount,bind,rw "$0""#);
    assert!(await_applied(&site, "box", "v1.34.0")["status"]["report"]["planError"].is_null());
    assert_eq!(provisioner.runs(), ["initial v1.33.0", "initial v1.34.0"]);
    assert_eq!(agent.log().matches("Read-only file system").count(), 1, "{}", agent.log());
}

#[test]
fn a_disk_that_fails_after_the_plan_was_applied_shows_until_it_is_mended() {
    let site = site();
    site.add_cluster("edge", &[("version", "v1.33.0")]);
    let provisioner = Provisioner::new(&site);
    let agent = with_its_own_disk(&site, &site.token("--cluster=edge"), &provisioner.flags());
    site.cli("status edge --wait=80s").ok();
    for (damage, cause, repair) in [
        (r#"mount -o remount,bind,ro "$0""#, "Read-only file system", r#"mount -o remount,bind,rw "$0""#),
        // Each report frees a page for a moment.
        (
            r#"for _ in 1 2 3; do cat /dev/zero >>"$0/filler"; done; true"#,
            "No space left",
            r#"rm "$0/filler""#,
        ),
    ] {
        // A remount is refused while a file is being written.
        on_its_disk(&site, &agent, &format!("for _ in 1 2 3 4 5; do {damage} && break; done"));
        site.await_health("edge", "PlanFailed", cause);
        site.cli("status edge --wait=1s").ends(1, cause);
        assert!(site.cli("status edge").ok().contains("running v1.33.0"));
        assert!(site.cli("host list").ends(0, cause).contains("initial v1.33.0 (applied, with an error)"));
        let host = site.cli("host get box -o json").json();
        assert!(host["planApplied"] == true && text(&host["planError"]).contains(cause), "{host}");

        on_its_disk(&site, &agent, repair);
        site.await_health("edge", "Healthy", "");
    }
    assert_eq!(provisioner.runs(), ["initial v1.33.0"]);
}

#[test]
fn a_plan_that_fills_the_disk_runs_once_and_counts_when_it_can_be_recorded() {
    let site = site();
    site.add_cluster("edge", &[("version", "v1.33.0")]);
    let provisioner =
        Provisioner::running(&site, &format!("cat /dev/zero > {}/filler 2>&-; true", site.disk("box")));
    let agent = with_its_own_disk(&site, &site.token("--cluster=edge"), &provisioner.flags());
    assert!(await_error(&site, "No space left")["status"]["report"]["appliedPlan"].is_null());
    await_reports(&site, "box");

    on_its_disk(&site, &agent, r#"rm "$0/filler""#);
    await_applied(&site, "box", "v1.33.0");
    assert_eq!(provisioner.runs(), ["initial v1.33.0"]);
    assert_eq!(agent.log().matches("No space left").count(), 1, "{}", agent.log());
}

#[test]
fn the_report_has_the_whole_applied_plan_also_where_only_its_hash_was_stored() {
    let site = site();
    site.add_cluster("edge", &[("version", "v1.33.0")]);
    let (token, provisioner) = (site.token("--cluster=edge"), Provisioner::new(&site));
    let agent = site.agent("box", &token, &provisioner.flags()).spawn();
    let plan = await_applied(&site, "box", "v1.33.0")["spec"]["plan"].take();
    let reported = || site.host("box")["status"]["report"]["plan"].take();
    assert_eq!(reported(), plan);
    drop(agent);

    // The first run learns the plan from the answer to its report, and the second sends it.
    for left_behind in [json!(null), json!({"hash": "earlier", "version": "v1.32.0"})] {
        edit_journal(&site, "box", json!({ "plan": left_behind }));
        for expected in [&Value::Null, &plan] {
            site.agent("box", &token, &format!("{} --once", provisioner.flags())).run().ok();
            assert_eq!(&reported(), expected);
        }
    }
    assert_eq!(provisioner.runs(), ["initial v1.33.0"]);

    edit_journal(&site, "box", json!({"plan": {"version": null}}));
    site.enrol("box", &token);
    assert_eq!((text(&reported()["hash"]), &reported()["version"]), (text(&plan["hash"]), &Value::Null));
}
