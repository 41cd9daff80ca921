//! What `node check` looks at. It only reads.

use std::time::SystemTime;

use crate::agent::node::{
    containerd::{self, Runtime},
    distributions,
    kernel::{self, Module, module},
    packages,
    route::main_address,
    system::System,
    workloads,
};

const CONTROLLERS: [&str; 4] = ["cpu", "cpuset", "memory", "pids"];

#[derive(Clone)]
pub struct Facts {
    pub has_systemd: bool,
    pub runtime: Runtime,
    pub installs_packages: bool,
    pub has_swap: bool,
    pub has_cgroup_v2: bool,
    pub missing_controllers: Vec<&'static str>,
    pub overlay: Module,
    pub br_netfilter: Module,
    pub cpus: usize,
    pub memory_mebibytes: u64,
    /// Of the disk that holds containerd's images.
    pub free_mebibytes: u64,
    pub free_percent: u64,
    pub ports_in_use: Vec<u16>,
    pub has_default_route: bool,
    pub is_clock_behind: bool,
    pub has_time_service: bool,
    pub firewall: Option<&'static str>,
    /// A sign of a cluster, such as `k3s's /var/lib/rancher/k3s/server/tls`.
    pub trace: Option<String>,
    /// A process of a cluster.
    pub running: Option<String>,
}

impl Facts {
    pub fn of(system: &System) -> Self {
        let processes = Vec::from_iter(system.processes().into_iter().map(|process| process.name));
        let runs = |names: &[&str]| processes.iter().any(|name| names.contains(&name.as_str()));
        let (disk, v2) =
            (system.disk("/var/lib/containerd"), system.read("/sys/fs/cgroup/cgroup.controllers"));
        let has_controller = |name: &str| {
            v2.split_whitespace().any(|it| it == name) || system.has(format!("/sys/fs/cgroup/{name}/tasks"))
        };
        let memory = system.read("/proc/meminfo");
        let memory =
            memory.lines().find_map(|line| line.strip_prefix("MemTotal:")?.split_whitespace().next());
        let installed_at = system.path("/etc/os-release").metadata().and_then(|it| it.modified());
        Self {
            has_systemd: system.has_systemd(),
            runtime: containerd::inspect(system),
            installs_packages: packages::manager(system).is_some(),
            has_swap: kernel::has_swap(system),
            has_cgroup_v2: system.has("/sys/fs/cgroup/cgroup.controllers"),
            missing_controllers: CONTROLLERS.into_iter().filter(|name| !has_controller(name)).collect(),
            overlay: module(system, "overlay"),
            br_netfilter: module(system, "br_netfilter"),
            cpus: system.read("/proc/cpuinfo").lines().filter(|line| line.starts_with("processor")).count(),
            memory_mebibytes: memory.and_then(|it| it.parse::<u64>().ok()).unwrap_or(0) >> 10,
            free_mebibytes: disk.as_ref().map_or(0, |it| it.f_bavail.saturating_mul(it.f_frsize) >> 20),
            free_percent: disk.map_or(0, |it| it.f_bavail.saturating_mul(100) / it.f_blocks.max(1)),
            ports_in_use: system.listening_ports(),
            has_default_route: main_address().is_some(),
            is_clock_behind: installed_at.is_ok_and(|time| time > SystemTime::now()),
            has_time_service: runs(&[
                "systemd-timesyn",
                "chronyd",
                "ntpd",
                "openntpd",
                "ntp-daemon",
                "ptp4l",
            ]),
            firewall: if runs(&["firewalld"]) { Some("firewalld") } else { firewall(system) },
            running: workloads::running(system),
            trace: distributions::traces(&system.root).next().map(|trace| trace.to_string()),
        }
    }
}

fn firewall(system: &System) -> Option<&'static str> {
    let listed = |program, arguments| system.run(program, arguments).unwrap_or_default();
    let drops_input = |chain: &str| chain.contains("hook input") && chain.contains("policy drop");
    if system.read("/etc/ufw/ufw.conf").lines().any(|line| line.trim() == "ENABLED=yes") {
        Some("ufw")
    } else if listed("nft", &["list", "chains"]).lines().any(drops_input) {
        Some("nftables")
    } else {
        listed("iptables-save", &[]).contains("\n:INPUT DROP").then_some("iptables")
    }
}
