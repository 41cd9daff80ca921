//! `token create -o script` and `-o cloud-init`.

use std::{
    collections::BTreeSet,
    fs,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use lab::{Boot, Debian, TestBox};
use testbed::{Relay, free_port, text, until};

use super::{Depot, released};
use crate::lab;

const PLACES: &str =
    "find /etc/hostgate /etc/systemd /usr/local /var/lib/hostgate* -type f 2>/dev/null | sort";

fn foreign_authority() -> String {
    rcgen::generate_simple_self_signed(["other".into()]).unwrap().cert.pem()
}

fn secret_in(script: &str) -> String {
    script.split("Bearer ").nth(1).unwrap()[7..23].into()
}

/// Runs the script, and watches the box's process list meanwhile.
#[track_caller]
fn join_unseen(host: &TestBox<'_>, command: &str, secret: &str) -> String {
    let is_over = AtomicBool::new(false);
    let (ran, seen) = thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let mut seen = BTreeSet::new();
            while !is_over.load(Relaxed) {
                let processes = fs::read_dir(host.path("/proc")).unwrap().flatten();
                seen.extend(processes.filter_map(|it| fs::read_to_string(it.path().join("cmdline")).ok()));
                thread::sleep(Duration::from_millis(5));
            }
            String::from_iter(seen)
        });
        let ran = host.sh(&format!("{command} 2>&1"));
        is_over.store(true, Relaxed);
        (ran, watcher.join().unwrap())
    });
    let said = ran.ok();
    assert!(seen.contains("/agent/hostgate-linux-"), "the download was not seen");
    let logs = host.sh("journalctl --sync; journalctl --all").ok();
    assert!([&seen, &said, &logs].iter().all(|text| !text.contains(secret)));
    said
}

#[test]
fn the_script_runs_under_dash_and_busybox_with_curl_or_wget_and_a_second_run_changes_nothing() {
    let lab = lab();
    let depot = Depot::start(&lab);
    let (with_wget, with_curl) =
        (lab.boot("box-1", Boot::Stock(Debian::Bookworm)), lab.boot("box-2", Boot::Systemd));
    with_wget.sh("apt-get -qq update && apt-get -qq install wget; ! command -v curl").ok();
    // Its wget too, which is of no use.
    with_curl.sh("mkdir /run/busybox; busybox --install -s /run/busybox").ok();
    for (host, shell) in [(&with_wget, "dash"), (&with_curl, "PATH=/run/busybox:$PATH sh")] {
        let script = depot.script("");
        host.write("/run/join.sh", &script);
        let command = format!("{shell} /run/join.sh");
        let said = join_unseen(host, &command, &secret_in(&script));
        assert!(said.contains("is reporting") && !said.contains("installing curl"), "{said}");
        let state = || {
            host.sh(&format!(
                "systemctl show -p MainPID hostgate-agent; {PLACES} | grep -v status | xargs sha256sum"
            ))
            .ok()
        };
        let before = state();
        assert!(join_unseen(host, &command, &secret_in(&script)).contains("is up to date"));
        assert_eq!(state(), before);
    }
}

