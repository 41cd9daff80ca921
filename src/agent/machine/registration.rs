//! Keeps a kubelet from bringing back a Node that was deleted while its box was off.
//!
//! A kubelet may not delete its Node, and must start without the management cluster. So once the Node exists, the
//! kubelet is told not to register, until the agent hears that the Machine lives and finds the Node gone.

use anyhow::Result;

use super::site_api::{SiteApi, node_name};
use crate::{
    agent::node::{
        kubeadm::{KUBELET_KUBECONFIG as KUBECONFIG, KUBELET_SETTINGS as SETTINGS},
        system::System,
    },
    crypto::private_file::write_with_mode,
};

const HOLD: &str = "registerNode: false # hostgate\n";

/// One step, for a Machine that lives. Returns whether there is no more to do.
pub async fn settle(system: &System, is_alive: impl Fn() -> bool) -> Result<bool> {
    let settings = system.read(SETTINGS);
    // Only kubeadm's own YAML is known to take another line, and the user's own choice stands.
    let is_kubeadms = settings.lines().any(|line| line == "kind: KubeletConfiguration");
    let is_held = settings.contains(HOLD);
    if !is_kubeadms || !system.has(KUBECONFIG) || (settings.contains("registerNode") && !is_held) {
        return Ok(true);
    }
    let exists = node_exists(system).await?;
    if system.read(SETTINGS) != settings || !is_alive() {
        return Ok(false);
    }
    let write = |text: String| write_with_mode(&system.path(SETTINGS), text.as_bytes(), 0o644);
    if exists && !is_held {
        write(format!("{}\n{HOLD}", settings.trim_end()))?;
    } else if !exists && is_held {
        tracing::warn!("the Machine's Node is gone, so the kubelet is to register it again");
        write(settings.replace(HOLD, ""))?;
        system.systemctl(&["try-restart", "--no-block", "kubelet"])?;
    }
    Ok(exists)
}

async fn node_exists(system: &System) -> Result<bool> {
    let (api, name) = (SiteApi::as_the_kubelet(system).await?, node_name(system).await?);
    Ok(api.nodes().get_metadata_opt(&name).await?.is_some())
}
