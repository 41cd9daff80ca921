//! A way from this machine to a site's API server: a port on loopback, the management cluster's API server, the tunnel.

mod kubeconfig;
mod passage;

pub use kubeconfig::Credentials;
pub use passage::Passage;
