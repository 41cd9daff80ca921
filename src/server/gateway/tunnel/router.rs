//! Finds a control-plane box of a Cluster whose API server answers.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::time::{sleep, timeout};

use super::hop;
use crate::{
    api::{site::Leg, subject::ObjectKey, tunnel::Ask},
    k8s::indexed::Indexed,
    link::pipe::Pipe,
    server::{
        gateway::{links::Links, streams::InUse},
        provider::site::{
            reach,
            routes::{self, ControlPlane},
        },
    },
    store::caches::{Caches, MachineCaches},
};

/// A link to a box that has lost its power looks alive for a while. So the next way is tried beside a silent one.
const HEAD_START: Duration = Duration::from_millis(500);
/// For a link that moves to another replica, or an API server that restarts. Below the 10 s that Go's clients give a TLS handshake.
const PATIENCE: Duration = Duration::from_secs(8);
const RETRY_EVERY: Duration = Duration::from_millis(250);

pub struct Router {
    pub links: Arc<Links>,
    pub caches: Caches,
    pub machines: MachineCaches,
    /// Where the other replicas reach this one.
    pub own_address: Option<SocketAddr>,
}

/// A Cluster with a tunnel.
pub struct Destination {
    pub cluster: ObjectKey,
    name: String,
}

/// An open way to an API server.
pub enum Route {
    Link(Pipe, InUse),
    Hop(TokioIo<Upgraded>),
}

type Attempt<'a> = BoxFuture<'a, Option<Route>>;

impl Router {
    pub fn by_name(&self, name: &str) -> Option<Destination> {
        Some(Destination { cluster: routes::by_name(&self.machines, name)?.parent(), name: name.into() })
    }

    fn control_planes(&self, to: &Destination) -> Vec<ControlPlane> {
        routes::control_planes(
            &to.cluster,
            &self.machines.machines,
            &self.machines.owners,
            &self.caches.hosts,
        )
    }

    /// The error says on which leg it fails.
    pub async fn open(&self, to: &Destination) -> Result<Route, String> {
        let search = async {
            loop {
                let mut boxes = self.control_planes(to);
                boxes.retain(ControlPlane::may_take_streams);
                let ways = boxes.iter().flat_map(|it| self.own_ways(to, it).chain([self.ask_others(to, it)]));
                let route = first_of(ways.collect(), HEAD_START).await;
                if route.is_some() || !boxes.iter().any(|it| it.host.is_marked_ready()) {
                    return route;
                }
                sleep(RETRY_EVERY).await;
            }
        };
        timeout(PATIENCE, search).await.ok().flatten().ok_or_else(|| {
            match reach::furthest(&self.control_planes(to)) {
                (Leg::Reachable, _) => {
                    "no control-plane box answers on its link; it may have just gone off".into()
                }
                (_, why) => why,
            }
        })
    }

    /// For another replica, which has chosen the Host.
    pub async fn open_on(&self, to: &Destination, host: &str) -> Option<Route> {
        let chosen =
            self.control_planes(to).into_iter().find(|it| it.host.name() == host && it.may_take_streams())?;
        timeout(PATIENCE, first_of(self.own_ways(to, &chosen).collect(), HEAD_START)).await.ok()?
    }

    fn own_ways<'a>(&self, to: &'a Destination, on: &'a ControlPlane) -> impl Iterator<Item = Attempt<'a>> {
        self.links.streams_of(&ObjectKey::of(&*on.host)).into_iter().map(|streams| {
            async { streams.open(&to.name, &on.id).await.map(|(pipe, in_use)| Route::Link(pipe, in_use)) }
                .boxed()
        })
    }

    /// All at once. A Lease says only seconds later who holds a link, and those that do not say so at once.
    fn ask_others<'a>(&'a self, to: &'a Destination, on: &'a ControlPlane) -> Attempt<'a> {
        async {
            let ask = &Ask::Hop { name: to.name.clone(), host: on.host.name().into() };
            let others =
                self.caches.heartbeats.tunnels().into_iter().filter(|it| Some(*it) != self.own_address);
            let hops =
                others.map(|replica| async move { hop::open(replica, ask).await.map(Route::Hop) }.boxed());
            first_of(hops.collect(), Duration::ZERO).await
        }
        .boxed()
    }
}

/// The first that succeeds. Each starts when one has failed, or the last has had its head start.
async fn first_of<T>(attempts: Vec<BoxFuture<'_, Option<T>>>, head_start: Duration) -> Option<T> {
    let (mut waiting, mut running) = (attempts.into_iter(), FuturesUnordered::new());
    loop {
        running.extend(waiting.next());
        tokio::select! {
            outcome = running.next() => {
                if let Some(found) = outcome? {
                    return Some(found);
                }
            }
            () = sleep(head_start), if waiting.len() > 0 => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use super::*;

    #[tokio::test]
    async fn a_way_that_fails_or_stays_silent_gives_way_to_the_next() {
        let ways =
            vec![ready(None).boxed(), pending().boxed(), ready(Some(3)).boxed(), ready(Some(4)).boxed()];
        assert_eq!(first_of(ways, Duration::from_millis(1)).await, Some(3));
        assert_eq!(first_of::<u8>(vec![ready(None).boxed(), ready(None).boxed()], Duration::MAX).await, None);
    }
}
