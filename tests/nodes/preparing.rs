//! `hostgate node check` and `node prepare`, run by hand.

use std::{fs, thread::sleep, time::Duration};

use lab::{Boot, Debian, Fault, Management, Mirror, TestBox, prepare_command};
use serde_json::Value;
use testbed::text;

use crate::lab;

const FILES: &str = r"find /etc /opt /usr/local /var/cache /var/lib/dpkg -printf '%p %s %T@\n' | sort";

/// The exit code, and each finding's severity and reason.
fn check(host: &TestBox<'_>) -> (i32, String) {
    let ran = host.sh("/opt/hostgate node check -o json");
    let findings: Vec<Value> = serde_json::from_str(&ran.stdout).unwrap();
    assert!(findings.iter().all(|it| it["message"].is_string() && it["fix"].is_string()), "{findings:?}");
    (
        ran.code.unwrap(),
        findings.iter().map(|it| format!("{} {};", text(&it["severity"]), text(&it["reason"]))).collect(),
    )
}

fn stand_in(host: &TestBox<'_>, program: &str, script: &str) {
    let path = format!("/usr/local/sbin/{program}");
    host.write(&path, &format!("#!/bin/sh\necho {program} \"$@\" >>/run/calls\n{script}\n"));
    host.sh(&format!("chmod +x {path}")).ok();
}

/// Runs the command with a power cut at ever later moments, until it comes to its end. Returns the number of cuts.
fn despite_power_cuts(host: &mut TestBox<'_>, command: &str, first: Duration) -> u32 {
    for cuts in 0.. {
        let mut process = host.task("sh", "-ec").arg(command).spawn();
        sleep(first.mul_f64(1.4_f64.powi(cuts)));
        if !process.is_running() {
            process.finish().ok();
            return cuts.cast_unsigned();
        }
        host.power_cycle();
    }
    unreachable!()
}

#[test]
fn a_finding_that_cannot_be_mended_stops_prepare_before_it_changes_anything() {
    let lab = lab();
    let (host, mirror) = (lab.boot("box", Boot::Stock(Debian::Bookworm)), lab.mirror());
    let (code, found) = check(&host);
    assert!(
        code == 0 && found.contains("Mendable ContainerRuntime;") && found.contains("Warning Clock;"),
        "{found}"
    );

    host.sh("mkdir -p /var/lib/rancher/k3s/server/tls; ip route delete default").ok();
    host.write("/etc/fstab", "/swapfile none swap sw 0 0\n");
    host.sh("cp /usr/bin/sleep /run/firewalld; systemd-run /run/firewalld 600").ok();
    host.sh("systemd-run --socket-property=ListenStream=10250 sleep 600").ok();
    let (code, found) = check(&host);
    for expected in [
        "Blocking ForeignKubernetes",
        "Blocking Ports",
        "Blocking DefaultRoute",
        "Warning Firewall",
        "Mendable Swap",
    ] {
        assert!(code == 1 && found.contains(expected), "{found}");
    }
    let before = host.sh(FILES).ok();
    let ran = host.sh(&prepare_command(&mirror, &lab.kubernetes.version));
    assert!(
        ran.stderr.contains("ForeignKubernetes") && ran.stderr.contains("DefaultRoute"),
        "{}",
        ran.stderr
    );
    ran.ends(1, "nothing was changed");
    let after = host.sh(FILES).ok();
    assert_eq!(after.lines().zip(before.lines()).find(|(now, then)| now != then), None);
    assert_eq!((after.len(), mirror.requests()), (before.len(), Vec::new()));
}

#[test]
fn power_cuts_and_cut_downloads_are_made_good_and_a_second_run_changes_nothing() {
    let lab = lab();
    let management = Management::start(&lab, "SecureAccess=true", &[]);
    let _server = management.hostgate.serve("");
    let (mut host, mirror) = (lab.boot("box", Boot::Stock(Debian::Bookworm)), lab.mirror());
    host.write("/root/token", &management.bootstrap_kubeconfig(&management.hostgate.site().token("")));
    let install = "/opt/hostgate agent install --bootstrap-kubeconfig /root/token --run-bootstrap";
    assert!(despite_power_cuts(&mut host, install, Duration::from_millis(100)) > 0);

    mirror.set_fault(Fault::CutAfter(10 << 20));
    let prepare = prepare_command(&mirror, &lab.kubernetes.version);
    assert!(despite_power_cuts(&mut host, &prepare, Duration::from_millis(500)) > 2);
    let kubelet = Mirror::release_path(&lab.kubernetes, "kubelet");
    assert!(mirror.requests().iter().any(|(path, from)| *path == kubelet && *from > 0));
    assert!(
        fs::read(host.path("/usr/local/bin/kubelet")).unwrap()
            == fs::read(mirror.folder.join(kubelet)).unwrap()
    );
    assert_eq!(
        host.sh("dpkg --audit; find /etc /opt /usr/local -name '.*.new' -o -name '.*.part-*'").ok(),
        ""
    );
    host.sh("containerd config dump | grep 'SystemdCgroup = true'; test -x /opt/cni/bin/loopback").ok();
    assert!(!check(&host).1.contains("Mendable"));

    host.power_cycle();
    assert_eq!(host.sh("cat /proc/sys/net/ipv4/ip_forward").ok(), "1\n");
    let look = format!("{FILES}; systemctl show -p MainPID containerd");
    let before = (host.sh(&look).ok(), mirror.requests());
    host.sh(&prepare).ok();
    assert!((host.sh(&look).ok(), mirror.requests()) == before);
}

