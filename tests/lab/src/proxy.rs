//! An HTTP proxy with a password, as a box's only way to the gateway.

use std::{
    io,
    net::Ipv4Addr,
    sync::{Arc, Mutex},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use tokio::{
    io::{AsyncWriteExt, copy_bidirectional},
    net::TcpStream,
};

use crate::{
    Lab, TestBox,
    http::{Exchange, Server},
};

const USER: &str = "box";
/// With characters that mean something in a URL, a shell and a unit file.
const PASSWORD: &str = "lab@proxy$word7";

/// Dropping it gives the box its direct way back.
pub struct Proxy<'a> {
    /// With the user and the percent-encoded password.
    pub url: String,
    pub password: String,
    state: Arc<State>,
    table: String,
    lab: &'a Lab,
    _server: Server,
}

struct State {
    gateway: Ipv4Addr,
    /// All that the gateway goes by.
    names: [String; 3],
    targets: Mutex<Vec<String>>,
}

impl Lab {
    /// From now on the box can open no TCP connection to the gateway, but to this proxy and to DNS.
    pub fn proxy_only(&self, host: &TestBox<'_>) -> Proxy<'_> {
        let (listener, address) = self.listen();
        let table = format!("inet proxy_{}_{}", self.bridge, address.port());
        let rules = format!(
            "add table {table}
             add chain {table} input {{ type filter hook input priority 0; }}
             add rule {table} input ip saddr {} tcp flags & (syn | ack) == syn tcp dport != {{ 53, {} }} \
             reject with tcp reset\n",
            host.address,
            address.port()
        );
        self.sandbox.task("nft", "-f -").stdin(rules).run().ok();
        let names = [self.gateway.to_string(), Self::GATEWAY_NAME.into(), self.registry_name()];
        let state = Arc::new(State { gateway: self.gateway, names, targets: Mutex::default() });
        let shared = state.clone();
        Proxy {
            url: format!("http://{USER}:{}@{address}", PASSWORD.replace('@', "%40").replace('$', "%24")),
            password: PASSWORD.into(),
            state,
            table,
            lab: self,
            _server: Server::start(listener, move |client| forward(client, shared.clone())),
        }
    }
}

impl Proxy<'_> {
    /// The `host:port` of every request so far, refused ones too.
    pub fn targets(&self) -> Vec<String> {
        self.state.targets.lock().unwrap().clone()
    }
}

impl Drop for Proxy<'_> {
    fn drop(&mut self) {
        let _ = self.lab.sandbox.task("nft", &format!("delete table {}", self.table)).run();
    }
}

async fn forward(client: TcpStream, state: Arc<State>) -> io::Result<()> {
    let mut exchange = Exchange::read(client).await?;
    let target = exchange.target.trim_start_matches("http://").to_owned();
    let (authority, path) = target.split_once('/').unwrap_or((&target, ""));
    let (host, port) = authority.rsplit_once(':').unwrap_or((authority, "80"));
    state.targets.lock().unwrap().push(format!("{host}:{port}"));

    let credentials = format!("Basic {}", BASE64_STANDARD.encode(format!("{USER}:{PASSWORD}")));
    if exchange.header("proxy-authorization") != Some(&credentials) {
        let challenge = "Proxy-Authenticate: Basic realm=\"lab\"\r\n";
        exchange.send_head("407 Proxy Authentication Required", challenge, 0).await?;
        return exchange.close().await;
    }
    let Some(port) = port.parse::<u16>().ok().filter(|_| state.names.iter().any(|name| name == host)) else {
        exchange.send_head("403 Forbidden", "", 0).await?;
        return exchange.close().await;
    };
    let Ok(mut server) = TcpStream::connect((state.gateway, port)).await else {
        exchange.send_head("502 Bad Gateway", "", 0).await?;
        return exchange.close().await;
    };
    server.set_nodelay(true)?;
    if exchange.method == "CONNECT" {
        exchange.stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    } else {
        let mut head = format!("{} /{path} HTTP/1.1\r\nconnection: close\r\n", exchange.method);
        for (name, value) in &exchange.headers {
            if name != "connection" && !name.starts_with("proxy-") {
                head += &format!("{name}: {value}\r\n");
            }
        }
        server.write_all((head + "\r\n").as_bytes()).await?;
    }
    copy_bidirectional(&mut exchange.stream, &mut server).await.map(drop)
}
