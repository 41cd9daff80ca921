//! What a kubelet leaves running and lying about. `kubeadm reset` can exit 0 with containers and mounts still there.

use std::{
    path::{Path, PathBuf},
    thread::sleep,
    time::Duration,
};

use anyhow::{Result, bail};

use super::{
    changes::{Change, Changes},
    system::{System, names_in},
};

/// What Kubernetes and network plugins fill. A cleaning removes all that is new in them.
const FOLDERS: &str = "/etc/kubernetes /etc/cni /etc/cni/net.d /var/lib/kubelet /var/lib/etcd /var/lib/cni /var/log/pods \
                       /var/log/containers /run/flannel /var/lib/calico /var/log/calico /run/calico /run/cilium \
                       /var/lib/weave /var/lib/kube-router /sys/fs/bpf/cilium";
const CNI_SETTINGS: &str = "/etc/cni/net.d";
/// Volumes are mounted below the first two, and the others are mounts of plugins.
const MOUNTS: [&str; 4] = ["/var/lib/kubelet/pods", "/var/lib/kubelet/plugins", "/run/calico", "/run/cilium"];
pub const KUBELET_PORT: u16 = 10250;
const NAMESPACE: &str = "--namespace=k8s.io";

/// Before a bootstrap.
pub fn save_folders(changes: &Changes) -> Result<()> {
    let system = &changes.system;
    // It watches the folder of CNI settings, and would miss one that is made anew.
    changes.note(&Change::Configured("containerd".into()))?;
    FOLDERS.split_whitespace().try_for_each(|folder| changes.save_listing(&system.path(folder)))?;
    // Some plugins rename the settings of others.
    let settings = system.path(CNI_SETTINGS);
    names_in(&settings).iter().try_for_each(|name| changes.save(&settings.join(name)))
}

/// Just after a boot it may not be up yet, and `kubeadm reset` would then pass its containers over.
pub fn start_runtime(system: &System) {
    if system.has_systemd() && system.systemctl(&["is-enabled", "containerd"]).is_ok() {
        // If it does not start, it runs nothing.
        let _ = system.systemctl(&["start", "containerd"]);
    }
}

/// Ends and unmounts what is left, and fails unless all is then gone.
pub fn remove(system: &System) -> Result<()> {
    if system.has_systemd() && system.systemctl(&["is-active", "kubelet"]).is_ok() {
        system.systemctl(&["stop", "kubelet"])?;
    }
    remove_containers(system)?;
    for point in mounts(system).iter().rev() {
        // Detached, since a volume's server may be gone.
        system.run("umount", &["--lazy", &point.to_string_lossy()])?;
    }
    // A process that was just killed takes a moment to go.
    for _ in 0..50 {
        if running(system).is_none() {
            break;
        }
        sleep(Duration::from_millis(100));
    }
    if let Some(found) = running(system) {
        bail!("the box still has {found}; stop it, or restart the box");
    }
    Ok(())
}

fn containers(system: &System) -> Vec<String> {
    if !system.has("/run/containerd/containerd.sock") {
        return Vec::new();
    }
    let listed = system.run("ctr", &[NAMESPACE, "containers", "list", "--quiet"]).unwrap_or_default();
    listed.split_whitespace().map(Into::into).collect()
}

fn remove_containers(system: &System) -> Result<()> {
    let found = containers(system);
    if found.is_empty() {
        return Ok(());
    }
    for id in &found {
        // It fails for a container that has stopped.
        let _ = system.run("ctr", &[NAMESPACE, "tasks", "delete", "--force", id]);
        system.run("ctr", &[NAMESPACE, "containers", "delete", id])?;
    }
    // Its CRI would go on listing them to the next kubelet.
    if system.has_systemd() {
        system.systemctl(&["try-restart", "containerd"])?;
    }
    Ok(())
}

fn mounts(system: &System) -> Vec<PathBuf> {
    let folders = Vec::from_iter(MOUNTS.iter().filter_map(|folder| system.path(folder).canonicalize().ok()));
    let is_below = |point: &Path| folders.iter().any(|folder| point.starts_with(folder) && point != folder);
    system.mount_points().into_iter().filter(|point| is_below(point)).collect()
}

/// A kubelet at work, or a process in a Pod. Those of a cluster in containers, such as kind's, are not the box's.
pub fn running(system: &System) -> Option<String> {
    let is_in_a_pod = |cgroups: &str| cgroups.contains(":/kubepods");
    // A box that is itself a Pod has all its processes in one.
    let is_a_pod = is_in_a_pod(&system.read("/proc/self/cgroup"));
    let serves = system.listening_ports().contains(&KUBELET_PORT);
    let mut processes = system.processes().into_iter();
    let found =
        processes.find(|it| (serves && it.name == "kubelet") || (!is_a_pod && is_in_a_pod(&it.cgroups)))?;
    Some(format!("a cluster's process {}", found.name))
}
