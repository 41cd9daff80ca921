//! Asks an API server of the site whether it is ready.

use std::{net::SocketAddr, time::Duration};

use anyhow::Result;
use axum::http::Request;
use http_body_util::BodyExt;
use kube::{Client, Config, client::Body};
use tokio::time::timeout;

use crate::k8s::client::connect_directly;

const TIMEOUT: Duration = Duration::from_secs(3);

/// The best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Ready,
    NotReady,
    Silent,
}

impl Health {
    /// To follow "its API server".
    pub fn complaint(self) -> Option<&'static str> {
        match self {
            Self::Ready => None,
            Self::NotReady => Some("is not ready"),
            Self::Silent => Some("does not answer"),
        }
    }
}

pub struct Probe(Client);

impl Probe {
    pub fn new(address: SocketAddr) -> Result<Self> {
        let mut config = Config::new(format!("https://{address}").parse()?);
        // The answer only decides an order. Each client of the API server checks the certificate itself.
        config.accept_invalid_certs = true;
        connect_directly(config).map(Self)
    }

    pub async fn ask(&self) -> Health {
        let status = async {
            let response = self.0.send(Request::get("/readyz").body(Body::empty()).ok()?).await.ok()?;
            let status = response.status().as_u16();
            // Or the connection would not be used again.
            response.into_body().collect().await.ok().map(|_| status)
        };
        match timeout(TIMEOUT, status).await.ok().flatten() {
            // A server may tell strangers nothing.
            Some(200 | 401 | 403) => Health::Ready,
            Some(_) => Health::NotReady,
            None => Health::Silent,
        }
    }
}
