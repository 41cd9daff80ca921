//! The kubelet's systemd unit.

use std::path::Path;

pub const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/zz-hostgate.conf";

const UNIT: &str = "[Unit]
Description=kubelet
Wants=network-online.target
After=network-online.target containerd.service

[Install]
WantedBy=multi-user.target
";

/// Paths and contents. The command is in a drop-in that sorts last, since kubeadm's package sets its own in one.
pub fn files(program: &Path) -> [(&'static str, String); 2] {
    let drop_in = format!(
        "[Unit]
ConditionPathExists=/var/lib/kubelet/config.yaml
StartLimitIntervalSec=0

[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
EnvironmentFile=-/etc/sysconfig/kubelet
ExecStart=
ExecStart={} --config=/var/lib/kubelet/config.yaml \\
  --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf \\
  $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
Restart=always
RestartSec=5
",
        program.display()
    );
    [("/etc/systemd/system/kubelet.service", UNIT.into()), (DROP_IN, drop_in)]
}