#[test]
fn a_power_cut_at_each_few_steps_of_dpkg_is_made_good() {
    let lab = lab();
    let (mut host, mirror) = (lab.boot("box", Boot::Stock(Debian::Bookworm)), lab.mirror());
    let steps = |host: &TestBox<'_>| host.read("/var/log/dpkg.log").lines().count();
    for more in (3..).step_by(2) {
        // It ends at the first download, once the packages are there.
        let mut process = host.task("sh", "-ec").arg(prepare_command(&mirror, "v1.0.0")).spawn();
        let cut_at = steps(&host) + more;
        while process.is_running() && steps(&host) < cut_at {
            sleep(Duration::from_millis(2));
        }
        if !process.is_running() {
            process.finish().ends(1, "404 Not Found");
            assert!(more > 10);
            break;
        }
        host.power_cycle();
    }
    assert_eq!(host.sh("dpkg --audit; dpkg --verify containerd runc iptables ca-certificates").ok(), "");
}

#[test]
fn settings_that_containerd_refuses_or_an_import_undoes_are_named() {
    let lab = lab();
    let (host, mirror) = (lab.boot("box", Boot::Systemd), lab.mirror());
    let prepare = prepare_command(&mirror, &lab.kubernetes.version);
    let refused = "version = 2\noom_score = 'high'\n";
    host.write("/etc/containerd/config.toml", refused);
    host.sh(&prepare).ends(1, "containerd refuses its /etc/containerd/config.toml");
    assert_eq!(host.read("/etc/containerd/config.toml"), refused);

    host.write("/etc/containerd/config.toml", "version = 2\nimports = ['/etc/more.toml']\n");
    host.write("/etc/more.toml", "version = 2\n[plugins.'io.containerd.grpc.v1.cri']\nsandbox_image = 'a'\n");
    host.sh(&prepare).ends(1, "imports replaces the CRI's settings");
    assert!(check(&host).1.contains("Blocking ContainerRuntime"));
    host.write("/etc/more.toml", "version = 2\n");
    host.sh(&prepare).ok();
}

#[test]
fn with_stand_ins_for_dnf_and_swap_it_calls_what_a_red_hat_box_needs() {
    let lab = lab();
    let (host, mirror) = (lab.boot("box", Boot::Systemd), lab.mirror());
    host.sh("rm /usr/bin/apt-get /usr/bin/conntrack /usr/sbin/conntrack -f; mv /usr/bin/containerd /run/containerd-program").ok();
    host.write("/etc/fstab", "/dev/a / xfs defaults 0 0\n/dev/mapper/swap none swap defaults 0 0\n");
    host.sh("echo '/dev/dm-1 partition 1024 0 -2' >>/proc/swaps").ok();
    stand_in(&host, "swapoff", "head -n 1 /proc/swaps >/run/swaps; cat /run/swaps >/proc/swaps");
    let prepare = prepare_command(&mirror, &lab.kubernetes.version);

    stand_in(&host, "dnf", "echo 'Error: Unable to find a match: containerd' >&2; exit 1");
    host.sh(&prepare).ends(1, "containerd is in EPEL");
    stand_in(&host, "dnf", "mv /run/containerd-program /usr/bin/containerd");
    host.sh(&prepare).ok();
    let calls = host.read("/run/calls");
    assert!(
        calls.contains("install containerd conntrack-tools") && calls.ends_with("swapoff --all\n"),
        "{calls}"
    );
    assert!(
        host.read("/etc/fstab")
            .ends_with("0 0\n# Turned off by hostgate: /dev/mapper/swap none swap defaults 0 0\n")
    );
    assert!(host.sh("systemctl cat kubelet").ok().contains("swapoff"));
}
