//! A bridge, and the addresses on it.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::{
        OnceLock,
        atomic::{AtomicU8, Ordering},
    },
};

use testbed::{RUNTIME, Sandbox, text, tool};
use tokio::net::TcpListener;

use crate::{Image, isolation};

/// One test's network. Labs do not reach each other, since nothing forwards between their bridges.
pub struct Lab {
    /// The hostgate that the management cluster and the boxes run.
    pub binary: PathBuf,
    /// Where boxes reach the test's own servers. They know it as [`Lab::GATEWAY_NAME`] too.
    pub gateway: Ipv4Addr,
    /// Of the programs in `KUBE_BIN_DIR`, such as `v1.34.3`.
    pub kubernetes_version: String,
    pub(crate) bridge: String,
    pub(crate) cgroup: String,
    pub(crate) images: OnceLock<Vec<Image>>,
    next_address: AtomicU8,
    pub sandbox: Sandbox,
}

impl Lab {
    pub const GATEWAY_NAME: &str = "gateway.test";

    /// Call this first in a test: the first call starts the whole program anew, in namespaces of its own.
    pub fn start(binary: impl AsRef<Path>) -> Self {
        static LABS: AtomicU8 = AtomicU8::new(0);
        let cgroup = isolation::enter();
        let (sandbox, number) = (Sandbox::default(), LABS.fetch_add(1, Ordering::Relaxed));
        let (bridge, gateway) = (format!("lab{number}"), Ipv4Addr::new(10, 77, number, 1));
        // A bridge would otherwise take the MAC address of one of its ports, and change it as boxes come and go.
        let links = format!(
            "link add {bridge} address 02:00:00:00:{number:02x}:01 up type bridge
             address add {gateway}/24 dev {bridge}"
        );
        sandbox.task("sysctl", "-qw net.ipv4.ip_forward=0").run().ok();
        sandbox.task("ip", "-batch -").stdin(links).run().ok();
        let version = sandbox.task(tool("KUBE_BIN_DIR", "kubeadm"), "version -o json").run().json();
        Self {
            binary: binary.as_ref().canonicalize().expect("the hostgate binary is missing"),
            gateway,
            kubernetes_version: text(&version["clientVersion"]["gitVersion"]),
            cgroup: format!("{cgroup}-{number}"),
            bridge,
            images: OnceLock::new(),
            next_address: AtomicU8::new(11),
            sandbox,
        }
    }

    pub(crate) fn new_address(&self) -> Ipv4Addr {
        let [a, b, c, _] = self.gateway.octets();
        Ipv4Addr::new(a, b, c, self.next_address.fetch_add(1, Ordering::Relaxed))
    }

    pub(crate) fn listen(&self) -> (TcpListener, SocketAddr) {
        let listener = RUNTIME.block_on(TcpListener::bind((self.gateway, 0))).unwrap();
        let address = listener.local_addr().unwrap();
        (listener, address)
    }
}
