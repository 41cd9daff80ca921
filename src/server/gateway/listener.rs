//! Accepts connections from the internet, and finds out whose they are.

use std::{
    io,
    net::{IpAddr, Ipv6Addr},
    os::fd::AsFd,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep, timeout_at},
};
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;

use super::{
    account::Account,
    ca,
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
    link::pipe::keep_the_queue_short,
    server::thread::{Thread, with_pauses},
};

/// Connections whose caller is not known yet.
const MAX_UNKNOWN: usize = 512;
/// Those of known callers, links aside.
const MAX_KNOWN: usize = 512;
/// For the handshake and the first request's headers together. A TPM can take seconds to sign.
const GREETING_TIMEOUT: Duration = Duration::from_secs(15);
/// Beyond this many handshakes that wait for their thread, a newcomer would only make the others time out.
const MAX_WAITING: usize = 64;

pub struct Listener {
    state: Arc<State>,
    unknown_callers: Seats<IpAddr>,
    known_callers: Seats<Account>,
    /// Anyone can make a handshake cost CPU, so its thread has a low priority, and takes a third of a core at most.
    handshakes: Thread,
}

/// A connection after its handshake.
struct Arrival {
    stream: Box<TlsStream<TcpStream>>,
    peer: Option<Peer>,
    tls: Arc<Tls>,
    visit: Visit,
}

/// The terms on which a caller who is not known yet may stay.
struct Visit {
    seat: Seat<IpAddr>,
    eviction: CancellationToken,
    deadline: Instant,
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
        Ok(Arc::new(Self {
            state,
            unknown_callers,
            known_callers,
            handshakes: Thread::start("handshakes", 10)?,
        }))
    }

    /// Serves until it is dropped, which closes every connection.
    pub async fn run(self: Arc<Self>, socket: TcpListener) -> io::Result<()> {
        // Before that, a valid token or certificate would be taken for an unknown one.
        tokio::join!(self.state.tokens.cache.synced(), self.state.hosts.synced());
        let _ = self.state.tls.subscribe().wait_for(Option::is_some).await;
        self.state.links.until_open().await;
        // Each arrival holds a seat, which bounds them.
        let (arrived, mut arrivals) = mpsc::unbounded_channel();
        let mut accepting = self.handshakes.spawn(self.clone().accept(socket.into_std()?, arrived));
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Some(arrival) = arrivals.recv() => drop(connections.spawn(self.clone().serve(Box::new(arrival)))),
                Some(_) = connections.join_next() => {}
                ended = &mut accepting => return ended?,
            }
        }
    }

    /// Runs on the thread for handshakes.
    async fn accept(
        self: Arc<Self>,
        socket: std::net::TcpListener,
        arrived: mpsc::UnboundedSender<Arrival>,
    ) -> io::Result<()> {
        let (socket, mut handshakes) = (TcpListener::from_std(socket)?, JoinSet::new());
        // Each handshake holds a copy until the thread has come to it.
        let waiting = Arc::new(());
        loop {
            let (stream, address) = match socket.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(%error, "the gateway cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            while handshakes.try_join_next().is_some() {}
            let (eviction, now) = (CancellationToken::new(), Instant::now());
            let take =
                if Arc::strong_count(&waiting) > MAX_WAITING { Seats::take_while_busy } else { Seats::take };
            let Some(seat) = take(&self.unknown_callers, source(address.ip()), eviction.clone(), now) else {
                Refusal::Evicted.count();
                continue;
            };
            let visit = Visit { seat, eviction, deadline: now + GREETING_TIMEOUT };
            let (state, waiting, arrived) = (self.state.clone(), waiting.clone(), arrived.clone());
            handshakes.spawn(async move {
                drop(waiting);
                match greet(&state, stream, visit).await {
                    Ok(arrival) => _ = arrived.send(arrival),
                    Err(refusal) => refusal.count(),
                }
            });
        }
    }

    /// The arrival is boxed, and so is the serving of requests, so that a link does not hold their size.
    async fn serve(self: Arc<Self>, arrival: Box<Arrival>) {
        let Arrival { mut stream, peer, tls, visit } = *arrival;
        if adopt(stream.get_mut().0).is_err() {
            return Refusal::Full.count();
        }
        if stream.get_ref().1.alpn_protocol() != Some(link::PROTOCOL) {
            return Box::pin(self.serve_requests(stream, peer, visit)).await;
        }
        drop(visit);
        match peer.filter(|peer| clock::now() < peer.not_after) {
            Some(peer) => session::run(&self.state, tls, peer, stream).await,
            None => Refusal::UnknownCaller.count(),
        }
    }

    async fn serve_requests(&self, stream: Box<TlsStream<TcpStream>>, peer: Option<Peer>, visit: Visit) {
        let connection = Connection {
            state: &self.state,
            known_callers: &self.known_callers,
            peer,
            seat: Mutex::new(ConnectionSeat::Unknown { _seat: visit.seat }),
            deadline: Mutex::new(visit.deadline),
            eviction: visit.eviction.clone(),
        };
        if visit.eviction.run_until_cancelled(connection.serve(stream)).await.is_none() {
            Refusal::Evicted.count();
        }
    }
}

/// Has this runtime watch the socket. Otherwise each of its packets would wait for the thread that accepted it.
fn adopt(socket: &mut TcpStream) -> io::Result<()> {
    *socket = TcpStream::from_std(socket.as_fd().try_clone_to_owned()?.into())?;
    Ok(())
}

async fn greet(state: &State, stream: TcpStream, visit: Visit) -> Result<Arrival, Refusal> {
    let tls = state.tls.borrow().clone().ok_or(Refusal::Handshake)?;
    let handshake = timeout_at(visit.deadline, with_pauses(shake_hands(state, &tls, stream)));
    let outcome = visit.eviction.run_until_cancelled(handshake).await.ok_or(Refusal::Evicted)?;
    let (peer, stream) = outcome.ok().flatten().ok_or(Refusal::Handshake)?;
    Ok(Arrival { stream, peer, tls, visit })
}

async fn shake_hands(
    state: &State,
    tls: &Tls,
    stream: TcpStream,
) -> Option<(Option<Peer>, Box<TlsStream<TcpStream>>)> {
    keep_the_queue_short(&stream);
    let stream = Box::new(tls.acceptor.accept(stream).await.ok()?);
    let peer = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).and_then(|der| {
        let (certificate, credential_id) = (ca::recognise(&tls.authorities, der)?, credential_id(der));
        // The key of an earlier CA may have been stolen, so its signature alone says nothing.
        (certificate.is_by_the_present_ca || state.is_held(&certificate.host, &credential_id))
            .then_some(Peer { host: certificate.host, credential_id, not_after: certificate.not_after })
    });
    Some((peer, stream))
}
