//! Shortens the time in which an upgrade leaves a box without an API server.
//!
//! One that is replaced closes its port, and then waits for watches that never end. The kubelet kills it after half a
//! minute, and only then starts the next.

use std::{convert::Infallible, future::pending, io::ErrorKind, time::Duration};

use rustix::process::{Signal, kill_process};
use tokio::{net::TcpStream, time::sleep};

use crate::agent::node::{
    kubeadm::static_pod::{self, API_SERVER, GRACE, StaticPod},
    system::System,
};

/// Ends the one that serves now, once it has been replaced and has had time to answer its last requests.
pub async fn end_once_closed(system: &System) -> Infallible {
    let manifest = || system.read(static_pod::manifest(API_SERVER));
    let (before, old) = (manifest(), static_pod::processes(system, API_SERVER));
    if let Some(endpoint) = StaticPod::parse(&before).as_ref().and_then(StaticPod::endpoint) {
        while manifest() == before || !is_closed(endpoint).await {
            sleep(Duration::from_millis(500)).await;
        }
        sleep(GRACE).await;
        let left = static_pod::processes(system, API_SERVER).into_iter().filter(|id| old.contains(id));
        // An error means that it has ended.
        left.for_each(|id| _ = kill_process(id, Signal::KILL));
    }
    pending().await
}

async fn is_closed(endpoint: &str) -> bool {
    TcpStream::connect(endpoint).await.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
}