#[test]
fn a_cut_download_is_resumed_and_a_lost_one_a_wrong_ca_or_architecture_installs_nothing() {
    let lab = lab();
    let depot = Depot::start(&lab);
    let relay = Relay::start(free_port(), &[depot.management.hostgate.gateway_port]);
    let script = depot
        .script("--uses=2")
        .replace(&format!("{}/agent/", depot.url), &(depot.management.door_to(relay.port) + "/agent/"));
    let (with_wget, with_curl) =
        (lab.boot("box-1", Boot::Stock(Debian::Bookworm)), lab.boot("box-2", Boot::Systemd));
    with_wget.sh("apt-get -qq update && apt-get -qq install wget").ok();
    for host in [&with_wget, &with_curl] {
        let (own_ca, other_ca) =
            (script.split("<<'END'\n").nth(1).unwrap().split("\nEND\n").next().unwrap(), foreign_authority());
        // The box trusts the gateway's CA for all else, and that must not count.
        host.write("/usr/local/share/ca-certificates/gateway.crt", &format!("{own_ca}\n"));
        host.sh("update-ca-certificates").ok();
        let before = host.sh(PLACES).stdout;
        host.write("/run/join.sh", &script.replacen(own_ca, other_ca.trim(), 1));
        let refused = host.sh("sh /run/join.sh");
        assert!(refused.stderr.contains("certificate"), "{refused:?}");
        refused.ends(1, "nothing was installed");

        host.write("/run/join.sh", &script);
        host.write("/opt/other/uname", "#!/bin/sh\necho riscv64\n");
        host.sh("chmod +x /opt/other/uname; PATH=/opt/other:$PATH sh /run/join.sh")
            .ends(1, "architecture riscv64");

        relay.hang_up_after(Some(1 << 20));
        host.sh("sh /run/join.sh").ends(1, "nothing was installed");
        assert!(relay.has_died());
        assert_eq!(host.sh(PLACES).stdout, before);

        relay.hang_up_after(None);
        let whole = {
            let start = relay.bytes();
            host.sh("sh /run/join.sh").ok();
            relay.bytes() - start
        };
        let start = relay.bytes();
        relay.hang_up_after(Some(whole / 2));
        thread::scope(|scope| {
            scope.spawn(|| {
                until("the line is cut", || relay.has_died());
                relay.hang_up_after(None);
            });
            assert!(host.sh("sh /run/join.sh").ok().contains("is reporting"));
        });
        assert!(relay.bytes() - start < whole + whole / 4, "it began again");
    }
}

#[test]
fn cloud_init_joins_a_box_whose_gateway_is_away_at_its_first_boot() {
    let lab = lab();
    let mut depot = Depot::start(&lab);
    let user_data = depot.site().cli("token create -o cloud-init").ok();
    depot.stop();
    let mut host = lab.boot("box-1", Boot::CloudInit(&user_data));
    host.sh("cloud-init schema --system").ok();
    host.power_cycle();
    depot.resume();
    depot.site().await_host("box-1", "Reporting");
    until("the script is gone", || !host.path("/var/lib/hostgate-join.sh").exists());
    assert!(!host.sh("journalctl --all; cat /var/log/cloud-init*").ok().contains(&secret_in(&user_data)));
}

#[test]
fn the_releases_binary_for_the_other_architecture_joins_under_qemu() {
    let lab = lab();
    let depot = Depot::start(&lab);
    for file in ["hostgate-linux-amd64", "hostgate-linux-arm64"] {
        let size = lab.sandbox.task("sh", "-c").arg("gzip <\"$0\" | wc -c").arg(released(file)).run().ok();
        assert!(size.trim().parse::<u32>().unwrap() <= 10_000_000, "{file} is {size} bytes, compressed");
    }
    let (file, architecture) = if cfg!(target_arch = "aarch64") {
        ("hostgate-linux-amd64", "x86_64")
    } else {
        ("hostgate-linux-arm64", "aarch64")
    };
    let (site, qemu) = (depot.site(), format!("qemu-{architecture}-static"));
    let kubeconfig = site
        .sandbox
        .read(&site.token("").file)
        .replace(&depot.url, &format!("https://127.0.0.1:{}", depot.management.hostgate.gateway_port));
    let kubeconfig = kubeconfig
        .replace("    server:", &format!("    tls-server-name: {}\n    server:", lab::Lab::GATEWAY_NAME));
    let agent = site
        .sandbox
        .task(qemu, "")
        .arg(released(file))
        .arg("agent")
        .arg("--name=other")
        .arg("--state-dir=other");
    let _agent = agent
        .arg(format!("--bootstrap-kubeconfig={}", site.sandbox.write("other.kubeconfig", kubeconfig)))
        .spawn();
    site.await_host("other", "Reporting");
    let report = &site.admin.await_object(&site.host_path("other"), "is linked", |it| {
        it["status"]["report"]["agent"]["isLinked"] == true
    })["status"]["report"];
    assert_eq!(text(&report["architecture"]), architecture);
    assert_eq!(text(&report["agent"]["binary"]["digest"]), lab.sha256(&released(file)));
}
