//! A stand-in for a box's API server, where a test is about the way there. It says who it is.

use std::{io, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{ServerConfig, crypto::aws_lc_rs, pki_types::PrivateKeyDer};
use serde_json::json;
use testbed::RUNTIME;
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
};
use tokio_rustls::TlsAcceptor;

use crate::{
    TestBox,
    http::{Exchange, Server},
};

pub struct StandIn {
    /// The CA of its certificate, in PEM.
    authority: String,
    _server: Server,
}

/// A server with a certificate for `name`, and its CA in PEM.
pub(crate) fn tls_for(name: &str) -> (TlsAcceptor, String) {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "lab CA");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.der().clone()], PrivateKeyDer::Pkcs8(key.serialize_der().into()));
    (TlsAcceptor::from(Arc::new(config.unwrap())), authority.pem())
}

impl StandIn {
    /// As Cluster API would store it, for an endpoint of this name.
    pub fn kubeconfig(&self, name: &str) -> String {
        let authority = BASE64_STANDARD.encode(&self.authority);
        let cluster =
            json!({ "server": format!("https://{name}:7445"), "certificate-authority-data": authority });
        json!({ "clusters": [{ "cluster": cluster }], "users": [{ "user": { "token": "any" } }] }).to_string()
    }
}

impl TestBox<'_> {
    /// On port 6443. `/endless` never ends, `/deaf` reads no body, and any other path gives the box's name.
    pub fn stand_in_api_server(&self, certified_name: &str) -> StandIn {
        let ((tls, authority), name, listener) =
            (tls_for(certified_name), self.name.clone(), self.listen(6443));
        listener.set_nonblocking(true).unwrap();
        let listener = RUNTIME.block_on(async { TcpListener::from_std(listener).unwrap() });
        StandIn {
            authority,
            _server: Server::start(listener, move |client| answer(client, tls.clone(), name.clone())),
        }
    }
}

async fn answer(client: TcpStream, tls: TlsAcceptor, name: String) -> io::Result<()> {
    let mut exchange = Exchange::read(tls.accept(client).await?).await?;
    if exchange.path() == "endless" {
        exchange.send_head("200 OK", "", 1 << 50).await?;
        loop {
            exchange.stream.write_all(&[b'x'; 16 << 10]).await?;
        }
    }
    if exchange.path() == "deaf" {
        return std::future::pending().await;
    }
    exchange.send_head("200 OK", "", name.len() as u64).await?;
    exchange.stream.write_all(name.as_bytes()).await?;
    exchange.close().await
}
