//! The Node that kubeadm has made of this box: its files, and its static Pods.

pub mod backup;
pub mod certificates;
pub mod kubelet_certificate;
pub mod static_pod;

pub const FOLDER: &str = "/etc/kubernetes";
pub const MANIFESTS: &str = "/etc/kubernetes/manifests";
pub const ADMIN_KUBECONFIG: &str = "/etc/kubernetes/admin.conf";
pub const KUBELET_KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";
pub const KUBELET_SETTINGS: &str = "/var/lib/kubelet/config.yaml";
