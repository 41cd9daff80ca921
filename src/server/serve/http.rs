//! An HTTP/1.1 and HTTP/2 server that stalled clients cannot fill, and that drains without failing a request.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Router,
    http::{HeaderValue, Request, Version, header::CONNECTION},
    response::Response,
};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto::Builder,
};
use parking_lot::Mutex;
use rustix::io::Errno;
use rustls::ServerConfig;
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream},
    time::{sleep, sleep_until, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::ServiceExt;

use super::answers::Answers;
use crate::server::limiter::{Limiter, Permit};

/// For the TLS handshake and the first request's headers together.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the API server's 90 s, so that it closes first. If we did, a request already on its way would fail.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// For the requests that are under way at a stop. The API server waits no longer for them.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
/// For this long after a request a connection counts as busy, so a burst of silent connections cannot evict it.
const GRACE: Duration = Duration::from_secs(3);
const MAX_HEADER_BYTES: u32 = 32 * 1024;
const MAX_STREAMS: u32 = 128;

#[derive(Clone, Default)]
pub struct Lifecycle {
    /// Requests are served, but HTTP/1.1 clients are told not to reuse the connection.
    pub draining: CancellationToken,
    /// Only the requests that are under way are served.
    pub stopping: CancellationToken,
}

/// `[::]` means every address of both families, or of IPv4 on a kernel without IPv6.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() } {
        Err(error)
            if address.ip() == Ipv6Addr::UNSPECIFIED
                && Errno::from_io_error(&error) == Some(Errno::AFNOSUPPORT) =>
        {
            return listen((Ipv4Addr::UNSPECIFIED, address.port()).into());
        }
        socket => socket?,
    };
    if address.is_ipv6() {
        SockRef::from(&socket).set_only_v6(false)?;
    }
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

pub async fn serve(
    listener: TcpListener,
    tls: Option<ServerConfig>,
    router: Router,
    max_connections: usize,
    lifecycle: Lifecycle,
) {
    let tls = tls.map(|mut config| {
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        TlsAcceptor::from(Arc::new(config))
    });
    // Builds the routes once, not for each request.
    let router = router.with_state(());
    let answers = Answers::default();
    let (limiter, connections) = (Limiter::new(max_connections), TaskTracker::new());
    while let Some(accepted) = lifecycle.stopping.run_until_cancelled(listener.accept()).await {
        let stream = match accepted {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let now = Instant::now();
        let (permit, eviction) = limiter.take(1, now);
        let deadline = Mutex::new(now + GREETING_TIMEOUT);
        let connection = Arc::new(Connection {
            permit,
            deadline,
            close: CancellationToken::new(),
            answers: answers.clone(),
            router: router.clone(),
            lifecycle: lifecycle.clone(),
        });
        let tls = tls.clone();
        connections.spawn(async move {
            tokio::select! {
                () = connection.clone().open(stream, tls) => {}
                () = connection.expired() => {}
                () = connection.close.cancelled() => {}
                _ = eviction => {}
            }
        });
    }
    drop(listener);
    connections.close();
    let _ = timeout(STOP_TIMEOUT, connections.wait()).await;
}

struct Connection {
    permit: Permit,
    deadline: Mutex<Instant>,
    /// Cancelled when the client does not read an answer.
    close: CancellationToken,
    answers: Answers,
    router: Router,
    lifecycle: Lifecycle,
}

impl Connection {
    async fn expired(&self) {
        loop {
            let deadline = *self.deadline.lock();
            if deadline <= Instant::now() {
                return;
            }
            sleep_until(deadline.into()).await;
        }
    }

    async fn open(self: Arc<Self>, stream: TcpStream, tls: Option<TlsAcceptor>) {
        let _ = stream.set_nodelay(true);
        match tls {
            None => self.speak(stream).await,
            Some(tls) => match tls.accept(stream).await {
                Ok(stream) => self.speak(stream).await,
                Err(error) => tracing::debug!(%error, "TLS handshake failed"),
            },
        }
    }

    async fn speak(self: Arc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let mut builder = Builder::new(TokioExecutor::new());
        builder.http1().max_buf_size(MAX_HEADER_BYTES as usize);
        builder.http2().max_header_list_size(MAX_HEADER_BYTES).max_concurrent_streams(MAX_STREAMS);
        let stopping = self.lifecycle.stopping.clone();
        let service = service_fn(move |request| self.clone().respond(request));
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        // Errors are the client's doing, and anyone can cause them, so they are not logged.
        if stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }

    async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Result<Response, axum::Error> {
        let now = Instant::now();
        *self.deadline.lock() = now + IDLE_TIMEOUT;
        self.permit.refresh(now + GRACE);
        let is_http1 = request.version() < Version::HTTP_2;
        let Ok(response) = self.router.clone().oneshot(request).await;
        let (head, body) = response.into_parts();
        let mut response = Response::from_parts(head, self.answers.watch(body, self.close.clone()).await?);
        if is_http1 && self.lifecycle.draining.is_cancelled() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    }
}
