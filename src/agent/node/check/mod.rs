//! What would keep this box from being a Node.

mod facts;

use serde::Serialize;

pub use self::facts::Facts;
use super::{containerd::Runtime, kernel::Module, workloads::KUBELET_PORT};
use crate::api::machine::{self, FOREIGN_KUBERNETES};

const CONTROL_PLANE_PORTS: [u16; 5] = [2379, 2380, 6443, 10257, 10259];
/// kubeadm's own, for a control plane.
const LEAST_CPUS: usize = 2;
const LEAST_MEMORY_MEBIBYTES: u64 = 1700;
/// For the packages, the programs and a worker's first images.
const LEAST_FREE_MEBIBYTES: u64 = 1024;
/// Below this the kubelet evicts Pods, by default.
const LEAST_FREE_PERCENT: u64 = 15;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
pub enum Severity {
    /// No Node can run here until a person has done something.
    Blocking,
    /// A Node can run here, but perhaps not a control plane, or not for long.
    Warning,
    /// `node prepare` mends it.
    Mendable,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub reason: &'static str,
    pub severity: Severity,
    pub message: String,
    pub fix: String,
}

impl Finding {
    fn new(reason: &'static str, severity: Severity, message: impl Into<String>, fix: &str) -> Option<Self> {
        Some(Self { reason, severity, message: message.into(), fix: fix.into() })
    }

    fn mendable(reason: &'static str, message: impl Into<String>, mending: &str) -> Option<Self> {
        Self::new(reason, Severity::Mendable, message, &format!("`hostgate node prepare` {mending}"))
    }

    pub fn foreign(trace: &str) -> Option<Self> {
        let fix =
            "remove that Kubernetes by `kubeadm reset` or its uninstaller, since hostgate leaves it alone";
        Self::new(FOREIGN_KUBERNETES, Severity::Blocking, format!("the box has {trace}"), fix)
    }

    pub fn state_disk(error: &str) -> Option<Self> {
        Self::new("StateDisk", Severity::Blocking, error, "repair the disk, or free some of it")
    }

    pub fn for_a_report(&self) -> machine::Finding {
        let message = crate::api::text::printable(&format!("{}; {}", self.message, self.fix), 500);
        machine::Finding { reason: self.reason.into(), severity: Some(self.severity.to_string()), message }
    }
}

/// The worst first. No message has a figure that moves, since each is stored with every report.
pub fn judge(facts: &Facts) -> Vec<Finding> {
    let checks = [
        foreign, systemd, runtime, swap, cgroups, modules, cpus, memory, disk, ports, route, clock, firewall,
    ];
    let mut findings = Vec::from_iter(checks.iter().filter_map(|check| check(facts)));
    findings.sort_by_key(|finding| finding.severity as u8);
    findings
}

fn foreign(facts: &Facts) -> Option<Finding> {
    Finding::foreign(facts.trace.as_ref().or(facts.running.as_ref())?)
}

fn systemd(facts: &Facts) -> Option<Finding> {
    let fix = "use a system that does, or start the kubelet from your own bootstrap commands";
    Finding::new("Systemd", Severity::Blocking, "the box does not run systemd", fix)
        .filter(|_| !facts.has_systemd)
}

fn runtime(facts: &Facts) -> Option<Finding> {
    const REASON: &str = "ContainerRuntime";
    match &facts.runtime {
        Runtime::Fit | Runtime::CriO => None,
        Runtime::Missing if facts.installs_packages => {
            Finding::mendable(REASON, "containerd is not installed", "installs it")
        }
        Runtime::Missing => {
            let message =
                "containerd is not installed, and the box has neither apt nor dnf, or a read-only /usr";
            Finding::new(REASON, Severity::Blocking, message, "put containerd into the image")
        }
        Runtime::Unfit(faults) => {
            Finding::mendable(REASON, format!("containerd {}", faults.join(", and ")), "changes that")
        }
        Runtime::Unreadable(why) => {
            Finding::new(REASON, Severity::Blocking, why, "correct the file, or remove it")
        }
    }
}

