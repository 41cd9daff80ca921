//! The streams of one link that lead to its box's API server.

use std::{sync::Arc, time::Duration};

use axum::http::{Request, StatusCode};
use bytes::Bytes;
use h2::client::SendRequest;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    api::link::{API_SERVER, MACHINE},
    link::pipe::Pipe,
};

/// What a box sent before it heard of a stream's end has arrived by then.
const LAST_BYTES: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Streams(Mutex<Use>);

#[derive(Default)]
struct Use {
    /// Set while the Host accepts the link's certificate.
    opener: Option<SendRequest<Bytes>>,
    open: usize,
    last_ended: Option<Instant>,
}

/// Counts as an open stream until it is dropped.
pub struct InUse(Arc<Streams>);

impl Streams {
    pub fn set_opener(&self, opener: Option<SendRequest<Bytes>>) {
        self.0.lock().opener = opener;
    }

    /// Whether the box has a reason to send more than messages.
    pub fn are_in_use(&self) -> bool {
        let state = self.0.lock();
        state.open > 0 || state.last_ended.is_some_and(|time| time.elapsed() < LAST_BYTES)
    }

    /// `None` unless the agent runs the control-plane Machine `id` behind this tunnel name, and reaches its API server.
    pub async fn open(self: Arc<Self>, name: &str, id: &str) -> Option<(Pipe, InUse)> {
        let opener = {
            let mut state = self.0.lock();
            let opener = state.opener.clone()?;
            state.open += 1;
            opener
        };
        let in_use = InUse(self);
        let request =
            Request::post(format!("https://{name}{API_SERVER}")).header(MACHINE, id).body(()).ok()?;
        let (response, sender) = opener.ready().await.ok()?.send_request(request, false).ok()?;
        let response = response.await.ok().filter(|response| response.status() == StatusCode::OK)?;
        Some((Pipe { sender, receiver: response.into_body() }, in_use))
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        state.open -= 1;
        state.last_ended = Some(Instant::now());
    }
}
