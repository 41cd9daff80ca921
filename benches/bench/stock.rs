//! From `agent install` on a stock Debian to a Ready Node, and hostgate's share of that. It needs root.

use std::time::SystemTime;

use jiff::Timestamp;
use lab::{Debian, Fleet, Lab, prepare_command};
use serde_json::json;

use crate::{
    measure::{judge, milliseconds, show},
    nodes::{FirstSeen, MACHINES, seconds},
};

/// The arm runs as a process of its own, in the lab's namespaces.
pub const COMMAND: &str = "--stock-box-in-the-lab";

pub fn run() {
    assert!(lab::isolated().arg(COMMAND).status().unwrap().success());
}

pub fn measure() {
    let lab = Lab::start(crate::binary());
    let fleet = Fleet::start(&lab);
    let (site, host) = (fleet.site(), fleet.boot_stock("box", Debian::Trixie));
    let mut list = fleet.generate_stock("edge", 1, 0, &[]);
    let items = list["items"].as_array_mut().unwrap();
    let control_plane = items.iter_mut().find(|it| it["kind"] == "KubeadmControlPlane").unwrap();
    let commands = control_plane["spec"]["kubeadmConfigSpec"]["preKubeadmCommands"].as_array_mut().unwrap();
    commands.insert(0, json!("touch /run/first-command"));
    commands.push(json!("touch /run/prepared"));
    site.kubectl("apply -f -").stdin(list).run().ok();
    site.await_cluster("edge", "WaitingForNodes", "");
    host.write("/run/token", &fleet.management.bootstrap_kubeconfig(&site.token("--cluster=edge")));
    let released = FirstSeen::of(site.admin, &site.clusters(), |it| it["spec"]["paused"] == false);
    let secrets = FirstSeen::of(site.admin, "/api/v1/namespaces/default/secrets", |_| true);
    let provisioned =
        FirstSeen::of(site.admin, MACHINES, |it| it["status"]["initialization"]["provisioned"] == true);

    let started = SystemTime::now();
    host.sh("/opt/hostgate agent install --bootstrap-kubeconfig /run/token --run-bootstrap").ok();
    fleet.workload("edge").install_network_plugin("10.244.0.0/16");
    fleet.await_nodes("edge", 1);
    let whole = seconds(started, SystemTime::now());

    let made = |file: &str| host.path(file).metadata().unwrap().modified().unwrap();
    let log = host.read("/var/lib/hostgate/bootstrap.log");
    let logged = |words: &str| {
        let line = log.lines().find(|line| line.contains(words)).unwrap();
        SystemTime::from(line.split(' ').next().unwrap().parse::<Timestamp>().unwrap())
    };
    let (spec, apt) = (&fleet.machines()[0]["spec"], seconds(logged("installing"), logged("fetching")));
    let (first_command, success) =
        (made("/run/first-command"), made("/run/cluster-api/bootstrap-success.complete"));
    let downloads = seconds(logged("fetching"), made("/usr/local/bin/kubectl"));
    let parts = [
        ("from `agent install` to the release", seconds(started, released.at(&json!("edge")))),
        (
            "from the Secret to the first command",
            seconds(secrets.at(&spec["bootstrap"]["dataSecretName"]), first_command),
        ),
        (
            "`node prepare`, without apt and downloads",
            seconds(first_command, made("/run/prepared")) - apt - downloads,
        ),
        (
            "from the success file to `provisioned`",
            seconds(success, provisioned.at(&spec["infrastructureRef"]["name"])),
        ),
    ];
    parts.iter().for_each(|(part, time)| show(part, format!("{time:.2} s")));
    show("apt; downloads", format!("{apt:.1} s; {downloads:.1} s"));
    show("from `agent install` to a Ready Node", format!("{whole:.0} s"));
    judge("hostgate's share, %", 100.0 * parts.iter().map(|(_, time)| time).sum::<f64>() / whole, ..=10.0);
    let again = prepare_command(&fleet.mirror, &lab.kubernetes.version);
    judge("`node prepare` once more, ms", milliseconds(|| drop(host.sh(&again).ok())), ..=1000.0);
}
