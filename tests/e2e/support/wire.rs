//! Raw HTTP over TLS to the webhook port, for what an API server would never send.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpStream,
    sync::Arc,
    time::Duration,
};

use axum::body::Bytes;
use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned,
    pki_types::{CertificateDer, pem::PemObject},
};
use serde_json::{Value, json};
use testbed::{Installation, MUTATING, text};
use tokio::task::JoinHandle;
use tokio_rustls::TlsConnector;

/// The review of a create.
pub fn review(cluster: Value) -> Value {
    let kind = json!({"group": "cluster.x-k8s.io", "version": "v1beta2", "kind": "Cluster"});
    let request = json!({
        "uid": "1", "kind": kind, "operation": "CREATE", "userInfo": {"username": "u"}, "object": cluster,
    });
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
}

/// Trusts what the API server trusts at this moment.
pub struct Dialer {
    config: Arc<ClientConfig>,
    name: &'static str,
    port: u16,
}

impl Dialer {
    pub fn new(hostgate: &Installation) -> Self {
        let client = hostgate.plane.admin.get(MUTATING)["webhooks"][0]["clientConfig"].take();
        let bundle = BASE64_STANDARD.decode(text(&client["caBundle"])).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&bundle).map(Result::unwrap));
        let builder =
            ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let config = builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth()
            .into();
        let name = if client["url"].is_string() { "127.0.0.1" } else { "hostgate.hostgate-system.svc" };
        Self { config, name, port: hostgate.port }
    }

    pub fn tcp(&self) -> TcpStream {
        let stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream.set_nodelay(true).and(stream.set_read_timeout(Some(Duration::from_secs(60)))).unwrap();
        stream
    }

    /// An HTTP/2 client that lets the server send no body. The task ends when the connection does.
    pub async fn with_a_closed_window(&self) -> (h2::client::SendRequest<Bytes>, JoinHandle<()>) {
        let mut config = ClientConfig::clone(&self.config);
        config.alpn_protocols = vec![b"h2".into()];
        let tcp = tokio::net::TcpStream::connect(("127.0.0.1", self.port)).await.unwrap();
        let tls =
            TlsConnector::from(Arc::new(config)).connect(self.name.try_into().unwrap(), tcp).await.unwrap();
        let (sender, connection) =
            h2::client::Builder::new().initial_window_size(0).handshake(tls).await.unwrap();
        (sender, tokio::spawn(async { drop(connection.await) }))
    }

    pub fn dial(&self) -> Wire {
        let tls = ClientConnection::new(self.config.clone(), self.name.try_into().unwrap()).unwrap();
        Wire(BufReader::new(StreamOwned::new(tls, self.tcp())))
    }
}

pub struct Wire(BufReader<StreamOwned<ClientConnection, TcpStream>>);

impl Wire {
    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.get_mut().write_all(bytes).and_then(|()| self.0.get_mut().flush())
    }

    pub fn announce(&mut self, path: &str, length: usize) -> io::Result<()> {
        let head =
            format!("POST {path}?timeout=10s HTTP/1.1\r\nhost: hostgate\r\ncontent-length: {length}\r\n\r\n");
        self.send(head.as_bytes())
    }

    /// The status and the body.
    pub fn response(&mut self) -> io::Result<(u16, String)> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if self.0.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap_or("0");
        let mut body = vec![0; length.parse().unwrap()];
        self.0.read_exact(&mut body)?;
        Ok((head[9..12].parse().unwrap(), String::from_utf8(body).unwrap()))
    }

    pub fn post(&mut self, path: &str, body: &[u8]) -> io::Result<(u16, String)> {
        self.announce(path, body.len()).and_then(|()| self.send(body)).and_then(|()| self.response())
    }

    /// Has a good review answered, and returns the server's certificate.
    pub fn check(&mut self) -> io::Result<Vec<u8>> {
        let (code, body) =
            self.post("/mutate-cluster", review(json!({"metadata": {}})).to_string().as_bytes())?;
        assert!(code == 200 && body.contains("JSONPatch"), "{code} {body}");
        Ok(self.0.get_ref().conn.peer_certificates().unwrap()[0].to_vec())
    }
}
