//! The one place that a link's streams can lead to: this box's own API server, while it runs a control-plane Machine.
//!
//! The port comes from the box's own journal. A stream names no address.

use std::{net::Ipv4Addr, sync::Arc};

use axum::http::{Request, Response, StatusCode};
use bytes::Bytes;
use h2::{RecvStream, server::SendResponse};
use tokio::{net::TcpStream, sync::watch};

use crate::{
    api::{
        link::{API_SERVER, MACHINE},
        site::Tunnel,
    },
    link::{
        buffers::Buffers,
        pipe::{self, Pipe},
    },
};

/// The Machine that the door is open for.
#[derive(Clone, Debug, PartialEq)]
pub struct Opening {
    /// The id of its claim.
    pub id: String,
    pub tunnel: Tunnel,
}

#[derive(Clone, Default)]
pub struct Door {
    opening: watch::Sender<Option<Opening>>,
    buffers: Arc<Buffers<()>>,
}

impl Opening {
    fn admits<B>(&self, request: &Request<B>) -> bool {
        self.tunnel.is_control_plane
            && request.uri().path() == API_SERVER
            && request.uri().host() == Some(&self.tunnel.name)
            && request.headers().get(MACHINE).is_some_and(|id| *id == *self.id)
    }
}

impl Door {
    /// A change ends the streams that are open.
    pub fn set(&self, opening: Option<Opening>) {
        self.opening.send_if_modified(|known| std::mem::replace(known, opening.clone()) != opening);
    }

    /// Any other stream is not found, as one of a later release must be.
    pub async fn serve(self, request: Request<RecvStream>, mut respond: SendResponse<Bytes>) -> Option<()> {
        let mut changes = self.opening.subscribe();
        let opening = changes.borrow().clone().filter(|opening| opening.admits(&request));
        let mut answer = |status: StatusCode| {
            let response = Response::builder().status(status).body(()).ok()?;
            respond.send_response(response, status != StatusCode::OK).ok()
        };
        let Some(opening) = opening else { return answer(StatusCode::NOT_FOUND).map(drop) };
        let Ok(server) = TcpStream::connect((Ipv4Addr::LOCALHOST, opening.tunnel.api_server_port)).await
        else {
            return answer(StatusCode::BAD_GATEWAY).map(drop);
        };
        pipe::keep_the_queue_short(&server);
        let pipe = Pipe { sender: answer(StatusCode::OK)?, receiver: request.into_body() };
        let buffer = self.buffers.add(());
        tokio::select! {
            carried = pipe.carry(server, &buffer) => carried.ok(),
            () = buffer.cut.cancelled() => None,
            _ = changes.changed() => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_must_name_this_boxs_own_cluster_and_machine_and_a_worker_takes_none() {
        let admits = |is_control_plane, url: &str, id: &str| {
            let tunnel = Tunnel { name: "own.svc".into(), api_server_port: 6443, is_control_plane };
            Opening { id: "1".into(), tunnel }
                .admits(&Request::post(url).header(MACHINE, id).body(()).unwrap())
        };
        assert!(admits(true, "https://own.svc/api-server", "1"));
        assert!(!admits(false, "https://own.svc/api-server", "1"));
        assert!(!admits(true, "https://own.svc/api-server", "2"));
        assert!(!admits(true, "https://other.svc/api-server", "1"));
        assert!(!admits(true, "https://own.svc/ssh", "1"));
    }
}
