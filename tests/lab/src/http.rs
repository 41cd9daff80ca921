//! Just enough HTTP for the gateway's servers, which must also be able to break off in the middle of a body.

use std::{
    io::{self, SeekFrom},
    path::Path,
};

use testbed::RUNTIME;
use tokio::{
    fs::File,
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncSeekExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::{JoinHandle, JoinSet},
};

/// Dropping it ends its connections too.
pub struct Server(JoinHandle<()>);

impl Server {
    pub fn start<F>(listener: TcpListener, answer: impl Fn(TcpStream) -> F + Send + 'static) -> Self
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        Self(RUNTIME.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let _ = client.set_nodelay(true);
                connections.spawn(answer(client));
            }
        }))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// The one request of a connection, and its answer.
pub struct Exchange<S> {
    pub method: String,
    pub target: String,
    /// With names in lower case.
    pub headers: Vec<(String, String)>,
    pub stream: BufReader<S>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Exchange<S> {
    pub async fn read(stream: S) -> io::Result<Self> {
        let mut lines = BufReader::new(stream).lines();
        let first = lines.next_line().await?.unwrap_or_default();
        let [method, target, _] = first.split(' ').collect::<Vec<_>>()[..] else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        let mut headers = Vec::new();
        while let Some((name, value)) = lines.next_line().await?.unwrap_or_default().split_once(':') {
            headers.push((name.to_lowercase(), value.trim().into()));
        }
        Ok(Self { method: method.into(), target: target.into(), headers, stream: lines.into_inner() })
    }

    pub fn header(&self, wanted: &str) -> Option<&str> {
        self.headers.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str())
    }

    /// Decoded, relative, and with no part that leads upwards.
    pub fn path(&self) -> String {
        let mut pieces = self.target.split('?').next().unwrap_or_default().split('%');
        let mut path = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            match piece.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
                Some(byte) => path += &format!("{}{}", char::from(byte), &piece[2..]),
                None => path += &format!("%{piece}"),
            }
        }
        path.split('/').filter(|part| !["", ".", ".."].contains(part)).collect::<Vec<_>>().join("/")
    }

    /// The first and the last byte that are asked for.
    pub fn range(&self) -> Option<(u64, u64)> {
        let (first, last) = self.header("range")?.strip_prefix("bytes=")?.split_once('-')?;
        Some((first.parse().ok()?, if last.is_empty() { u64::MAX } else { last.parse().ok()? }))
    }

    /// Each of `headers` ends in CRLF.
    pub async fn send_head(&mut self, status: &str, headers: &str, length: u64) -> io::Result<()> {
        let head =
            format!("HTTP/1.1 {status}\r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n");
        self.stream.write_all(head.as_bytes()).await
    }

    /// Announces all that is asked for, and sends at most `limit` bytes of it.
    pub async fn send_file(&mut self, path: &Path, headers: &str, limit: u64) -> io::Result<()> {
        if !path.is_file() {
            return self.send_head("404 Not Found", "", 0).await;
        }
        let mut file = File::open(path).await?;
        let size = file.metadata().await?.len();
        let (status, range, start, length) = match self.range() {
            None => ("200 OK", "Accept-Ranges: bytes".into(), 0, size),
            Some((first, last)) if first >= size || first > last => {
                ("416 Range Not Satisfiable", format!("Content-Range: bytes */{size}"), 0, 0)
            }
            Some((first, last)) => {
                let last = last.min(size - 1);
                (
                    "206 Partial Content",
                    format!("Content-Range: bytes {first}-{last}/{size}"),
                    first,
                    last + 1 - first,
                )
            }
        };
        self.send_head(status, &format!("{headers}{range}\r\n"), length).await?;
        if self.method != "HEAD" {
            file.seek(SeekFrom::Start(start)).await?;
            let mut body = BufReader::with_capacity(1 << 20, file.take(length.min(limit)));
            tokio::io::copy_buf(&mut body, &mut self.stream).await?;
        }
        Ok(())
    }

    pub async fn await_hang_up(mut self) -> io::Result<()> {
        tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await.map(drop)
    }

    /// Closing with unread input would reset the connection, and lose the end of the answer.
    pub async fn close(mut self) -> io::Result<()> {
        self.stream.shutdown().await?;
        self.await_hang_up().await
    }
}
