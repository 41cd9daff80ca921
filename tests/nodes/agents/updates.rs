//! `hostgate host update`.

use std::fs;

use lab::{Boot, Debian, Fleet, PATIENCE, TestBox};
use serde_json::{Value, json};
use testbed::{Door, Ran, until, within};

use super::{Depot, FILE, build, released};
use crate::{clusters::apply, lab, shops::await_machines};

const RECORD: &str = "/var/lib/hostgate/update.json";

fn update(depot: &Depot<'_>, arguments: &str) -> Ran {
    let mut command = depot.management.hostgate.cli(&format!("host update -n default {arguments}")).spawn();
    within(PATIENCE, "the roll is over", || (!command.is_running()).then_some(()));
    command.finish()
}

fn phase(host: &TestBox<'_>) -> Value {
    host.read(RECORD).parse::<Value>().unwrap_or_default()["phase"].take()
}

fn installed(host: &TestBox<'_>) -> String {
    host.sh("sha256sum /usr/local/bin/hostgate").ok()[..64].into()
}

#[track_caller]
fn await_update(depot: &Depot<'_>, name: &str, state: &str) -> Value {
    within(PATIENCE, &format!("{name} is {state}"), || {
        let mut host = depot.site().host(name);
        let update = host["status"]["report"]["agent"]["binary"]["update"].take();
        (update["state"] == state && update["id"] == host["spec"]["update"]["id"]).then_some(update)
    })
}

fn order(depot: &Depot<'_>, name: &str, digest: &str) {
    let order = json!({"id": fastrand::u32(..).to_string(), "digest": digest});
    depot.site().admin.patch(&depot.site().host_path(name), json!({"spec": {"update": order}})).ok();
}

#[test]
fn a_fleet_is_updated_in_batches_and_those_that_are_off_or_refuse_say_so() {
    let lab = lab();
    let mut depot = Depot::start(&lab);
    let boxes = ["box-1", "box-2", "box-3", "box-4"].map(|name| depot.install(name, ""));
    // As on an ostree system.
    boxes[3]
        .sh("mv /usr/local /var/usrlocal; ln -s /var/usrlocal /usr/local; systemctl restart hostgate-agent")
        .ok();
    let (mut off, _unwilling) = (depot.install("off", ""), depot.install("unwilling", "--no-updates"));
    let by_hand = lab.boot("by-hand", Boot::Systemd);
    by_hand.enable_agent(&depot.management.bootstrap_kubeconfig(&depot.site().token("")), "");
    depot.site().await_host("by-hand", "Reporting");
    assert_eq!(
        depot
            .site()
            .cli("host list --outdated -o json")
            .json()
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["name"] != "by-hand")
            .count(),
        0
    );
    off.power_off();

    let digest = depot.serve(&build(&lab, "2"));
    let site = depot.site();
    site.await_host("off", "ReportTimedOut");
    boxes.iter().for_each(|host| drop(site.await_host(&host.name, "Reporting")));
    eprintln!("{}", site.cli("host list --outdated").ok());
    assert_eq!(site.cli("host list --outdated -o json").json().as_array().unwrap().len(), 7);
    let recording = site.admin.record(&[&site.hosts()]);
    let said = update(&depot, "--all --batch 2");
    eprintln!("{}{}", said.stderr, said.stdout);
    assert!(said.stdout.contains("off is off"));
    assert!(said.stderr.contains("with --no-updates") && said.stderr.contains("has not set it up"));
    said.ends(1, "2 Host(s) were not updated");

    let (mut under_way, mut batches) = (Vec::new(), Vec::new());
    for host in recording.history().iter().filter(|host| host["spec"]["update"].is_object()) {
        let name = &host["metadata"]["name"];
        let is_done = host["status"]["report"]["agent"]["binary"]["update"]["state"] == "Updated";
        if !is_done && !under_way.contains(name) {
            if under_way.is_empty() {
                batches.push(0);
            }
            under_way.push(name.clone());
            *batches.last_mut().unwrap() += 1;
        }
        under_way.retain(|other| other != name || !is_done);
    }
    assert_eq!(batches[..3], [1, 2, 1]);
    for host in &boxes {
        assert_eq!([installed(host), depot.reported_digest(&host.name)], [digest.as_str(); 2]);
        assert_eq!(host.sh("ls -A /usr/local/bin").ok(), "hostgate\n");
    }
    off.power_on();
    await_update(&depot, "off", "Updated");
    assert!(update(&depot, "box-1 off").ok().contains("has the gateway's agent"));
    assert!(site.events("box-1").iter().any(|event| event.contains("UpdateOrdered")));
}

