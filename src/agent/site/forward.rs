//! Passes connections from the endpoint's port on this box to a control-plane box that answers.

use std::{
    collections::HashMap,
    convert::Infallible,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use futures::future::join_all;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    files,
    probe::{Health, Probe},
};
use crate::{
    agent::node::system::System,
    api::{site::Tunnel, tunnel},
    link::pipe,
};

const PROBE_EVERY: Duration = Duration::from_secs(1);
/// The boxes share a link.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn run(system: &System, tunnel: &Tunnel) -> Result<Infallible> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, tunnel::PORT)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {}", tunnel::PORT))?;
    let order = watch::Sender::<Arc<[SocketAddr]>>::new(Arc::from(candidates(system, tunnel)));
    let accept = async {
        loop {
            match listener.accept().await {
                Ok((client, _)) => drop(tokio::spawn(forward(client, order.borrow().clone()))),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    };
    tokio::select! {
        never = accept => Ok(never),
        ended = keep_ranking(system, tunnel, &order) => ended,
    }
}

/// Its own first, so that a control-plane box depends on no other while it works.
fn candidates(system: &System, tunnel: &Tunnel) -> Vec<SocketAddr> {
    let own = tunnel.is_control_plane.then_some(IpAddr::from(Ipv4Addr::LOCALHOST));
    let all = own.into_iter().chain(files::control_planes(system));
    all.map(|address| SocketAddr::new(address, tunnel.api_server_port)).collect()
}

/// An API server that takes connections may still be of no use, as when its etcd has left.
async fn keep_ranking(
    system: &System,
    tunnel: &Tunnel,
    order: &watch::Sender<Arc<[SocketAddr]>>,
) -> Result<Infallible> {
    let mut probes = HashMap::new();
    loop {
        let candidates = candidates(system, tunnel);
        probes.retain(|address, _| candidates.contains(address));
        for address in &candidates {
            if !probes.contains_key(address) {
                probes.insert(*address, Probe::new(*address)?);
            }
        }
        let asked = candidates.iter().filter_map(|address| Some((probes.get(address)?, *address)));
        let mut ranked: Vec<(Health, SocketAddr)> =
            join_all(asked.map(|(probe, address)| async move { (probe.ask().await, address) })).await;
        ranked.sort_by_key(|(health, _)| *health);
        order.send_replace(ranked.into_iter().map(|(_, address)| address).collect());
        sleep(PROBE_EVERY).await;
    }
}

async fn forward(mut client: TcpStream, order: Arc<[SocketAddr]>) {
    for address in order.iter() {
        if let Ok(Ok(mut server)) = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
            let _ = client.set_nodelay(true).and(server.set_nodelay(true));
            pipe::notice_a_dead_peer(&server);
            let _ = copy_bidirectional(&mut client, &mut server).await;
            return;
        }
    }
}
