//! A bridge, and the addresses on it.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::{
        OnceLock,
        atomic::{AtomicU8, Ordering},
    },
};

use testbed::{RUNTIME, Sandbox, tool};
use tokio::net::TcpListener;

use crate::{Release, isolation, services::Services};

/// One test's network. Labs do not reach each other, since nothing forwards between their bridges.
pub struct Lab {
    /// The hostgate that the management cluster and the boxes run.
    pub binary: PathBuf,
    /// Where boxes reach the test's own servers. They know it as [`Lab::GATEWAY_NAME`] too.
    pub gateway: Ipv4Addr,
    /// The programs in `KUBE_BIN_DIR`.
    pub kubernetes: Release,
    /// The minor release before, to upgrade from.
    pub older_kubernetes: Release,
    pub(crate) bridge: String,
    pub(crate) cgroup: String,
    next_address: AtomicU8,
    pub(crate) services: OnceLock<Services>,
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
        Self {
            binary: binary.as_ref().canonicalize().expect("the hostgate binary is missing"),
            gateway,
            kubernetes: Release::of(tool("KUBE_BIN_DIR", "kubeadm"), &sandbox),
            older_kubernetes: Release::of(crate::tool("older-kube/bin/kubeadm"), &sandbox),
            cgroup: format!("{cgroup}-{number}"),
            bridge,
            next_address: AtomicU8::new(11),
            services: OnceLock::new(),
            sandbox,
        }
    }

    /// From now on nothing here can open a connection to a box, as if the boxes were behind NAT. They still get answers.
    pub fn put_boxes_behind_nat(&self) {
        let gateway = self.gateway;
        let rules = format!("rule add to {gateway}/24 unreachable\nrule add from {gateway} lookup main");
        self.sandbox.task("ip", "-batch -").stdin(rules).run().ok();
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

/// A box's MAC address follows its IP address, so that leases and neighbours' caches hold through a power cycle.
pub fn mac_address(address: Ipv4Addr) -> String {
    address.octets().iter().fold("02:00".to_owned(), |mac, octet| format!("{mac}:{octet:02x}"))
}
