//! The bytes of one TCP connection, on one stream of a link.

use std::{future::poll_fn, time::Duration};

use anyhow::{Context, Result};
use bytes::{Bytes, BytesMut};
use h2::{RecvStream, SendStream};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};

/// What one stream may have under way. With 100 ms of delay, that is about 30 MB/s.
pub const STREAM_WINDOW: u32 = 4 << 20;
/// The same for all streams of a link together.
pub const LINK_WINDOW: u32 = 64 << 20;
pub const MAX_STREAMS: u32 = 256;
/// What one stream may queue ahead of the others.
pub const SEND_BUFFER: usize = 64 << 10;
/// An idle stream holds this much.
const SHORTEST_READ: usize = 2 << 10;
const PROBE_EVERY: Duration = Duration::from_secs(10);

/// Both halves of a stream that the agent has accepted.
pub struct Pipe {
    pub sender: SendStream<Bytes>,
    pub receiver: RecvStream,
}

/// Told what passes through a pipe.
pub trait Observer {
    fn sent(&self, _bytes: usize) {}
    fn received(&self, _bytes: usize) {}
    /// So much has arrived that the connection has not taken yet.
    fn holds(&self, bytes: usize);
}

/// The kernel would queue megabytes of one stream, and a report behind them would wait for a slow line to send all that.
pub fn keep_the_queue_short(socket: &TcpStream) {
    let _ = socket.set_nodelay(true);
    #[cfg(target_os = "linux")]
    let _ = SockRef::from(socket).set_tcp_notsent_lowat(32 << 10);
}

/// A peer that has lost its power sends no reset. Without this, an idle connection to it would last for ever.
pub fn notice_a_dead_peer(socket: &TcpStream) {
    let probes = TcpKeepalive::new().with_time(PROBE_EVERY).with_interval(PROBE_EVERY).with_retries(3);
    let _ = SockRef::from(socket).set_tcp_keepalive(&probes);
}

/// It waits for room, since h2 would buffer without limit for a peer that does not read.
pub async fn send_all(stream: &mut SendStream<Bytes>, mut bytes: Bytes) -> Result<()> {
    while !bytes.is_empty() {
        stream.reserve_capacity(bytes.len());
        if stream.capacity() == 0 {
            poll_fn(|context| stream.poll_capacity(context)).await.context("the link was closed")??;
        }
        stream.send_data(bytes.split_to(stream.capacity().min(bytes.len())), false)?;
    }
    Ok(())
}

impl Pipe {
    /// Returns when both directions have ended, or one has failed.
    pub async fn carry(
        self,
        connection: impl AsyncRead + AsyncWrite,
        observer: &impl Observer,
    ) -> Result<()> {
        let (reader, writer) = tokio::io::split(connection);
        tokio::try_join!(send(reader, self.sender, observer), receive(self.receiver, writer, observer))
            .map(drop)
    }
}

async fn send(
    mut from: impl AsyncRead + Unpin,
    mut to: SendStream<Bytes>,
    observer: &impl Observer,
) -> Result<()> {
    let mut size = SHORTEST_READ;
    loop {
        let mut buffer = Vec::with_capacity(size);
        let count = tokio::select! {
            biased;
            count = from.read_buf(&mut buffer) => count?,
            reset = poll_fn(|context| to.poll_reset(context)) => anyhow::bail!("the stream was reset: {reset:?}"),
        };
        if count == 0 {
            return Ok(to.send_data(Bytes::new(), true)?);
        }
        observer.sent(count);
        size = if count == size { SEND_BUFFER } else { SHORTEST_READ };
        send_all(&mut to, buffer.into()).await?;
    }
}

/// It takes each frame at once, even for a reader that stalls: h2 ends a link on which many small ones lie unread.
/// The stream's window bounds what is held.
async fn receive(
    mut from: RecvStream,
    mut to: impl AsyncWrite + Unpin,
    observer: &impl Observer,
) -> Result<()> {
    let (mut held, mut is_open) = (BytesMut::new(), true);
    while is_open || !held.is_empty() {
        tokio::select! {
            biased;
            frame = from.data(), if is_open => match frame.transpose()? {
                Some(frame) => held.extend_from_slice(&frame),
                None => is_open = false,
            },
            written = to.write_buf(&mut held), if !held.is_empty() => {
                let count = written?;
                anyhow::ensure!(count > 0, "the connection takes no more");
                observer.received(count);
                from.flow_control().release_capacity(count)?;
                if held.is_empty() {
                    held = BytesMut::new();
                }
            }
        }
        observer.holds(held.len());
    }
    Ok(to.shutdown().await?)
}
