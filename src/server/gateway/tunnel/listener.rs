//! `serve --tunnel-listen`. It takes TLS with a Cluster's name, and HTTP from `hostgate connect` and other replicas.

use std::{io::Cursor, net::IpAddr, sync::Arc, time::Duration};

use axum::http::{
    Request, Response, StatusCode,
    header::{CONNECTION, UPGRADE},
};
use hyper::{body::Incoming, server::conn::http1, service::service_fn, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use strum::IntoEnumIterator;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, copy_bidirectional_with_sizes},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    refusal::Refusal,
    router::{Route, Router},
    server_name,
    usage::Usage,
};
use crate::{
    api::{
        subject::ObjectKey,
        text::printable,
        tunnel::{self, Ask},
    },
    link::pipe,
    server::{
        gateway::limits::Seats,
        observe::{audit, metrics::METRICS},
    },
};

/// Connections that have no way to a box yet.
const MAX_ARRIVALS: usize = 2048;
const MAX_STREAMS: usize = 16_384;
/// To name a Cluster, and for the search for a box.
const GREETING_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_HEADER_BYTES: usize = 32 << 10;
const HOP_BUFFER: usize = 16 << 10;
/// The first byte of a TLS connection.
const HANDSHAKE: u8 = 22;

pub struct Listener {
    router: Router,
    usage: Usage,
    arrivals: Seats<IpAddr>,
    streams: Seats<ObjectKey>,
}

trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}

/// A connection, and the way to its Cluster.
struct Call {
    connection: Box<dyn Connection>,
    cluster: ObjectKey,
    route: Route,
}

impl Listener {
    pub fn new(router: Router) -> Arc<Self> {
        // A counter that starts at zero shows its first refusal as an increase.
        Refusal::iter().for_each(|refusal| _ = METRICS.tunnel_refusals(refusal.into()));
        let (arrivals, streams) = (Seats::new(MAX_ARRIVALS), Seats::new(MAX_STREAMS));
        Arc::new(Self { router, usage: Usage::new(), arrivals, streams })
    }

    /// Serves until it is dropped, which closes every connection.
    pub async fn run(self: Arc<Self>, socket: TcpListener) {
        let accept = async {
            let mut connections = JoinSet::new();
            loop {
                tokio::select! {
                    accepted = socket.accept() => match accepted {
                        Ok((stream, from)) => drop(connections.spawn(self.clone().serve(stream, from.ip()))),
                        Err(error) => {
                            tracing::warn!(%error, "the tunnel cannot accept a connection");
                            sleep(Duration::from_millis(100)).await;
                        }
                    },
                    Some(_) = connections.join_next() => {}
                }
            }
        };
        tokio::join!(accept, self.usage.keep_sampling());
    }

    async fn serve(self: Arc<Self>, stream: TcpStream, from: IpAddr) {
        // Boxed, so that an idle stream does not hold its size.
        let outcome = match Box::pin(self.greet(stream, from)).await {
            Ok(Some(call)) => self.carry(call).await,
            other => other.map(drop),
        };
        outcome.unwrap_or_else(Refusal::count);
    }

    /// `None` if the caller has had its answer.
    async fn greet(&self, stream: TcpStream, from: IpAddr) -> Result<Option<Call>, Refusal> {
        let eviction = CancellationToken::new();
        let _seat = self.arrivals.take(from, eviction.clone(), Instant::now()).ok_or(Refusal::Evicted)?;
        pipe::keep_the_queue_short(&stream);
        pipe::notice_a_dead_peer(&stream);
        let greeting = async {
            let mut first = [0];
            stream.peek(&mut first).await.map_err(|_| Refusal::Greeting)?;
            if first == [HANDSHAKE] {
                self.take_tls(stream).await.map(Some)
            } else {
                self.take_http(stream, from).await
            }
        };
        let greeted = eviction.run_until_cancelled(timeout(GREETING_TIMEOUT, greeting)).await;
        greeted.ok_or(Refusal::Evicted)?.map_err(|_| Refusal::Greeting)?
    }

