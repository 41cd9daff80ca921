//! What can happen to a box while it runs its bootstrap data.

use lab::Boot;
use serde_json::json;
use testbed::until;

use super::{CONSENT, Fleet, shared};

const SUCCEED: &str = "mkdir -p /run/cluster-api; touch /run/cluster-api/bootstrap-success.complete";

fn add_machine(fleet: &Fleet<'_>, runcmd: &[&str]) {
    fleet.add_data("only", json!({"value": format!("#cloud-config\nruncmd: {}", json!(runcmd))}));
    fleet.add_bare_machine("only", json!({}), json!({}));
}

#[test]
fn a_bootstrap_that_reboots_after_its_success_is_provisioned() {
    let fleet = shared();
    let mut host = fleet.lab.boot("box", Boot::Systemd);
    host.enable_agent(&fleet.kubeconfig("--cluster=edge"), "--run-bootstrap --interval=500ms");
    add_machine(&fleet, &[SUCCEED, "systemctl reboot", "sleep 600"]);
    until("the box is down", || !host.path("/etc").exists());
    host.power_cycle();
    host.sh("test ! -e /run/cluster-api").ok();
    fleet.await_machine("only", "Provisioned", "");
}

#[test]
fn a_state_disk_that_is_read_only_as_a_bootstrap_succeeds_is_shown_and_the_success_counts() {
    let fleet = shared();
    let member = fleet.boot("box", "--cluster=edge", CONSENT);
    add_machine(&fleet, &["mount --bind -o ro /var/lib/hostgate /var/lib/hostgate", SUCCEED]);
    fleet.site.admin.await_object(&fleet.site.host_path("box"), "shows the error", |host| {
        host["status"]["report"]["planError"].to_string().contains("Read-only file system")
    });
    member.machine.sh("umount /var/lib/hostgate").ok();
    fleet.await_machine("only", "Provisioned", "");
    until("the script is gone", || !member.machine.path("/var/lib/hostgate/bootstrap.sh").exists());
}

#[test]
fn a_bootstrap_that_hangs_and_fills_the_state_disk_fails_at_the_timeout_and_is_cleaned() {
    let fleet = shared();
    let mut member =
        fleet.boot_without_agent("box", "--cluster=edge", &format!("{CONSENT} --provisioner-timeout=3s"));
    member
        .machine
        .sh("mkdir /var/lib/hostgate; mount -t tmpfs -o size=1m,mode=700 state /var/lib/hostgate")
        .ok();
    member.restart();
    add_machine(&fleet, &["while :; do yes; sleep 0.01; done"]);
    fleet.await_machine("only", "BootstrapFailed", "killed after 3s");
    fleet.site.admin.delete(&fleet.path("Machine", "only")).ok();
    fleet.await_gone("Machine", "only");
    assert_eq!(member.wipes(), 1);
}

#[test]
fn a_box_with_someone_elses_cluster_is_not_claimed_until_that_is_gone() {
    let fleet = shared();
    let mut member = fleet.boot_without_agent("box", "--cluster=edge", CONSENT);
    member.machine.sh("mkdir -p /var/lib/rancher/k3s/server/tls /var/lib/etcd/member").ok();
    member.restart();
    fleet.add_machine("only", json!({}));
    for trace in ["etcd's /var/lib/etcd/member", "k3s's /var/lib/rancher/k3s/server/tls"] {
        fleet.await_machine(
            "only",
            "WaitingForHost",
            &format!("box has ForeignKubernetes: the box has {trace}"),
        );
        assert!(fleet.site.cli("host get box").ok().contains(trace));
        assert_eq!((member.runs().len(), member.wipes()), (0, 0));
        member.machine.sh(&format!("rmdir {}", trace.split_once(' ').unwrap().1)).ok();
    }
    fleet.await_machine("only", "Provisioned", "");
    assert!(!fleet.site.cli("host get box").ok().contains("Finding"));
}
