//! Lines of JSON on one stream of a link. `api::link` has the messages.

use anyhow::{Context, Result};
use axum::body::Bytes;
use h2::{RecvStream, SendStream};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::timeout;

use super::pipe;
use crate::api::link::SILENCE_LIMIT;

#[derive(Debug, thiserror::Error)]
#[error("a message is longer than {0} bytes")]
pub struct TooLarge(usize);

/// Cuts what arrives into messages.
pub struct Lines {
    buffer: Vec<u8>,
    /// So much of the buffer has no line break, and a trickle of bytes must not have it searched again.
    searched: usize,
    max_bytes: usize,
}

impl Lines {
    pub fn new(max_bytes: usize) -> Self {
        Self { buffer: Vec::new(), searched: 0, max_bytes }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    /// `None` until a whole message is there.
    pub fn pop<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let end = memchr::memchr(b'\n', &self.buffer[self.searched..]).map(|place| self.searched + place);
        self.searched = end.unwrap_or(self.buffer.len());
        anyhow::ensure!(self.searched <= self.max_bytes, TooLarge(self.max_bytes));
        let Some(end) = end else { return Ok(None) };
        // An idle link keeps no buffer.
        let rest = self.buffer.split_off(end + 1);
        let line = std::mem::replace(&mut self.buffer, rest);
        self.searched = 0;
        serde_json::from_slice(&line).context("a message cannot be read").map(Some)
    }
}

pub struct Receiver {
    stream: RecvStream,
    lines: Lines,
}

impl Receiver {
    pub fn new(stream: RecvStream, max_bytes: usize) -> Self {
        Self { stream, lines: Lines::new(max_bytes) }
    }

    /// Nothing is lost if this is cancelled.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        loop {
            if let Some(message) = self.lines.pop()? {
                return Ok(message);
            }
            let bytes = self.stream.data().await.context("the link was closed")??;
            self.stream.flow_control().release_capacity(bytes.len())?;
            self.lines.push(&bytes);
        }
    }
}

pub struct Sender(pub SendStream<Bytes>);

impl Sender {
    pub async fn send(&mut self, message: impl Serialize) -> Result<()> {
        let mut line = serde_json::to_vec(&message)?;
        drop(message);
        line.push(b'\n');
        let sent = timeout(SILENCE_LIMIT, pipe::send_all(&mut self.0, line.into())).await;
        sent.context("the other side of the link does not read")?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_are_the_same_however_their_bytes_are_cut() {
        for size in 1..12 {
            let (mut lines, mut read) = (Lines::new(4), Vec::new());
            for piece in b"1234\n5\n67\n8".chunks(size) {
                lines.push(piece);
                read.extend(std::iter::from_fn(|| lines.pop::<u32>().unwrap()));
            }
            assert_eq!(read, [1234, 5, 67]);
        }
    }

    #[test]
    fn a_long_message_is_refused_whether_or_not_it_has_ended() {
        for bytes in [&b"12345"[..], b"12345\n"] {
            let mut lines = Lines::new(4);
            lines.push(bytes);
            assert!(lines.pop::<u32>().unwrap_err().is::<TooLarge>());
        }
    }
}