fn swap(facts: &Facts) -> Option<Finding> {
    Finding::mendable("Swap", "swap is on, or is in /etc/fstab", "turns it off").filter(|_| facts.has_swap)
}

fn cgroups(facts: &Facts) -> Option<Finding> {
    if let Some(first) = facts.missing_controllers.first() {
        let message = format!("the kernel lacks these controllers: {}", facts.missing_controllers.join(", "));
        let fix = format!("enable each on its command line, as in cgroup_enable={first}");
        return Finding::new("Cgroups", Severity::Blocking, message, &fix);
    }
    let message = "the box has cgroup v1, which Kubernetes 1.35 and later refuse by default";
    let fix = "boot with systemd.unified_cgroup_hierarchy=1";
    Finding::new("Cgroups", Severity::Warning, message, fix).filter(|_| !facts.has_cgroup_v2)
}

fn modules(facts: &Facts) -> Option<Finding> {
    let (reason, fix) =
        ("KernelModules", "install the running kernel's modules, or reboot into the newest kernel");
    match (facts.overlay, facts.br_netfilter) {
        (Module::Loaded, Module::Loaded) => None,
        (Module::Missing, _) => Finding::new(reason, Severity::Blocking, "the kernel has no overlay", fix),
        (_, Module::Missing) => {
            let message = "the kernel has no br_netfilter, which network plugins with a bridge need";
            Finding::new(reason, Severity::Warning, message, fix)
        }
        _ => Finding::mendable(reason, "overlay and br_netfilter are not both loaded", "loads them"),
    }
}

fn cpus(facts: &Facts) -> Option<Finding> {
    let message = format!("a control plane needs {LEAST_CPUS} CPUs, and the box has {}", facts.cpus);
    Finding::new("CPUs", Severity::Warning, message, "use it as a worker").filter(|_| facts.cpus < LEAST_CPUS)
}

fn memory(facts: &Facts) -> Option<Finding> {
    let message =
        format!("the box has less than the {LEAST_MEMORY_MEBIBYTES} MiB that a control plane needs");
    Finding::new("Memory", Severity::Warning, message, "use it as a worker")
        .filter(|_| facts.memory_mebibytes < LEAST_MEMORY_MEBIBYTES)
}

fn disk(facts: &Facts) -> Option<Finding> {
    let (reason, fix) = ("FreeDisk", "free some of it, or mount a larger one there");
    if facts.free_mebibytes < LEAST_FREE_MEBIBYTES {
        return Finding::new(
            reason,
            Severity::Blocking,
            "the disk of /var/lib/containerd has under 1 GiB free",
            fix,
        );
    }
    let message =
        format!("the disk of /var/lib/containerd has under {LEAST_FREE_PERCENT}% free, so Pods are evicted");
    Finding::new(reason, Severity::Warning, message, fix).filter(|_| facts.free_percent < LEAST_FREE_PERCENT)
}

fn ports(facts: &Facts) -> Option<Finding> {
    let taken = |port: &u16| facts.ports_in_use.contains(port);
    let (severity, port, user) = if taken(&KUBELET_PORT) {
        (Severity::Blocking, KUBELET_PORT, "the kubelet")
    } else {
        (Severity::Warning, CONTROL_PLANE_PORTS.into_iter().find(taken)?, "a control plane")
    };
    let fix = "stop the program that `ss -ltnp` names";
    Finding::new("Ports", severity, format!("port {port} is in use, and {user} needs it"), fix)
}

fn route(facts: &Facts) -> Option<Finding> {
    let fix = "give it a gateway, even one that leads nowhere";
    Finding::new("DefaultRoute", Severity::Blocking, "the box has no default route", fix)
        .filter(|_| !facts.has_default_route)
}