#[test]
fn bad_binaries_are_undone_and_the_roll_stops_there() {
    let lab = lab();
    let mut depot = Depot::start(&lab);
    let boxes = ["box-1", "box-2"].map(|name| depot.install(name, "--update-timeout=8s"));
    let (good, identity) = (installed(&boxes[0]), depot.site().host("box-1")["spec"]["identity"].take());
    let journal = boxes[0].read("/var/lib/hostgate/machine.json");
    let script = |body: &str| format!("#!/bin/sh\necho >>/run/tries\n{body}\n").into_bytes();
    let mut foreign = fs::read(lab::tool("roots/prepared/bin/busybox")).unwrap();
    // The ELF header's machine: RISC-V.
    foreign[18..20].copy_from_slice(&[0xf3, 0]);
    let mut unlinkable = fs::read(lab::tool("roots/prepared/bin/true")).unwrap();
    let library = memchr::memmem::find(&unlinkable, b"libc.so.6").unwrap();
    unlinkable[library + 3] = b'x';
    for (binary, words) in [
        (script("kill -SEGV $$"), "SIGSEGV"),
        (script("exec sleep 9999"), "no report accepted within 8s"),
        (
            script("HTTPS_PROXY=http://127.0.0.1:9 exec /opt/hostgate \"$@\""),
            "no report accepted within 8s: ",
        ),
        (foreign, "does not run on this box"),
        (unlinkable, "exit status: 127"),
        (
            script(
                "cd /var/lib/hostgate; for file in *.json; do echo '{\"format\": 9}' >$file; done; exit 1",
            ),
            "exit status: 1",
        ),
        (script("rm -rf /var/lib/hostgate; exit 3"), "exit status: 3"),
    ] {
        depot.serve(&binary);
        let said = update(&depot, "--all");
        assert!(
            said.stderr.contains(words) && said.stderr.contains("1 more Host(s) were not ordered"),
            "{said:?}"
        );
        said.ends(1, "box-1: UpdateRolledBack");
        assert_eq!([installed(&boxes[0]), depot.reported_digest("box-1")], [good.as_str(); 2]);
        assert_eq!(depot.site().host("box-1")["spec"]["identity"], identity);
        assert_eq!(boxes[0].read("/var/lib/hostgate/machine.json"), journal);
        assert_eq!(depot.site().host("box-2")["spec"]["update"], Value::Null);
    }

    let tries = boxes[0].read("/run/tries");
    boxes[0].sh("hostgate agent install --run-bootstrap --interval=3s --update-timeout=8s").ok();
    order(&depot, "box-2", &"0".repeat(64));
    let refusal = await_update(&depot, "box-2", "UpdateFailed");
    assert_eq!(refusal["message"], "the gateway does not serve the ordered binary");
    assert!(depot.site().cli("host list --outdated").ok().contains("UpdateRolledBack"));
    assert_eq!((boxes[0].read("/run/tries"), boxes[1].read("/run/tries")), (tries, String::new()));

    depot.serve(&build(&lab, ""));
    assert_eq!(update(&depot, "--all").ok().matches("has the gateway's agent").count(), 2);
    assert!(boxes.iter().all(|host| depot.site().host(&host.name)["spec"]["update"].is_null()));
}

#[test]
fn a_binary_that_fails_only_after_its_trial_stops_the_roll_at_the_first_box() {
    let lab = lab();
    let mut depot = Depot::start(&lab);
    let _boxes = ["box-1", "box-2"].map(|name| depot.install(name, ""));
    let script = r#"#!/bin/sh
        test -z "$HOSTGATE_ON_TRIAL" || exec /opt/hostgate "$@"
        exec timeout 10 /opt/hostgate "$@""#;
    depot.serve(script.as_bytes());
    update(&depot, "--all").ends(1, "the new agent of default/box-1 has not kept running");
    assert_eq!(depot.site().host("box-2")["spec"]["update"], Value::Null);
}

