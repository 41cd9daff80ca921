//! A TCP load balancer on the gateway.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use serde_json::{Value, json};
use testbed::{Api, RUNTIME};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
    task::{JoinHandle, JoinSet},
    time::{sleep, timeout},
};

use crate::Lab;

const CHECK_EVERY: Duration = Duration::from_millis(500);
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

/// With whether it is healthy.
type Backend = (SocketAddr, watch::Receiver<bool>);

/// New connections go to the first healthy backend.
pub struct Balancer {
    pub address: SocketAddr,
    backends: Arc<Mutex<Vec<Backend>>>,
    tasks: Mutex<Vec<JoinHandle<()>>>,
}

impl Lab {
    pub fn balancer(&self) -> Balancer {
        Balancer::on(self.listen().0)
    }
}

impl Balancer {
    pub(crate) fn on(listener: TcpListener) -> Self {
        let address = listener.local_addr().unwrap();
        let backends = Arc::<Mutex<Vec<Backend>>>::default();
        let shared = backends.clone();
        let task = RUNTIME.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let healthy =
                    shared.lock().unwrap().iter().filter(|(_, health)| *health.borrow()).cloned().collect();
                connections.spawn(forward(client, healthy));
            }
        });
        Self { address, backends, tasks: Mutex::new(vec![task]) }
    }

    /// A backend that always counts as healthy.
    pub fn add(&self, backend: impl Into<SocketAddr>) {
        self.backends.lock().unwrap().push((backend.into(), watch::channel(true).1));
    }

    /// One that is healthy while its `/readyz` is: an API server lives on for a while after its etcd has left.
    pub fn add_api_server(&self, backend: impl Into<SocketAddr>) {
        let (backend, (report, health)) = (backend.into(), watch::channel(false));
        let api = Api::new(&json!({
            "current-context": "it",
            "clusters": [{ "name": "it", "cluster": { "server": format!("https://{backend}"), "insecure-skip-tls-verify": true } }],
            "contexts": [{ "name": "it", "context": { "cluster": "it" } }],
        }));
        self.backends.lock().unwrap().push((backend, health));
        self.tasks.lock().unwrap().push(RUNTIME.spawn(async move {
            loop {
                let reply = timeout(CHECK_TIMEOUT, api.exchange("GET", "/readyz", &Value::Null)).await;
                // Until kubeadm has made the cluster's roles, `/readyz` is forbidden.
                report.send_replace(reply.is_ok_and(|reply| matches!(reply.code, 200 | 403)));
                sleep(CHECK_EVERY).await;
            }
        }));
    }
}

impl Drop for Balancer {
    fn drop(&mut self) {
        self.tasks.lock().unwrap().iter().for_each(JoinHandle::abort);
    }
}

async fn forward(mut client: TcpStream, backends: Vec<Backend>) -> io::Result<()> {
    for (backend, mut health) in backends {
        if let Ok(Ok(mut server)) = timeout(Duration::from_secs(3), TcpStream::connect(backend)).await {
            client.set_nodelay(true).and(server.set_nodelay(true))?;
            return tokio::select! {
                ended = copy_bidirectional(&mut client, &mut server) => ended.map(drop),
                Ok(_) = health.wait_for(|is_healthy| !is_healthy) => Ok(()),
            };
        }
    }
    Ok(())
}
