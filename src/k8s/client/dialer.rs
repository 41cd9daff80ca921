//! A bare TLS connection to a kubeconfig's server, by the same CAs and proxy as its client's.

use anyhow::{Context, Result};
use axum::http::Uri;
use hyper_rustls::MaybeHttpsStream;
use hyper_util::{client::legacy::connect::HttpConnector, rt::TokioIo};
use kube::Config;
use rustls::sign::CertifiedKey;
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tower::ServiceExt;

use super::{
    proxy::{self, Proxy, Route},
    tls::Tls,
};

type Stream = TokioIo<MaybeHttpsStream<TokioIo<TcpStream>>>;

pub struct Dialer {
    server: Uri,
    route: Route,
    tls: Tls,
}

impl Dialer {
    pub fn new(config: &Config, identity: Option<CertifiedKey>) -> Result<Self> {
        let (proxy, tls) =
            (Proxy::choose(config, |name| std::env::var(name).ok())?, Tls::new(config, identity)?);
        // Without TCP's keepalive, whose packets would add to those of the protocol's own.
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        Ok(Self { server: config.cluster_url.clone(), route: proxy::route(proxy, tcp, &tls), tls })
    }

    pub async fn connect(&self) -> Result<Stream> {
        let stream = self.route.clone().oneshot(self.server.clone()).await.map_err(anyhow::Error::from_boxed);
        stream.map(TokioIo::new).with_context(|| format!("no answer from {}", self.server))
    }

    /// That to the server, or to the proxy.
    pub fn socket_of(stream: &Stream) -> &TcpStream {
        match stream.inner() {
            MaybeHttpsStream::Http(plain) => plain.inner(),
            MaybeHttpsStream::Https(tls) => tls.inner().get_ref().0.inner().inner(),
        }
    }

    /// A step of its own, since it blocks while a TPM signs.
    pub async fn start_tls(&self, stream: Stream, protocol: &[u8]) -> Result<TlsStream<Stream>> {
        self.tls.start(self.server.host().unwrap_or_default(), protocol, stream).await
    }
}
