//! A TCP load balancer on the gateway.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use testbed::RUNTIME;
use tokio::{
    io::copy_bidirectional,
    net::TcpStream,
    task::{JoinHandle, JoinSet},
    time::timeout,
};

use crate::Lab;

/// It stays with a backend while that accepts connections, so an API server that is still starting gets none.
pub struct Balancer {
    pub address: SocketAddr,
    backends: Arc<Mutex<Vec<SocketAddr>>>,
    task: JoinHandle<()>,
}

impl Lab {
    pub fn balancer(&self) -> Balancer {
        let (listener, address) = self.listen();
        let backends = Arc::<Mutex<Vec<SocketAddr>>>::default();
        let shared = backends.clone();
        let task = RUNTIME.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(forward(client, shared.clone()));
            }
        });
        Balancer { address, backends, task }
    }
}

impl Balancer {
    pub fn add(&self, backend: impl Into<SocketAddr>) {
        self.backends.lock().unwrap().push(backend.into());
    }
}

impl Drop for Balancer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn forward(mut client: TcpStream, backends: Arc<Mutex<Vec<SocketAddr>>>) -> io::Result<()> {
    let candidates = backends.lock().unwrap().clone();
    for backend in candidates {
        if let Ok(Ok(mut server)) = timeout(Duration::from_secs(3), TcpStream::connect(backend)).await {
            backends.lock().unwrap().sort_by_key(|other| *other != backend);
            client.set_nodelay(true).and(server.set_nodelay(true))?;
            return copy_bidirectional(&mut client, &mut server).await.map(drop);
        }
    }
    Ok(())
}