    async fn take_tls(&self, mut stream: TcpStream) -> Result<Call, Refusal> {
        let (name, hello) = server_name::read(&mut stream).await.ok_or(Refusal::Greeting)?;
        let to = self.router.by_name(&name).ok_or(Refusal::UnknownName)?;
        let route = self.router.open(&to).await.map_err(|_| Refusal::Unreachable)?;
        let (reader, writer) = stream.into_split();
        let connection = Box::new(tokio::io::join(Cursor::new(hello).chain(reader), writer));
        Ok(Call { connection, cluster: to.cluster, route })
    }

    async fn take_http(&self, stream: TcpStream, from: IpAddr) -> Result<Option<Call>, Refusal> {
        let granted = Mutex::new(None::<(OnUpgrade, ObjectKey, Route)>);
        let service = service_fn(|request: Request<Incoming>| async {
            let ask = Ask::parse(&percent_decode_str(request.uri().path()).decode_utf8_lossy());
            let name = request.headers().get(tunnel::NAME_HEADER).and_then(|name| name.to_str().ok());
            match self.answer(ask.filter(|_| request.headers().contains_key(UPGRADE)), name, from).await {
                Ok((cluster, route)) => {
                    *granted.lock() = Some((hyper::upgrade::on(request), cluster, route));
                    let response = Response::builder().status(StatusCode::SWITCHING_PROTOCOLS);
                    response
                        .header(CONNECTION, "Upgrade")
                        .header(UPGRADE, tunnel::UPGRADE)
                        .body(String::new())
                }
                Err((code, why)) => Response::builder().status(code).header(CONNECTION, "close").body(why),
            }
        });
        let served = http1::Builder::new()
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        served.with_upgrades().await.map_err(|_| Refusal::Greeting)?;
        let Some((upgrade, cluster, route)) = granted.into_inner() else { return Ok(None) };
        let connection = Box::new(TokioIo::new(upgrade.await.map_err(|_| Refusal::Greeting)?));
        Ok(Some(Call { connection, cluster, route }))
    }

    async fn answer(
        &self,
        ask: Option<Ask>,
        name: Option<&str>,
        from: IpAddr,
    ) -> Result<(ObjectKey, Route), (StatusCode, String)> {
        let not_found = |why: &str| (StatusCode::NOT_FOUND, why.to_owned());
        match ask.ok_or_else(|| not_found("this port is for `hostgate connect`"))? {
            Ask::Connect { cluster, user } => {
                let to = name.and_then(|name| self.router.by_name(name)).filter(|to| to.cluster == cluster);
                let to = to.ok_or_else(|| not_found("it has no tunnel of this name"))?;
                let route = self.router.open(&to).await.map_err(|why| {
                    Refusal::Unreachable.count();
                    (StatusCode::BAD_GATEWAY, why)
                })?;
                let by = printable(&user, 256);
                tracing::info!(target: audit::TARGET, action = "Connected", %cluster, by, %from, "a connection goes to the site");
                Ok((to.cluster, route))
            }
            Ask::Hop { name, host } => {
                let to = self.router.by_name(&name).ok_or_else(|| not_found("no Cluster has this name"))?;
                let route =
                    self.router.open_on(&to, &host).await.ok_or_else(|| not_found("no link is here"))?;
                Ok((to.cluster, route))
            }
        }
    }

    /// How a connection ends is its two ends' doing, and no refusal.
    async fn carry(&self, Call { mut connection, cluster, route }: Call) -> Result<(), Refusal> {
        let eviction = CancellationToken::new();
        let _seat =
            self.streams.take(cluster.clone(), eviction.clone(), Instant::now()).ok_or(Refusal::Evicted)?;
        let carried = async {
            match route {
                Route::Link(pipe, _in_use) => {
                    let meter = self.usage.meter(cluster);
                    meter
                        .buffer
                        .cut
                        .run_until_cancelled(pipe.carry(connection, &meter))
                        .await
                        .map(drop)
                        .ok_or(Refusal::Stalled)
                }
                Route::Hop(mut replica) => {
                    let _ =
                        copy_bidirectional_with_sizes(&mut connection, &mut replica, HOP_BUFFER, HOP_BUFFER)
                            .await;
                    Ok(())
                }
            }
        };
        eviction.run_until_cancelled(carried).await.ok_or(Refusal::Evicted)?
    }
}
