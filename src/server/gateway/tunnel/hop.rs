//! Asks another replica for a stream on a link that it holds.
//!
//! That needs no proof of who asks: the other replica goes by its own caches, and gives what a server name would.

use std::{net::SocketAddr, time::Duration};

use axum::http::{
    Request, StatusCode,
    header::{CONNECTION, HOST, UPGRADE},
};
use hyper::{client::conn::http1, upgrade::Upgraded};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpStream, time::timeout};

use crate::{
    api::tunnel::{self, Ask},
    link::pipe,
};

/// A Pod that is gone does not even refuse.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn open(replica: SocketAddr, ask: &Ask) -> Option<TokioIo<Upgraded>> {
    let socket = timeout(CONNECT_TIMEOUT, TcpStream::connect(replica)).await.ok()?.ok()?;
    pipe::keep_the_queue_short(&socket);
    pipe::notice_a_dead_peer(&socket);
    let (mut sender, connection) = http1::handshake(TokioIo::new(socket)).await.ok()?;
    let request = Request::get(ask.path())
        .header(HOST, tunnel::SERVICE)
        .header(CONNECTION, "upgrade")
        .header(UPGRADE, tunnel::UPGRADE);
    let response = sender.send_request(request.body(String::new()).ok()?);
    let upgraded = async {
        let response = response.await.ok().filter(|it| it.status() == StatusCode::SWITCHING_PROTOCOLS);
        hyper::upgrade::on(response.ok_or(())?).await.map_err(drop)
    };
    let connection = async { connection.with_upgrades().await.map_err(drop) };
    tokio::try_join!(upgraded, connection).ok().map(|(upgraded, ())| TokioIo::new(upgraded))
}
