//! Whole runs and cleanings, on a machine whose root is a temporary folder. Commands start in that folder.

use std::{
    fs,
    os::unix::{
        fs::{MetadataExt, PermissionsExt},
        process::{CommandExt, ExitStatusExt},
    },
    path::PathBuf,
    time::Duration,
};

use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::*;
use crate::{
    agent::{job::runner::Runner, node::system::System, state::folder::Folder},
    api::{
        fixtures,
        host::Host,
        machine::{AgentReport, RunPhase},
        subject::ObjectKey,
    },
    crypto::seal::{Purpose, seal},
};

const SUCCESS_FILE: &str = "run/cluster-api/bootstrap-success.complete";
const SUCCEED: &str = "mkdir -p run/cluster-api; touch run/cluster-api/bootstrap-success.complete";

struct Site {
    root: tempfile::TempDir,
}

impl Site {
    /// Its `root` is whoever runs the test, and its kubeadm only records its arguments.
    fn new() -> Self {
        let site = Self { root: tempfile::tempdir().unwrap() };
        let owner = site.root.path().metadata().unwrap();
        site.write("etc/passwd", &format!("rooted:x:1:1\nroot:x:{}:0\n", owner.uid()));
        site.write("etc/group", &format!("root:x:{}:\n", owner.gid()));
        site.program("kubeadm", r#"echo "kubeadm $*" >> calls"#);
        site
    }

    fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    fn write(&self, path: &str, content: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    /// A child writes it: a file that this process has open while another test forks cannot be executed.
    fn program(&self, name: &str, body: &str) -> PathBuf {
        let write = r#"printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod +x "$0""#;
        let status =
            std::process::Command::new("sh").args(["-c", write]).arg(self.path(name)).arg(body).status();
        assert!(status.unwrap().success());
        self.path(name)
    }

    fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.path(path)).ok()
    }

    fn mode(&self, path: &str) -> u32 {
        self.path(path).metadata().unwrap().permissions().mode() & 0o7777
    }

    fn start(&self) -> Machine<'_> {
        self.start_with(|_| {})
    }

    fn start_with(&self, change: impl FnOnce(&mut Settings)) -> Machine<'_> {
        let mut settings = Settings {
            upkeep: super::upkeep::Settings::default(),
            run_bootstrap: true,
            kubeadm: self.path("kubeadm"),
            cleanup: None,
            time_limit: Duration::from_mins(1),
        };
        change(&mut settings);
        let system = System { root: self.root.path().into() };
        let folder = Box::leak(Folder::open(&self.path("state")).unwrap().into());
        // So that a test can start the next agent while it still looks at this one.
        Folder::unlock(folder);
        Machine::open(settings, system, &self.path("state"), folder).unwrap()
    }

    /// A process as a killed agent leaves it: it holds the lock on this file, as its standard input.
    fn survivor(&self, path: &str) -> std::process::Child {
        let input = fs::File::options().append(true).read(true).create(true).open(self.path(path)).unwrap();
        input.lock().unwrap();
        std::process::Command::new("sleep").arg("60").stdin(input).process_group(0).spawn().unwrap()
    }
}

fn host(change: Value) -> Host {
    Host::clone(&fixtures::host("box", change))
}

/// The Host once hostgate has sealed this cloud-config to the agent.
fn delivery(machine: &Machine, id: &str, config: Value) -> Host {
    let AgentReport { disk, sealing_key, .. } = machine.report();
    let (key, data) = (sealing_key.unwrap(), format!("## template: jinja\n#cloud-config\n{config:#}"));
    let sealed = seal(&key, &ObjectKey::of(&host(json!({}))), Purpose::Bootstrap { id }, data.as_bytes());
    host(json!({
        "spec": {"machine": {"name": "a", "id": id, "disk": disk}},
        "status": {"bootstrap": {"id": id, "recipient": key, "ciphertext": sealed.unwrap()}},
    }))
}

