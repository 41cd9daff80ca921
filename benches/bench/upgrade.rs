//! A lone box's upgrade in place, beside the same typed by hand on a twin, and what its agent costs it. It needs root.

use std::{thread::sleep, time::Duration};

use lab::{Debian, Fleet, Lab, Mirror, PATIENCE, TestBox};
use serde_json::json;
use testbed::{Door, within};

use crate::measure::{judge, milliseconds, show};

/// The arm runs as a process of its own, in the lab's namespaces.
pub const COMMAND: &str = "--upgrade-in-the-lab";

/// It prints the time of each answer.
const PROBE: &str = "while :; do
  curl -fsk --max-time 1 -o /dev/null https://127.0.0.1:6443/readyz && date +%s.%N; sleep 0.2
done";
/// What has happened when either upgrade is over.
const IS_DONE: &str = r#"export KUBECONFIG=/etc/kubernetes/admin.conf
kubectl get nodes -o jsonpath='{..kubeletVersion}' | grep -qF "$0"
kubectl get pods -n kube-system -l k8s-app=kube-proxy -o jsonpath='{..containerStatuses[?(@.ready==true)].image}' | grep -qF "$0""#;

pub fn run() {
    assert!(lab::isolated().arg(COMMAND).status().unwrap().success());
}

pub fn measure() {
    let lab = Lab::start(crate::binary());
    let new = &lab.kubernetes.version;
    let [by_hand, in_place] = [true, false].map(|is_by_hand| {
        let (fleet, shop) = (Fleet::start_behind(Door::Gateway, &lab, &lab.older_kubernetes, ""), lab.shop());
        let site = fleet.site();
        site.kubectl("apply -f -").stdin(fleet.generate_shop("store-17", "edge")).run().ok();
        let host = shop.boot("box-1", Debian::Trixie);
        fleet.join_by_script(&host, "store-17");
        fleet.await_nodes("store-17", 1);
        sleep(Duration::from_secs(40));
        if is_by_hand {
            show_the_agent(&host);
            site.admin.patch(&site.cluster_path("store-17"), json!({"spec": {"paused": true}})).ok();
            return timed(&host, new, || drop(host.sh(&typed(&fleet, &lab)).ok()));
        }
        let change = json!({"spec": {"version": new}});
        timed(&host, new, || {
            drop(
                site.kubectl(&format!(
                    "patch kubeadmcontrolplane store-17-control-plane --type=merge -p {change}"
                ))
                .run()
                .ok(),
            )
        })
    });
    for (what, [hand, own], target) in [
        ("the API server is away", [by_hand.1, in_place.1], 1.1),
        ("the whole", [by_hand.0, in_place.0], 1.1),
    ] {
        show(&format!("{what}, s: by hand; in place"), format!("{hand:.0}; {own:.0}"));
        judge(&format!("{what}, against by hand"), own / hand, ..=target);
    }
}

/// As kubeadm's own page has it, without the drain, which a lone box cannot have. Of the preflight phase only
/// the pull is left: its Job fails on the lab's pause image, and would add 15 s to the baseline.
fn typed(fleet: &Fleet<'_>, lab: &Lab) -> String {
    let new = &lab.kubernetes.version;
    let folder = format!("{}/{}", fleet.mirror.https_url, Mirror::release_path(&lab.kubernetes, ""));
    format!(
        r#"cd /var/tmp
        for program in kubeadm kubelet kubectl; do
          curl -fsSLO {folder}$program
          echo "$(curl -fsSL {folder}$program.sha256) $program" | sha256sum --check
        done
        install kubeadm /usr/local/bin/
        kubeadm config images pull --kubernetes-version {new}
        kubeadm upgrade apply {new} --yes --skip-phases=preflight
        install kubelet kubectl /usr/local/bin/
        systemctl restart kubelet"#
    )
}

/// The seconds until the Node and kube-proxy have the version, and those in which the API server was not ready.
fn timed(host: &TestBox<'_>, version: &str, start: impl FnOnce()) -> (f64, f64) {
    let probe = host.task("sh", "-c").arg(PROBE).spawn();
    let whole = milliseconds(|| {
        start();
        within(PATIENCE, "the upgrade is over", || {
            sleep(Duration::from_secs(1));
            host.task("sh", "-ec").arg(IS_DONE).arg(version).run().code.filter(|code| *code == 0)
        });
    });
    let answers = Vec::from_iter(probe.stdout().lines().map(|time| time.parse::<f64>().unwrap()));
    (whole / 1000.0, answers.windows(2).map(|pair| pair[1] - pair[0]).filter(|gap| *gap > 1.0).sum())
}

fn show_the_agent(host: &TestBox<'_>) {
    let number = |script: &str| host.sh(script).ok().trim().parse::<f64>().unwrap();
    let resident = "grep VmRSS /proc/$(systemctl show --value -p MainPID hostgate-agent)/status | tr -dc 0-9";
    judge("the idle agent of a control-plane box, MiB", number(resident) / 1024.0, ..=16.0);
    let download = "printf 'header = \"Authorization: Bearer %s\"' $(grep -o '[a-z0-9]\\{6\\}\\.[a-z0-9]\\{16\\}' $0) |
        curl -fsk -K - $(grep -o 'https://[^\" ]*' $0)/agent/hostgate-linux-$(dpkg --print-architecture).gz | wc -c";
    let bytes = host.task("sh", "-c").arg(download).arg("/etc/hostgate/bootstrap.kubeconfig").run().ok();
    judge("its download, MB", bytes.trim().parse::<f64>().unwrap() / 1e6, 1.0..=10.0);
}
