//! Boxes on a network with no way out, and a management cluster with Cluster API's real managers.
//!
//! It needs root, and what `make node-tools` installs. Calls block, and panic when they cannot go on.
//!
//! ```ignore
//! let lab = Lab::start(binary);
//! let management = Management::start(&lab, "SecureAccess=true", &[Manager::Core]);
//! let _server = management.hostgate.serve("");
//! let site = management.hostgate.site();
//! let kubeconfig = management.bootstrap_kubeconfig(&site.token("--cluster edge"));
//!
//! // Cheap enough for dozens: the test starts and kills the agent itself.
//! let light = lab.boot("box-1", Boot::Light);
//! let agent = light.agent(&kubeconfig, "--interval=1s").spawn();
//!
//! // With systemd, which runs the agent from the shipped unit.
//! lab.boot("box-2", Boot::Systemd).enable_agent(&kubeconfig, "");
//!
//! // With the real cloud-init.
//! let seeded = lab.boot("box-3", Boot::CloudInit("#cloud-config\nruncmd: [touch /done]"));
//! seeded.sh("test -e /done").ok();
//!
//! // As Debian installs it, with DHCP, an apt repository and a registry on its network.
//! lab.boot("box-4", Boot::Stock(Debian::Trixie)).sh("apt-get update").ok();
//! ```

mod balancer;
mod chip;
mod fleet;
mod http;
mod images;
mod isolation;
mod management;
mod mirror;
mod network;
mod pod_network;
mod pods;
mod proxy;
mod registry;
mod release;
mod root;
mod services;
mod shop;
mod stand_in;
mod stock;
mod stock_images;
mod template;
mod test_box;

use std::{path::PathBuf, time::Duration};

pub use balancer::Balancer;
pub use chip::Chip;
pub use fleet::{Fleet, Workload};
pub use images::Image;
pub use isolation::isolated;
pub use management::{Management, Manager};
pub use mirror::{Fault, Mirror};
pub use network::Lab;
pub use proxy::Proxy;
pub use release::Release;
pub use shop::Shop;
pub use stand_in::StandIn;
pub use stock::Debian;
pub use template::{IGNORED_CHECKS, KERNEL_CHECKS, prepare_command, repository};
pub use test_box::{Boot, TestBox};

/// For what boots, installs or runs kubeadm, on a loaded machine. Only a failure takes this long.
pub const PATIENCE: Duration = Duration::from_secs(15 * 60);

/// A file that `make node-tools` has put under `.tools`.
pub fn tool(name: &str) -> PathBuf {
    let path = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../.tools").join(name);
    path.canonicalize().unwrap_or_else(|_| panic!("{} is missing; run `make node-tools`", path.display()))
}
