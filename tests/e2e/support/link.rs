//! The gateway's port and the link by hand, for what no agent or gateway of this release would send.

use std::{io, net::Ipv4Addr, sync::Arc};

use axum::{body::Bytes, http::Response};
use h2::{RecvStream, SendStream};
use rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::{Value, json};
use testbed::{Door, Site, merged, text};
use tokio::{
    net::{TcpSocket, TcpStream},
    task::JoinHandle,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::disk::state;

pub const PROTOCOL: &str = "hostgate/1";

/// It dials from 127.0.0.2, so that the gateway can tell it from the agents.
#[derive(Clone)]
pub struct Caller {
    config: ClientConfig,
    port: u16,
}

impl Caller {
    /// With `machine`, it has the certificate of that box.
    pub fn new(site: &Site<'_>, machine: Option<&str>) -> Self {
        let [authority, _] = site.hostgate.authority(Door::Gateway);
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(authority.as_bytes()).unwrap()).unwrap();
        let builder = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots);
        let config = match machine.map(|machine| state(site, machine)["current"].take()) {
            None => builder.with_no_client_auth(),
            Some(own) => {
                let certificate = CertificateDer::from_pem_slice(text(&own["certificate"]).as_bytes());
                let key = PrivateKeyDer::from_pem_slice(text(&own["key"]).as_bytes());
                builder.with_client_auth_cert(vec![certificate.unwrap()], key.unwrap()).unwrap()
            }
        };
        Self { config, port: site.hostgate.gateway_port }
    }

    pub async fn tcp(&self) -> io::Result<TcpStream> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::new(127, 0, 0, 2), 0).into())?;
        let stream = socket.connect((Ipv4Addr::LOCALHOST, self.port).into()).await?;
        stream.set_nodelay(true).map(|()| stream)
    }

    pub async fn tls(&self, protocol: &str) -> io::Result<TlsStream<TcpStream>> {
        let mut config = self.config.clone();
        config.alpn_protocols = vec![protocol.into()];
        TlsConnector::from(Arc::new(config)).connect(Ipv4Addr::LOCALHOST.into(), self.tcp().await?).await
    }

    /// The agent's end of a link that has been welcomed. The task ends when the connection does.
    pub async fn link(&self) -> (Messages, JoinHandle<()>) {
        // So small a window is soon full, if the test does not read.
        let stream = self.tls(PROTOCOL).await.unwrap();
        let mut connection =
            h2::server::Builder::new().initial_window_size(1024).handshake(stream).await.unwrap();
        let (request, mut respond) = connection.accept().await.unwrap().unwrap();
        let sender = respond.send_response(Response::new(()), false).unwrap();
        let task = tokio::spawn(async move { while let Some(Ok(_)) = connection.accept().await {} });
        let mut messages = Messages::new(sender, request.into_body());
        messages.next_of("welcome").await;
        (messages, task)
    }
}

/// The message with a report that has this change.
pub fn report(change: Value) -> Value {
    let report = json!({"time": jiff::Timestamp::now(), "agentVersion": "0.2.0", "agent": {}});
    json!({"type": "report", "report": merged(report, change)})
}

/// Either end of the stream that carries lines of JSON.
pub struct Messages {
    sender: SendStream<Bytes>,
    receiver: RecvStream,
    unread: Vec<u8>,
}

impl Messages {
    pub fn new(sender: SendStream<Bytes>, receiver: RecvStream) -> Self {
        Self { sender, receiver, unread: Vec::new() }
    }

    /// Whether the stream is still open.
    pub fn send_text(&mut self, text: impl Into<String>) -> bool {
        self.sender.send_data(text.into().into(), false).is_ok()
    }

    #[track_caller]
    pub fn send(&mut self, message: Value) {
        assert!(self.send_text(format!("{message}\n")), "the link has ended");
    }

    pub async fn next(&mut self) -> Value {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                return serde_json::from_slice(self.unread.drain(..=end).as_slice()).unwrap();
            }
            let data = tokio::time::timeout(std::time::Duration::from_secs(90), self.receiver.data()).await;
            let bytes = data.expect("no message came").expect("the link has ended").unwrap();
            self.receiver.flow_control().release_capacity(bytes.len()).unwrap();
            self.unread.extend(bytes);
        }
    }

    /// Skips messages of other types, but for a refusal.
    pub async fn next_of(&mut self, kind: &str) -> Value {
        loop {
            let message = self.next().await;
            if message["type"] == kind {
                return message;
            }
            assert_ne!(message["type"], "refused", "{message}");
        }
    }
}