fn order(id: &str, plan: Option<&str>) -> Host {
    host(json!({"spec": {"cleanup": {"id": id, "plan": plan}}}))
}

async fn obey(machine: &Machine<'_>, host: Host) -> Option<Result<(), String>> {
    machine.offer(&host);
    machine.run_once().await
}

async fn bootstrap(machine: &Machine<'_>, config: Value) -> Result<(), String> {
    obey(machine, delivery(machine, "m1", config)).await.unwrap()
}

/// Lets the agent work until `is_reached`, and then stops it.
async fn run_until(machine: &Machine<'_>, is_reached: impl Fn() -> bool) {
    let reached = async {
        while !is_reached() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        () = machine.run() => panic!("the agent gave up"),
        reached = timeout(Duration::from_secs(30), reached) => reached.unwrap(),
    }
}

fn phase(machine: &Machine) -> Option<RunPhase> {
    machine.report().run.map(|run| run.phase)
}

#[tokio::test]
async fn a_run_is_carried_out_in_cloud_inits_order_and_undone() {
    let site = Site::new();
    site.write("etc/hosts", "old\n");
    site.write("etc/motd", "old\n");
    let machine = site.start();
    let config = json!({
        "runcmd": ["false", "word=$(cat etc/new/deep/key)", "echo $word $(cat) >> seen; echo out; echo err >&2", SUCCEED, "false"],
        "write_files": [
            {"path": "/etc/new/deep/key", "content": "b", "append": true, "defer": true, "permissions": "0400"},
            {"path": "/etc/new/deep/key", "content": "{{ ds.meta_data.hostname }}"},
            {"path": "/etc/hosts", "content": "new\n", "append": true},
            {"path": "/etc/motd", "content": "n", "permissions": "0750"},
            {"path": "/opt/shared/ours"},
        ],
        "bootcmd": ["echo $INSTANCE_ID $(cat etc/motd) > seen", "false"],
    });
    assert_eq!(bootstrap(&machine, config).await, Ok(()));
    assert_eq!(phase(&site.start()), Some(RunPhase::Succeeded));
    assert_eq!(site.read("seen").unwrap(), "box old\nboxb\n");
    assert_eq!(site.read("state/bootstrap.log").unwrap(), "out\nerr\n");
    let modes = ["etc/new/deep/key", "etc/motd", "state/bootstrap.log", "state/machine.json"];
    assert_eq!(modes.map(|path| site.mode(path)), [0o400, 0o750, 0o600, 0o600]);

    site.write("opt/shared/theirs", "");
    assert_eq!(obey(&machine, host(json!({}))).await, None);
    assert_eq!(site.read("calls"), None);
    assert_eq!(obey(&machine, order("m1", None)).await, Some(Ok(())));
    assert_eq!(site.read("calls").unwrap(), "kubeadm reset --force\n");
    for gone in ["etc/new", "opt/shared/ours", SUCCESS_FILE, "state/bootstrap.log"] {
        assert!(!site.path(gone).exists(), "{gone}");
    }
    let kept = ["etc/hosts", "etc/motd", "opt/shared/theirs"].map(|path| site.read(path).unwrap());
    assert_eq!(kept, ["old\n", "old\n", ""]);
    assert_eq!(site.mode("etc/motd"), site.mode("etc/passwd"));
    let report = machine.report();
    assert_eq!((report.run, report.cleaned.as_deref(), report.last_run_failed), (None, Some("m1"), false));

    let restarted = site.start();
    assert_eq!(restarted.report().disk, report.disk);
    assert_ne!(restarted.report().sealing_key, report.sealing_key);
    assert_eq!(obey(&restarted, order("m1", None)).await, Some(Ok(())));
    assert_eq!(obey(&restarted, delivery(&restarted, "m1", json!({"runcmd": [SUCCEED]}))).await, None);
    assert_eq!(
        obey(&restarted, delivery(&restarted, "m2", json!({"runcmd": [SUCCEED]}))).await,
        Some(Ok(()))
    );
    assert_eq!(site.read("calls").unwrap().lines().count(), 1);
}