fn clock(facts: &Facts) -> Option<Finding> {
    let fix = "install systemd-timesyncd or chrony, or set `ntp` in the bootstrap data";
    if facts.is_clock_behind {
        let message = "the clock is earlier than the system's own release, so certificates are not yet valid";
        return Finding::new("Clock", Severity::Blocking, message, &format!("set it, and {fix}"));
    }
    Finding::new("Clock", Severity::Warning, "no service keeps the clock right", fix)
        .filter(|_| !facts.has_time_service)
}

fn firewall(facts: &Facts) -> Option<Finding> {
    let fix = "open TCP 6443, 2379, 2380 and 10250 and the network plugin's ports, and let Pods' traffic be forwarded";
    Finding::new("Firewall", Severity::Warning, format!("{} filters what comes in", facts.firewall?), fix)
}

#[cfg(test)]
mod tests {
    use super::{Severity::*, *};

    fn fit() -> Facts {
        Facts {
            has_systemd: true,
            runtime: Runtime::Fit,
            installs_packages: false,
            has_swap: false,
            has_cgroup_v2: true,
            missing_controllers: Vec::new(),
            overlay: Module::Loaded,
            br_netfilter: Module::Loaded,
            cpus: 2,
            memory_mebibytes: 1700,
            free_mebibytes: 1024,
            free_percent: 15,
            ports_in_use: vec![22],
            has_default_route: true,
            is_clock_behind: false,
            has_time_service: true,
            firewall: None,
            trace: None,
            running: None,
        }
    }

    #[test]
    fn each_fact_gives_its_own_finding() {
        assert!(judge(&fit()).is_empty());
        for (facts, reason, severity) in [
            (Facts { trace: Some("k3s".into()), ..fit() }, "ForeignKubernetes", Blocking),
            (Facts { running: Some("a".into()), ..fit() }, "ForeignKubernetes", Blocking),
            (Facts { has_systemd: false, ..fit() }, "Systemd", Blocking),
            (Facts { runtime: Runtime::Missing, ..fit() }, "ContainerRuntime", Blocking),
            (
                Facts { runtime: Runtime::Missing, installs_packages: true, ..fit() },
                "ContainerRuntime",
                Mendable,
            ),
            (Facts { runtime: Runtime::Unfit(vec!["a"]), ..fit() }, "ContainerRuntime", Mendable),
            (Facts { runtime: Runtime::Unreadable("a".into()), ..fit() }, "ContainerRuntime", Blocking),
            (Facts { has_swap: true, ..fit() }, "Swap", Mendable),
            (Facts { has_cgroup_v2: false, ..fit() }, "Cgroups", Warning),
            (Facts { missing_controllers: vec!["memory"], ..fit() }, "Cgroups", Blocking),
            (Facts { overlay: Module::Missing, ..fit() }, "KernelModules", Blocking),
            (Facts { br_netfilter: Module::Missing, ..fit() }, "KernelModules", Warning),
            (Facts { br_netfilter: Module::Loadable, ..fit() }, "KernelModules", Mendable),
            (Facts { cpus: 1, ..fit() }, "CPUs", Warning),
            (Facts { memory_mebibytes: 1699, ..fit() }, "Memory", Warning),
            (Facts { free_mebibytes: 1023, ..fit() }, "FreeDisk", Blocking),
            (Facts { free_percent: 14, ..fit() }, "FreeDisk", Warning),
            (Facts { ports_in_use: vec![6443, 10250], ..fit() }, "Ports", Blocking),
            (Facts { ports_in_use: vec![6443], ..fit() }, "Ports", Warning),
            (Facts { has_default_route: false, ..fit() }, "DefaultRoute", Blocking),
            (Facts { is_clock_behind: true, ..fit() }, "Clock", Blocking),
            (Facts { has_time_service: false, ..fit() }, "Clock", Warning),
            (Facts { firewall: Some("ufw"), ..fit() }, "Firewall", Warning),
        ] {
            let found = Vec::from_iter(judge(&facts).iter().map(|it| (it.reason, it.severity)));
            assert_eq!(found, [(reason, severity)]);
        }
    }
}
