//! How to tell that a box holds a cluster's keys or data, and how each distribution of Kubernetes removes them.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use glob::{Pattern, glob};

pub struct Distribution {
    pub name: &'static str,
    /// What it makes once it runs, and its enabled units. Its programs, settings and images do not count.
    traces: &'static [&'static str],
    /// Commands to try, in this order. Those whose program is missing do not apply.
    pub uninstallers: &'static [&'static str],
}

/// `kubeadm reset` or the agent's `--cleanup` removes the first two.
static DISTRIBUTIONS: [Distribution; 7] = [
    Distribution {
        name: "kubeadm",
        traces: &["etc/kubernetes/kubelet.conf", "etc/kubernetes/bootstrap-kubelet.conf"],
        uninstallers: &[],
    },
    Distribution {
        name: "etcd",
        traces: &["var/lib/etcd/member", "var/lib/etcd/*/member"],
        uninstallers: &[],
    },
    Distribution {
        name: "k3s",
        traces: &[
            "var/lib/rancher/k3s/server/tls",
            "var/lib/rancher/k3s/agent/client-ca.crt",
            "etc/systemd/system/multi-user.target.wants/k3s.service",
            "etc/systemd/system/multi-user.target.wants/k3s-agent.service",
        ],
        uninstallers: &["k3s-uninstall.sh", "k3s-agent-uninstall.sh"],
    },
    Distribution {
        name: "RKE2",
        traces: &[
            "var/lib/rancher/rke2/server/tls",
            "var/lib/rancher/rke2/agent/client-ca.crt",
            "etc/systemd/system/multi-user.target.wants/rke2-server.service",
            "etc/systemd/system/multi-user.target.wants/rke2-agent.service",
        ],
        uninstallers: &["rke2-uninstall.sh"],
    },
    Distribution {
        name: "k0s",
        traces: &[
            "var/lib/k0s/pki/ca.crt",
            "var/lib/k0s/kubelet.conf",
            "etc/systemd/system/multi-user.target.wants/k0scontroller.service",
            "etc/systemd/system/multi-user.target.wants/k0sworker.service",
        ],
        uninstallers: &["k0s stop", "k0s reset"],
    },
    Distribution {
        name: "Canonical Kubernetes",
        traces: &["var/snap/k8s/common/args/kubelet"],
        uninstallers: &["snap remove k8s --purge"],
    },
    Distribution {
        name: "MicroK8s",
        traces: &["var/snap/microk8s/current/credentials"],
        uninstallers: &["snap remove microk8s --purge"],
    },
];

pub struct Trace {
    pub distribution: &'static Distribution,
    pub path: PathBuf,
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}'s /{}", self.distribution.name, self.path.display())
    }
}

pub fn traces(root: &Path) -> impl Iterator<Item = Trace> {
    let found = move |pattern: &&str| {
        let whole = Path::new(&Pattern::escape(&root.to_string_lossy())).join(pattern);
        let paths =
            glob(&whole.to_string_lossy()).into_iter().flatten().flatten().filter(|path| path.exists());
        paths.filter_map(move |path| Some(path.strip_prefix(root).ok()?.into()))
    };
    DISTRIBUTIONS.iter().flat_map(move |distribution| {
        distribution.traces.iter().flat_map(found).map(move |path| Trace { distribution, path })
    })
}
