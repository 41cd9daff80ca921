//! Accepts connections from the internet, and finds out whose they are.

use std::{
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{Instant, sleep, timeout_at},
};
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;

use super::{
    account::Account,
    ca,
    handshakes::Handshakes,
    limits::{Seat, Seats},
    refusal::Refusal,
    requests::{Connection, ConnectionSeat},
    session,
    state::{Peer, State},
    tls::Tls,
};
use crate::{
    api::{identity::credential_id, link},
    k8s::clock,
};

/// Connections whose caller is not known yet.
const MAX_UNKNOWN: usize = 512;
/// Those of known callers, links aside.
const MAX_KNOWN: usize = 512;
/// For the handshake and the first request's headers together. A TPM can take seconds to sign.
const GREETING_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Listener {
    state: Arc<State>,
    unknown_callers: Seats<IpAddr>,
    known_callers: Seats<Account>,
    handshakes: Handshakes,
}

/// A subscriber gets a whole /64.
fn source(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address @ IpAddr::V4(_) => address,
    }
}

impl Listener {
    pub fn new(state: Arc<State>) -> Result<Arc<Self>> {
        let (unknown_callers, known_callers) = (Seats::new(MAX_UNKNOWN), Seats::new(MAX_KNOWN));
        Ok(Arc::new(Self { state, unknown_callers, known_callers, handshakes: Handshakes::start()? }))
    }

    /// Serves until it is dropped, which closes every connection.
    pub async fn run(self: Arc<Self>, socket: TcpListener) {
        // Before that, a valid token or certificate would be taken for an unknown one.
        tokio::join!(self.state.tokens.cache.synced(), self.state.hosts.synced());
        let _ = self.state.tls.subscribe().wait_for(Option::is_some).await;
        self.state.links.until_open().await;
        let mut connections = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                accepted = socket.accept() => accepted,
                Some(_) = connections.join_next() => continue,
            };
            match accepted {
                Ok((stream, address)) => {
                    let eviction = CancellationToken::new();
                    let take = if self.handshakes.is_behind() { Seats::take_while_busy } else { Seats::take };
                    match take(&self.unknown_callers, source(address.ip()), eviction.clone(), Instant::now())
                    {
                        Some(seat) => _ = connections.spawn(self.clone().serve(stream, seat, eviction)),
                        None => Refusal::Evicted.count(),
                    }
                }
                Err(error) => {
                    tracing::warn!(%error, "the gateway cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn serve(self: Arc<Self>, stream: TcpStream, seat: Seat<IpAddr>, eviction: CancellationToken) {
        let Some(tls) = self.state.tls.borrow().clone() else { return };
        // Boxed, so that a link does not hold its size.
        let greeting = Box::pin(eviction.run_until_cancelled(self.greet(stream, &tls, seat, &eviction)));
        match greeting.await {
            Some(Some((peer, stream))) => session::run(&self.state, tls, peer, stream).await,
            Some(None) => {}
            None => Refusal::Evicted.count(),
        }
    }

    /// Returns a connection that is to become a link. Any other is served here.
    async fn greet(
        &self,
        stream: TcpStream,
        tls: &Arc<Tls>,
        seat: Seat<IpAddr>,
        eviction: &CancellationToken,
    ) -> Option<(Peer, Box<TlsStream<TcpStream>>)> {
        let deadline = Instant::now() + GREETING_TIMEOUT;
        let handshake = self.handshakes.spawn(shake_hands(self.state.clone(), tls.clone(), stream));
        let Ok(Ok(Some((peer, stream)))) = timeout_at(deadline, handshake).await else {
            Refusal::Handshake.count();
            return None;
        };
        if stream.get_ref().1.alpn_protocol() == Some(link::PROTOCOL) {
            let peer = peer.filter(|peer| clock::now() < peer.not_after);
            return peer
                .ok_or(Refusal::UnknownCaller)
                .map_err(Refusal::count)
                .ok()
                .map(|peer| (peer, stream));
        }
        let connection = Connection {
            state: &self.state,
            known_callers: &self.known_callers,
            peer,
            seat: Mutex::new(ConnectionSeat::Unknown { _seat: seat }),
            deadline: Mutex::new(deadline),
            eviction: eviction.clone(),
        };
        connection.serve(stream).await;
        None
    }
}

async fn shake_hands(
    state: Arc<State>,
    tls: Arc<Tls>,
    stream: TcpStream,
) -> Option<(Option<Peer>, Box<TlsStream<TcpStream>>)> {
    stream.set_nodelay(true).ok()?;
    let stream = Box::new(tls.acceptor.accept(stream).await.ok()?);
    let peer = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).and_then(|der| {
        let (certificate, credential_id) = (ca::recognise(&tls.authorities, der)?, credential_id(der));
        // The key of an earlier CA may have been stolen, so its signature alone says nothing.
        (certificate.is_by_the_present_ca || state.is_held(&certificate.host, &credential_id))
            .then_some(Peer { host: certificate.host, credential_id, not_after: certificate.not_after })
    });
    Some((peer, stream))
}
