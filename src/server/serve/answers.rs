//! Answers that wait for their client to read them.
//!
//! An HTTP/2 client can keep its window closed, and hyper then holds each answer for as long as the connection
//! lives. So an answer has a deadline and counts against a budget. Past either, its connection is closed.

use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use http_body_util::BodyExt;
use tokio::{sync::oneshot, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::server::limiter::Limiter;

const BUDGET: usize = 16 << 20;
/// What hyper keeps for a stream, beside the answer itself.
const OVERHEAD: usize = 4 << 10;
/// The API server waits no longer.
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Answers(Limiter);

impl Default for Answers {
    fn default() -> Self {
        Self(Limiter::new(BUDGET))
    }
}

/// hyper drops these bytes once it has sent the last of them, which is the only sign that it has.
struct Unsent {
    bytes: Bytes,
    _on_drop: oneshot::Sender<()>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Answers {
    /// The same body. `close` is cancelled if it is not sent in time, or must make room for newer ones.
    pub async fn watch(&self, body: Body, close: CancellationToken) -> Result<Body, axum::Error> {
        // Every route answers from memory, so this neither waits nor copies.
        let bytes = body.collect().await?.to_bytes();
        let (permit, eviction) = self.0.take(bytes.len() + OVERHEAD, Instant::now());
        let (_on_drop, sent) = oneshot::channel();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = sent => {}
                _ = eviction => close.cancel(),
                () = sleep(TIMEOUT) => close.cancel(),
            }
            drop(permit);
        });
        Ok(Bytes::from_owner(Unsent { bytes, _on_drop }).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_unread_answer_loses_its_connection_to_a_newer_one_and_a_sent_one_does_not() {
        let answers = Answers::default();
        let [sent, unread, newest] = [(); 3].map(|()| CancellationToken::new());
        let large = async |close: &CancellationToken| {
            answers.watch(vec![0; BUDGET / 2 + 1].into(), close.clone()).await.unwrap()
        };
        drop(large(&sent).await);
        let _held = (large(&unread).await, large(&newest).await);
        // The watchers run on this thread.
        for _ in 0..10 {
            tokio::task::yield_now().await;
        }
        assert_eq!([sent, unread, newest].map(|close| close.is_cancelled()), [false, true, false]);
    }
}