#[tokio::test]
async fn selinux_labels_chronys_servers_and_boot_commands_without_systemd_are_set_and_undone() {
    let site = Site::new();
    let chrony = "pool own.test iburst\nrtcsync\n";
    for (path, content) in
        [("sys/fs/selinux/enforce", "1"), ("usr/sbin/chronyd", ""), ("etc/chrony.conf", chrony)]
    {
        site.write(path, content);
    }
    site.program("usr/sbin/restorecon", r#"echo "${1#"$(pwd -P)"}" >> labelled"#);
    let config = json!({
        "bootcmd": ["echo $INSTANCE_ID >> boots"], "write_files": [{"path": "/new/file"}],
        "ntp": {"servers": ["time.test"]}, "runcmd": [SUCCEED],
    });
    assert_eq!(bootstrap(&site.start(), config).await, Ok(()));
    assert!(site.read("labelled").unwrap().starts_with("/new\n/new/file\n/etc/chrony.conf\n"));
    let edited = format!("# Turned off by hostgate: {chrony}server time.test iburst\n");
    assert_eq!(site.read("etc/chrony.conf").unwrap(), edited);

    fs::remove_file(site.path("run/hostgate-bootcmd.log")).unwrap();
    let machine = site.start();
    run_until(&machine, || site.read("boots").unwrap() == "box\nbox\n").await;
    assert_eq!(obey(&machine, order("m1", None)).await, Some(Ok(())));
    assert_eq!(
        (site.read("etc/chrony.conf").unwrap(), site.path("etc/hostgate").exists()),
        (chrony.into(), false)
    );
}

#[tokio::test]
async fn a_stale_success_file_does_not_count_and_a_failure_tells_no_secret() {
    let site = Site::new();
    site.write(SUCCESS_FILE, "");
    let machine = site.start();
    let runcmd = ["echo hunter2", "echo '[ERROR Join]: abcdef.0123456789abcdef' >&2", "exit 3"];
    let why = bootstrap(&machine, json!({"runcmd": runcmd})).await.unwrap_err();
    assert!(why.starts_with("runcmd ended with exit status: 3, and /run/cluster-api/"), "{why}");
    assert!(
        why.ends_with("/state/bootstrap.log on the host; kubeadm said: [ERROR Join]: abcdef.***"),
        "{why}"
    );
    assert_eq!(machine.report().run.unwrap().message, Some(why));
    assert_eq!(obey(&machine, delivery(&machine, "m1", json!({"runcmd": [SUCCEED]}))).await, None);
    assert_eq!(obey(&machine, order("m1", None)).await, Some(Ok(())));
    assert!(machine.report().last_run_failed);
}

#[tokio::test]
async fn refused_data_changes_nothing_and_needs_no_cleanup_command() {
    let site = Site::new();
    site.write(SUCCESS_FILE, "");
    let machine = site.start();
    let config = json!({"bootcmd": ["touch a"], "write_files": [{"path": "/a"}], "disk_setup": {}});
    let why = bootstrap(&machine, config).await.unwrap_err();
    assert!(why.contains("nothing was changed: it has `disk_setup`"), "{why}");
    assert_eq!(phase(&machine), Some(RunPhase::Failed));
    assert_eq!(obey(&machine, order("m1", None)).await, Some(Ok(())));
    assert_eq!(["a", "calls", SUCCESS_FILE].map(|path| site.path(path).exists()), [false, false, true]);
}

#[tokio::test]
async fn a_file_that_cannot_be_written_ends_the_run() {
    let site = Site::new();
    let config = json!({"write_files": [{"path": "/a", "owner": "roo"}], "runcmd": [SUCCEED]});
    let why = bootstrap(&site.start(), config).await.unwrap_err();
    assert!(why.contains("/a: its owner \"roo\" is not in"), "{why}");
    assert!(!site.path(SUCCESS_FILE).exists());
}

#[tokio::test]
async fn a_run_past_its_time_is_killed_and_has_failed_unless_it_had_succeeded() {
    let site = Site::new();
    let machine = site.start_with(|settings| settings.time_limit = Duration::from_millis(300));
    let why = bootstrap(&machine, json!({"runcmd": ["sleep 600", SUCCEED]})).await.unwrap_err();
    assert!(why.starts_with("it was killed after 300ms"), "{why}");
    run_until(&machine, || !Runner::new(site.path("state/running")).is_running()).await;

    let other = Site::new();
    let machine = other.start_with(|settings| settings.time_limit = Duration::from_secs(3));
    assert_eq!(bootstrap(&machine, json!({"runcmd": [SUCCEED, "sleep 600"]})).await, Ok(()));
}

#[tokio::test]
async fn a_box_that_is_a_node_already_runs_nothing() {
    for trace in ["etc/kubernetes/kubelet.conf", "var/lib/etcd/default.etcd/member/wal", "proc/7/cgroup"] {
        let site = Site::new();
        site.write(trace, "0::/kubepods.slice/a");
        let why = bootstrap(&site.start(), json!({"runcmd": [SUCCEED]})).await.unwrap_err();
        assert!(why.contains("holds another cluster") && !site.path("run/cluster-api").exists(), "{why}");
        let record = std::fs::read_to_string(site.path("state/machine.json")).unwrap();
        assert!(record.contains(r#""hasChanged": false"#), "{record}");
    }
}

#[tokio::test]
async fn a_script_that_is_killed_has_failed_unless_it_had_made_the_success_file() {
    for config in
        [json!({"runcmd": ["kill $$", SUCCEED]}), json!({"bootcmd": ["kill $$"], "runcmd": [SUCCEED]})]
    {
        let why = bootstrap(&Site::new().start(), config).await.unwrap_err();
        assert!(why.starts_with("it was cut short by signal: 15"), "{why}");
    }
    assert_eq!(bootstrap(&Site::new().start(), json!({"runcmd": [SUCCEED, "kill $$"]})).await, Ok(()));
}

#[tokio::test]
async fn a_success_counts_after_a_reboot_has_removed_its_file() {
    let site = Site::new();
    let machine = site.start();
    machine.offer(&delivery(&machine, "m1", json!({"runcmd": [SUCCEED, "sleep 600"]})));
    run_until(&machine, || site.read("state/machine.json").unwrap().contains(r#""hasSucceeded": true"#))
        .await;
    assert_eq!(phase(&machine), Some(RunPhase::Running));
    fs::remove_dir_all(site.path("run")).unwrap();
    assert_eq!(phase(&site.start()), Some(RunPhase::Succeeded));
}

#[tokio::test]
async fn a_run_that_is_cut_short_has_failed_for_every_later_agent() {
    let site = Site::new();
    let (machine, config) = (site.start(), json!({"runcmd": ["echo once >> begun", "sleep 600", SUCCEED]}));
    machine.offer(&delivery(&machine, "m1", config.clone()));
    run_until(&machine, || site.read("begun").is_some_and(|text| !text.is_empty())).await;
    assert_eq!(phase(&machine), Some(RunPhase::Running));

    let restarted = site.start();
    assert_eq!(obey(&restarted, delivery(&restarted, "m1", config)).await, None);
    assert!(restarted.report().run.unwrap().message.unwrap().contains("cut short"));
    assert_eq!(site.read("begun").unwrap(), "once\n");

    let unconsenting = site.start_with(|settings| settings.run_bootstrap = false);
    unconsenting.offer(&host(json!({})));
    assert!(phase(&unconsenting) == Some(RunPhase::Failed) && !unconsenting.admits_plans());
}

#[tokio::test]
async fn an_order_ends_its_own_run_and_no_other() {
    let site = Site::new();
    let machine = site.start();
    machine.offer(&delivery(&machine, "m1", json!({"runcmd": ["touch begun", "sleep 600"]})));
    let is_ordered = std::cell::Cell::new(false);
    run_until(&machine, || {
        if site.path("begun").exists() && !is_ordered.replace(true) {
            machine.offer(&order("m0", None));
            assert_eq!(machine.report().cleaned.as_deref(), Some("m0"));
            assert_eq!(phase(&machine), Some(RunPhase::Running));
            machine.offer(&order("m1", None));
        }
        machine.report().cleaned.is_some()
    })
    .await;
    assert_eq!((phase(&machine), site.read("calls").unwrap().lines().count()), (None, 1));
    assert_eq!(obey(&machine, delivery(&machine, "m0", json!({}))).await, None);
}

#[tokio::test]
async fn what_outlived_a_killed_agent_is_ended_before_the_cleaning() {
    let site = Site::new();
    assert_eq!(bootstrap(&site.start(), json!({"runcmd": [SUCCEED]})).await, Ok(()));
    let mut survivor = site.survivor("state/running");
    site.program("kubeadm", &format!("! test -e /proc/{}/fd/0", survivor.id()));
    assert_eq!(obey(&site.start(), order("m1", None)).await, Some(Ok(())));
    assert_eq!(survivor.wait().unwrap().signal(), Some(9));
}

#[tokio::test]
async fn a_failed_cleaning_is_shown_and_tried_again() {
    let site = Site::new();
    let cleanup = site.program("wipe", "echo hunter2; test -e mended");
    let machine = site.start_with(|settings| settings.cleanup = Some(cleanup));
    assert_eq!(
        bootstrap(&machine, json!({"write_files": [{"path": "/a"}], "runcmd": [SUCCEED]})).await,
        Ok(())
    );
    machine.offer(&order("m1", None));
    run_until(&machine, || {
        let report = machine.report();
        if let Some(why) = report.cleanup_error.filter(|_| !site.path("mended").exists()) {
            assert!(why.contains("wipe ended with exit status: 1") && !why.contains("hunter2"), "{why}");
            assert!(report.run.is_some() && site.path("a").exists());
            site.write("mended", "");
        }
        report.cleaned.is_some()
    })
    .await;
    assert_eq!(["mended", "a", "calls"].map(|path| site.path(path).exists()), [true, false, false]);
}

#[tokio::test]
async fn a_missing_kubeadm_is_nothing_to_reset_unless_it_has_run() {
    let site = Site::new();
    let machine = site.start();
    assert_eq!(bootstrap(&machine, json!({"runcmd": ["rm kubeadm", SUCCEED]})).await, Ok(()));
    site.write("etc/kubernetes/kubelet.conf", "");
    assert!(
        obey(&machine, order("m1", None))
            .await
            .unwrap()
            .unwrap_err()
            .contains("still has kubeadm's /etc/kubernetes/kubelet.conf")
    );
    fs::remove_file(site.path("etc/kubernetes/kubelet.conf")).unwrap();
    assert_eq!(obey(&machine, order("m1", None)).await, Some(Ok(())));
}

#[tokio::test]
async fn another_distribution_is_removed_by_its_uninstaller_and_the_box_is_dirty_until_it_is_gone() {
    for (trace, program, calls) in [
        ("var/lib/rancher/k3s/server/tls", "usr/local/bin/k3s-uninstall.sh", "ran \n"),
        ("var/lib/rancher/k3s/agent/client-ca.crt", "opt/bin/k3s-agent-uninstall.sh", "ran \n"),
        ("var/lib/rancher/rke2/server/tls", "opt/rke2/bin/rke2-uninstall.sh", "ran \n"),
        (
            "etc/systemd/system/multi-user.target.wants/rke2-agent.service",
            "usr/bin/rke2-uninstall.sh",
            "ran \n",
        ),
        ("var/lib/k0s/kubelet.conf", "usr/local/bin/k0s", "ran stop\nran reset\n"),
        ("var/snap/k8s/common/args/kubelet", "usr/bin/snap", "ran remove k8s --purge\n"),
    ] {
        let site = Site::new();
        let machine = site.start();
        let runcmd = json!(["rm kubeadm", format!("mkdir -p {trace} $(dirname {program})"), SUCCEED]);
        assert_eq!(bootstrap(&machine, json!({"runcmd": runcmd})).await, Ok(()));
        for uninstaller in [None, Some("true")] {
            uninstaller.inspect(|body| drop(site.program(program, body)));
            let why = obey(&machine, order("m1", None)).await.unwrap().unwrap_err();
            assert!(why.starts_with("the box still has") && why.contains(trace), "{why}");
            assert_eq!(machine.report().cleaned, None);
        }
        site.program(program, &format!(r#"echo "ran $*" >> calls; rm -rf {trace}; false"#));
        assert_eq!(obey(&machine, order("m1", None)).await, Some(Ok(())));
        assert_eq!(site.read("calls").unwrap(), calls);
    }
}

#[tokio::test]
async fn a_distribution_that_may_be_older_or_newer_than_the_run_is_not_uninstalled() {
    let (older, newer) = (Site::new(), Site::new());
    let run = json!({"id": "m1", "phase": "Running", "hasChanged": true, "created": []});
    let old = json!({"format": 1, "disk": "d", "run": run, "lastRunFailed": true, "finished": [], "isAdoptionSpent": false});
    older.write("state/machine.json", &old.to_string());
    assert_eq!(bootstrap(&newer.start(), json!({"runcmd": [SUCCEED]})).await, Ok(()));
    for site in [older, newer] {
        site.write("var/lib/rancher/k3s/server/tls/server-ca.key", "");
        site.write("usr/bin/other", "");
        site.program("usr/bin/k3s-uninstall.sh", "rm -r var/lib/rancher");
        let why = obey(&site.start(), order("m1", None)).await.unwrap().unwrap_err();
        assert!(why.contains("still has k3s's") && site.path("var/lib/rancher").exists(), "{why}");
    }
}

#[tokio::test]
async fn a_plan_is_undone_once_never_beside_the_provisioner_and_then_forgotten() {
    let site = Site::new();
    let cleanup = Some(site.program("wipe", "echo wipe >> calls"));
    site.write("state/state.json", r#"{"format": 1, "appliedPlan": "h1", "adopts": true}"#);
    let machine = site
        .start_with(|settings| *settings = Settings { run_bootstrap: false, cleanup, ..settings.clone() });

    let provisioning = machine.turn().await;
    assert!(timeout(Duration::from_millis(200), obey(&machine, order("o1", Some("h1")))).await.is_err());
    drop(provisioning);
    let mut survivor = site.survivor("state/plan.json");
    assert!(machine.run_once().await.unwrap().unwrap_err().contains("an earlier provisioner"));
    survivor.kill().and_then(|()| survivor.wait()).unwrap();
    assert_eq!(site.read("calls"), None);

    run_until(&machine, || machine.report().cleaned.is_some()).await;
    assert_eq!(machine.run_once().await, Some(Ok(())));
    assert_eq!(site.read("calls").unwrap(), "wipe\n");
    assert_eq!(Folder::open(&site.path("state")).unwrap().journal().applied, Default::default());
    assert_eq!([true, false, true].map(|is_asked| machine.admits_adoption(is_asked)), [false, false, true]);
}

#[tokio::test]
async fn a_plan_that_an_older_agent_attempted_is_not_taken_for_a_clean_disk() {
    let site = Site::new();
    site.write("state/plan.json", r#"{"hash": "h1"}"#);
    let machine = site.start();
    machine.offer(&order("o1", Some("h1")));
    let report = machine.report();
    assert!(report.cleaned.is_none() && report.cleanup_error.unwrap().contains("--cleanup"));
}

#[tokio::test]
async fn a_folder_of_format_1_in_the_middle_of_a_run_or_its_cleaning_runs_nothing_again_and_is_cleaned() {
    for (phase_then, phase_now) in [("Running", RunPhase::Failed), ("Succeeded", RunPhase::Succeeded)] {
        let site = Site::new();
        let run =
            json!({"id": "m1", "phase": phase_then, "hasChanged": true, "created": [site.path("made")]});
        let old = json!({"format": 1, "disk": "d", "run": run, "lastRunFailed": false, "finished": [], "isAdoptionSpent": false});
        site.write("state/machine.json", &old.to_string());
        site.write("made", "");
        let mut survivor = site.survivor("state/running");
        let machine = site.start();
        assert_eq!(obey(&machine, delivery(&machine, "m1", json!({"runcmd": [SUCCEED]}))).await, None);
        assert_eq!((phase(&machine), machine.report().disk.as_deref()), (Some(phase_now), Some("d")));
        assert_eq!(obey(&machine, order("m1", None)).await, Some(Ok(())));
        assert_eq!(survivor.wait().unwrap().signal(), Some(9));
        assert_eq!(
            ["made", SUCCESS_FILE, "calls"].map(|path| site.path(path).exists()),
            [false, false, true]
        );
    }
}

#[tokio::test]
async fn a_run_that_outlived_its_agent_is_judged_by_the_success_file_alone() {
    for (succeeds, expected) in [(true, RunPhase::Succeeded), (false, RunPhase::Failed)] {
        let site = Site::new();
        let run =
            json!({"id": "m1", "phase": "Running", "hasChanged": true, "created": [], "outlivesAgent": true});
        let journal = json!({"format": 2, "disk": "d", "run": run, "lastRunFailed": false, "finished": [], "isAdoptionSpent": false});
        site.write("state/machine.json", &journal.to_string());
        let mut survivor = site.survivor("state/running");
        let machine = site.start_with(|settings| settings.time_limit = Duration::from_millis(300));
        assert_eq!(phase(&machine), Some(RunPhase::Running));
        if succeeds {
            site.write(SUCCESS_FILE, "");
        }
        assert_eq!(obey(&machine, host(json!({}))).await.unwrap().is_ok(), succeeds);
        assert_eq!(
            (phase(&machine), Runner::new(site.path("state/running")).is_running()),
            (Some(expected), succeeds)
        );
        survivor.kill().and_then(|()| survivor.wait()).unwrap();
    }
}

#[tokio::test]
async fn an_earlier_agents_provisioner_and_cleaning_hold_up_a_cleaning_only_for_their_time() {
    let site = Site::new();
    site.write("state/state.json", r#"{"format": 1, "appliedPlan": "h1"}"#);
    let survivors = ["state/plan.json", "state/cleaning"].map(|input| site.survivor(input));
    let (cleanup, time_limit) = (Some(site.program("wipe", "true")), Duration::from_millis(500));
    let machine = site.start_with(|settings| {
        *settings = Settings { run_bootstrap: false, cleanup, time_limit, ..settings.clone() }
    });
    machine.offer(&order("o1", Some("h1")));
    run_until(&machine, || machine.report().cleaned.is_some()).await;
    assert_eq!(survivors.map(|mut survivor| survivor.wait().unwrap().signal()), [Some(9); 2]);
}

#[test]
fn a_start_a_claim_and_a_cleaning_each_quicken_the_reports_for_a_while() {
    let site = Site::new();
    let machine = site.start();
    for host in
        [host(json!({})), host(json!({"spec": {"machine": {"name": "a", "id": "m1"}}})), order("m1", None)]
    {
        machine.offer(&host);
        assert_eq!(machine.pace(), pace::QUICK_INTERVAL);
        machine.let_time_pass(pace::EAGER_FOR);
        machine.offer(&host);
        assert_eq!(machine.pace(), Duration::MAX);
    }
}
