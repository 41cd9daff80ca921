//! A part of the control plane, as its manifest has it.

use std::{
    fs,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::MANIFESTS;
use crate::{
    agent::node::system::{System, names_in},
    k8s::yaml,
};

pub const API_SERVER: &str = "kube-apiserver";
pub const ETCD: &str = "etcd";
pub const KUBERNETES_PARTS: [&str; 3] = [API_SERVER, "kube-controller-manager", "kube-scheduler"];
/// An API server takes no new connection while it waits, up to a minute, for its watches to end.
pub const GRACE: Duration = Duration::from_secs(3);

pub struct StaticPod(Value);

pub fn manifest(name: &str) -> String {
    format!("{MANIFESTS}/{name}.yaml")
}

impl StaticPod {
    pub fn read(system: &System, name: &str) -> Option<Self> {
        Self::parse(&system.read(manifest(name)))
    }

    pub fn parse(text: &str) -> Option<Self> {
        yaml::read_all(text.as_bytes()).ok()?.pop().map(Self)
    }

    pub fn flag(&self, name: &str) -> Option<&str> {
        let words = self.0["spec"]["containers"][0]["command"].as_array()?.iter().filter_map(Value::as_str);
        words.rev().find_map(|word| word.strip_prefix("--")?.strip_prefix(name)?.strip_prefix('='))
    }

    /// The address and port of an API server, which its certificate names.
    pub fn endpoint(&self) -> Option<&str> {
        self.0["metadata"]["annotations"]["kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint"]
            .as_str()
    }
}

/// Those of a Pod in the box's own network. It is the one way to find them under any container runtime.
pub fn processes(system: &System, name: &str) -> Vec<Pid> {
    let network = |id: &str| fs::read_link(system.path(format!("/proc/{id}/ns/net"))).ok();
    let is_it = |id: &String| {
        let command = system.read(format!("/proc/{id}/cmdline"));
        command.split('\0').next().and_then(|program| program.rsplit('/').next()) == Some(name)
            && system.read(format!("/proc/{id}/cgroup")).contains("kubepods")
            && network(id) == network("1")
    };
    let ids = names_in(&system.path("/proc")).into_iter().filter(|id| id.parse::<u32>().is_ok());
    ids.filter(is_it).filter_map(|id| Pid::from_raw(id.parse().ok()?)).collect()
}

/// The kubelet starts it again, unless its manifest is gone.
pub fn stop(system: &System, name: &str) -> Result<()> {
    let (found, started) = (processes(system, name), Instant::now());
    let left = || processes(system, name).into_iter().filter(|id| found.contains(id));
    // An error means that it has ended.
    found.iter().for_each(|id| _ = kill_process(*id, Signal::TERM));
    while left().next().is_some() {
        ensure!(started.elapsed() < GRACE * 10, "{name} does not stop");
        sleep(Duration::from_millis(100));
        left().filter(|_| started.elapsed() > GRACE).for_each(|id| _ = kill_process(id, Signal::KILL));
    }
    Ok(())
}