#[test]
fn a_power_cut_at_each_step_and_a_gateway_that_is_away_only_delay_an_update() {
    let lab = lab();
    let mut depot = Depot::start(&lab);
    let mut host = depot.install("box-1", "--update-timeout=20s");
    let has_file = |host: &TestBox<'_>, end: &str| {
        let mut files = fs::read_dir(host.path("/usr/local/bin")).unwrap().flatten();
        files.any(|file| file.file_name().to_string_lossy().ends_with(end))
    };
    let is_proven = |host: &TestBox<'_>| {
        phase(host) == "Trying" && host.read("/var/lib/hostgate/status.json").contains("\"isAccepted\": true")
    };
    type Moment<'a> = (&'a str, &'a dyn Fn(&TestBox<'_>) -> bool);
    let moments: [Moment<'_>; 6] = [
        ("the download", &|host| has_file(host, ".gz")),
        ("the unpacking", &|host| has_file(host, "-unpacked")),
        ("the restart", &|host| phase(host) == "Due"),
        ("the trial", &|host| phase(host) == "Trying"),
        ("its report", &is_proven),
        ("the rename", &|host| phase(host) == "Trying" && !has_file(host, "-next")),
    ];
    for (name, has_come) in moments {
        let digest = depot.serve(&build(&lab, name));
        order(&depot, "box-1", &digest);
        host.power_off_when(name, || has_come(&host));
        host.power_on();
        await_update(&depot, "box-1", "Updated");
        assert_eq!(installed(&host), digest, "{name}");
    }

    // It holds back until the gateway is gone.
    let digest =
        depot.serve(b"#!/bin/sh\nuntil [ -e /run/go ]; do sleep 0.1; done\nexec /opt/hostgate \"$@\"\n");
    order(&depot, "box-1", &digest);
    within(PATIENCE, "the trial has begun", || (phase(&host) == "Trying").then_some(()));
    depot.stop();
    host.write("/run/go", "");
    until("the old agent is back", || phase(&host) == "Wanted");
    depot.resume();
    until("the binary has had its second try", || installed(&host) == digest);
}

#[test]
fn a_shops_bootstrap_pods_and_api_go_on_through_updates_from_the_releases_binary() {
    let lab = lab();
    let folder = lab.sandbox.path("agents");
    fs::create_dir(&folder).unwrap();
    let flags = format!("--agent-dir={} --leader-elect=false", folder.display());
    let offer = |mark: &str| {
        fs::write(folder.join(FILE), [&fs::read(released(FILE)).unwrap(), mark.as_bytes()].concat()).unwrap()
    };
    offer("");
    let fleet = Fleet::start_behind(Door::Gateway, &lab, &lab.kubernetes, &flags);
    let (site, shop) = (fleet.site(), lab.shop());
    let mut objects = fleet.generate_shop("store-17", "edge");
    let control_plane = objects["items"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .find(|it| it["kind"] == "KubeadmControlPlane")
        .unwrap();
    let commands = control_plane["spec"]["kubeadmConfigSpec"]["preKubeadmCommands"].as_array_mut().unwrap();
    commands.insert(0, json!("echo begun >>/run/begun; until test -e /run/go; do sleep 0.2; done"));
    apply(&site, objects);
    let host = shop.boot("box-1", Debian::Trixie);
    fleet.join_by_script(&host, "store-17");
    until("the bootstrap is under way", || host.path("/run/begun").exists());

    fleet.server.process.kill();
    let roll = |mark: &str| {
        offer(mark);
        let server = fleet.management.serve(&flags);
        until("the box is outdated", || site.cli("host list --outdated").stdout.contains("box-1"));
        assert!(site.cli("host update box-1").ok().contains("runs the agent"));
        server
    };
    let server = roll("2");
    host.write("/run/go", "");
    await_machines(&fleet, 1);
    assert_eq!(host.read("/run/begun"), "begun\n");

    let cluster = fleet.workload("store-17");
    assert_eq!(cluster.pods_talk("box-1", "box-1"), "hello from box-1");
    let containers = || host.sh("ctr --namespace k8s.io tasks list | sort").ok();
    let before = containers();
    let ask = "until test -e /run/stop; do kubectl --kubeconfig=/etc/kubernetes/admin.conf get --raw /readyz; echo; done";
    let mut asking = host.task("sh", "-ec").arg(ask).spawn();
    drop(server);
    let _server = roll("3");
    host.write("/run/stop", "");
    let answers = asking.finish().ok();
    assert!(answers.lines().count() > 3 && answers.lines().all(|line| line == "ok"), "{answers}");
    assert_eq!(containers(), before);
    host.sh("cmp /usr/local/bin/hostgate /usr/local/bin/hostgate-site").ok();
}
