//! An HTTP and SOCKS5 proxy on loopback that wants a password. Whatever is asked for, it leads to one loopback port.

use std::{
    io,
    sync::{Arc, Mutex},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use testbed::RUNTIME;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::{JoinHandle, JoinSet},
};

pub const PASSWORD: &str = "pr0xy-s3cr3t";

pub struct Proxy {
    port: u16,
    asked: Arc<Mutex<Vec<String>>>,
    task: JoinHandle<()>,
}

impl Proxy {
    pub fn to(backend: u16) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (port, asked) = (listener.local_addr().unwrap().port(), Arc::<Mutex<Vec<String>>>::default());
        let log = asked.clone();
        let task = RUNTIME.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((mut client, _)) = listener.accept().await {
                let log = log.clone();
                connections.spawn(async move {
                    let host = match client.read_u8().await? {
                        5 => socks(&mut client).await?,
                        _ => tunnel(&mut client).await?,
                    };
                    log.lock().unwrap().push(host);
                    let mut server = TcpStream::connect(("127.0.0.1", backend)).await?;
                    tokio::io::copy_bidirectional(&mut client, &mut server).await
                });
            }
        });
        Self { port, asked, task }
    }

    pub fn url(&self, scheme: &str) -> String {
        format!("{scheme}://me:{PASSWORD}@127.0.0.1:{}", self.port)
    }

    /// The hosts that were asked for since the last call.
    pub fn take_asked(&self) -> Vec<String> {
        std::mem::take(&mut self.asked.lock().unwrap())
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn tunnel(client: &mut TcpStream) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(client.read_u8().await?.into());
    }
    if !head.contains(&BASE64_STANDARD.encode(format!("me:{PASSWORD}"))) {
        client.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n").await?;
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    Ok(head.split([' ', ':']).nth(1).unwrap().into())
}

/// RFC 1928 and 1929, for a host that is given by name.
async fn socks(client: &mut TcpStream) -> io::Result<String> {
    let _methods = counted(client).await?;
    client.write_all(&[5, 2]).await?;
    let (_version, _user, password) =
        (client.read_u8().await?, counted(client).await?, counted(client).await?);
    client.write_all(&[1, u8::from(password != PASSWORD)]).await?;
    let (_command, host, _port) =
        (client.read_u32().await?, counted(client).await?, client.read_u16().await?);
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    Ok(host)
}

async fn counted(client: &mut TcpStream) -> io::Result<String> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(String::from_utf8_lossy(&bytes).into())
}
