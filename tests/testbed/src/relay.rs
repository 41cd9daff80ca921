//! A TCP relay on loopback: a Service in front of replicas, or a link that dies at a chosen moment.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::{JoinHandle, JoinSet},
};

use crate::RUNTIME;

#[derive(Default)]
struct State {
    backends: Vec<u16>,
    connections: usize,
    bytes: usize,
    /// How many more packets get through; `None` for all.
    packets_left: Option<usize>,
    has_lost_a_packet: bool,
    /// Once so many bytes have passed in all, each connection is closed.
    hang_up_at: Option<usize>,
    /// So many of the first connections are forgotten.
    forgotten: usize,
    delay: Duration,
}

pub struct Relay {
    pub port: u16,
    state: Arc<Mutex<State>>,
    task: JoinHandle<()>,
}

impl Relay {
    pub fn start(port: u16, backends: &[u16]) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind(("127.0.0.1", port))).unwrap();
        let state = Arc::new(Mutex::new(State { backends: backends.into(), ..State::default() }));
        let shared = state.clone();
        let task = RUNTIME.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(connect(client, shared.clone()));
            }
        });
        Self { port, state, task }
    }

    /// New connections go to these ports in turn. Open ones stay, as they do under kube-proxy.
    pub fn route_to(&self, backends: &[u16]) {
        self.state.lock().unwrap().backends = backends.into();
    }

    /// After this many packets, in either direction, the rest are lost without a sign.
    pub fn die_after(&self, packets: Option<usize>) {
        let mut state = self.state.lock().unwrap();
        (state.packets_left, state.has_lost_a_packet) = (packets, false);
    }

    /// After this many more bytes, each connection is closed at its next packet.
    pub fn hang_up_after(&self, bytes: Option<usize>) {
        let mut state = self.state.lock().unwrap();
        (state.hang_up_at, state.has_lost_a_packet) = (bytes.map(|bytes| state.bytes + bytes), false);
    }

    /// The open connections lose all from now on, also their end. New ones work.
    pub fn forget_connections(&self) {
        let mut state = self.state.lock().unwrap();
        state.forgotten = state.connections;
    }

    /// Holds each packet back this long.
    pub fn delay_by(&self, delay: Duration) {
        self.state.lock().unwrap().delay = delay;
    }

    /// In both directions, without the headers of TCP and IP.
    pub fn bytes(&self) -> usize {
        self.state.lock().unwrap().bytes
    }

    pub fn has_died(&self) -> bool {
        self.state.lock().unwrap().has_lost_a_packet
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn connect(mut client: TcpStream, state: Arc<Mutex<State>>) -> std::io::Result<()> {
    let (number, port) = {
        let mut state = state.lock().unwrap();
        state.connections += 1;
        (state.connections, state.backends[state.connections % state.backends.len()])
    };
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let pass = |from, to| copy(from, to, number, &state);
    tokio::try_join!(pass(from_client, to_server), pass(from_server, to_client)).map(drop)
}

async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    number: usize,
    state: &Mutex<State>,
) -> std::io::Result<()> {
    let mut packet = vec![0; 64 * 1024];
    loop {
        let read = from.read(&mut packet).await;
        if number <= state.lock().unwrap().forgotten {
            return std::future::pending().await;
        }
        let length @ 1.. = read? else { return to.shutdown().await };
        let delay = state.lock().unwrap().delay;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        let is_lost = {
            let mut state = state.lock().unwrap();
            if state.hang_up_at.is_some_and(|limit| state.bytes >= limit) {
                state.has_lost_a_packet = true;
                return Err(std::io::ErrorKind::ConnectionReset.into());
            }
            state.bytes += length;
            state.has_lost_a_packet |= state.packets_left == Some(0);
            state.packets_left = state.packets_left.map(|left| left.saturating_sub(1));
            state.has_lost_a_packet
        };
        if !is_lost {
            to.write_all(&packet[..length]).await?;
        }
    }
}
