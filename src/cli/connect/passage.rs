//! Opens connections to a Cluster's tunnel, through the API server's proxy for Services.
//!
//! The policy `hostgate-connect` lets through only those who may read the Cluster's kubeconfig, under their own name.

use std::{convert::Infallible, time::Duration};

use anyhow::{Context, Result, anyhow};
use axum::http::{
    Request, StatusCode,
    header::{CONNECTION, UPGRADE},
};
use http_body_util::{BodyExt, Limited};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use kube::{Client, client::Body, core::Status};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::{
    io::copy_bidirectional_with_sizes,
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{Instant, sleep},
};

use crate::{
    api::{
        names::SYSTEM_NAMESPACE,
        subject::ObjectKey,
        text::printable,
        tunnel::{self, Ask},
    },
    cli::output::remark,
    k8s::{error::explain, whoami},
};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.');
/// The API server goes on choosing a replica that has died, for a moment.
const PATIENCE: Duration = Duration::from_secs(5);
const BUFFER: usize = 64 << 10;

#[derive(Clone)]
pub struct Passage {
    client: Client,
    cluster: ObjectKey,
    url: String,
    name: String,
}

impl Passage {
    /// `name` is that of the Cluster's endpoint.
    pub async fn new(client: Client, cluster: ObjectKey, name: String) -> Result<Self> {
        let user = whoami::username(&client).await.context("the API server does not say who you are")?;
        let path = Ask::Connect { cluster: cluster.clone(), user }.path();
        let url = format!(
            "/api/v1/namespaces/{SYSTEM_NAMESPACE}/services/{}:tunnel/proxy{}",
            tunnel::SERVICE,
            utf8_percent_encode(&path, ESCAPED)
        );
        Ok(Self { client, cluster, url, name })
    }

    pub async fn open(&self) -> Result<TokioIo<Upgraded>> {
        let started = Instant::now();
        loop {
            let request = Request::get(&self.url)
                .header(CONNECTION, "Upgrade")
                .header(UPGRADE, tunnel::UPGRADE)
                .header(tunnel::NAME_HEADER, &self.name);
            let response = self.client.send(request.body(Body::empty())?).await?;
            let code = response.status();
            if code == StatusCode::SWITCHING_PROTOCOLS {
                return Ok(TokioIo::new(hyper::upgrade::on(response).await?));
            }
            let body =
                Limited::new(response.into_body(), BUFFER).collect().await.unwrap_or_default().to_bytes();
            let why = match serde_json::from_slice::<Status>(&body) {
                Ok(_) if code.is_server_error() && started.elapsed() < PATIENCE => {
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
                Ok(status) => format!("the API server does not pass it on to hostgate: {}", status.message),
                Err(_) => String::from_utf8_lossy(&body).into(),
            };
            return Err(anyhow!("cannot reach the Cluster {}: {}", self.cluster, printable(&why, 1500)));
        }
    }

    /// Gives each connection to `listener` one of its own to the site.
    pub async fn serve(&self, listener: TcpListener) -> Result<Infallible> {
        let mut connections = JoinSet::new();
        loop {
            connections.spawn(self.clone().carry(listener.accept().await?.0));
            while connections.try_join_next().is_some() {}
        }
    }

    async fn carry(self, mut local: TcpStream) {
        let _ = local.set_nodelay(true);
        match self.open().await {
            Ok(mut site) => drop(copy_bidirectional_with_sizes(&mut local, &mut site, BUFFER, BUFFER).await),
            Err(error) => remark(&format!("hostgate: {}", explain(&error))),
        }
    }
}
