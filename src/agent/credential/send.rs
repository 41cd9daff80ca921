//! Sends a report with a certificate, and reads what the answer says of that certificate.

use anyhow::Context;
use axum::http::{Request, header::DATE};
use jiff::Timestamp;
use kube::{Client, client::Body, core::Status};
use tokio::time::{Instant, timeout};

use super::{
    keys::{self, Keys, damaged},
    lifecycle::{Receipt, Reply, Wait},
    renewal::Validity,
    request::{PATIENCE, pause_between_polls},
};
use crate::{
    agent::{
        error::{AgentError, Kind, call},
        state::identity::{Credential, Credentials},
    },
    api::{
        host::{Host, Report},
        refusal::HostRefusal,
        subject::ObjectKey,
    },
    k8s::error,
    store::hosts,
};

#[derive(Clone)]
pub struct Connection {
    credential: Credential,
    validity: Validity,
    pub client: Client,
}

/// The clients of the certificates in use, so that a report needs no new TLS handshake.
#[derive(Default)]
pub struct Connections(Vec<Connection>);

impl Connections {
    pub async fn get(&mut self, keys: &Keys, credential: &Credential) -> Result<Connection, AgentError> {
        if let Some(open) = self.0.iter().find(|open| open.is_for(credential)) {
            return Ok(open.clone());
        }
        let key = keys.open(&credential.key)?;
        let public_key = key.signer().subject_public_key_info();
        let validity = credential.certificate.as_deref().and_then(|pem| Validity::read(pem, &public_key));
        let validity = validity.ok_or_else(|| damaged("certificate"))?;
        let open = Connection {
            credential: credential.clone(),
            validity,
            client: keys::connect(credential, key).await?,
        };
        self.0.push(open.clone());
        Ok(open)
    }

    /// The Host comes back if the report is accepted.
    pub async fn send(
        &mut self,
        keys: &Keys,
        credential: &Credential,
        wait: Wait,
        report: &Report,
    ) -> (Reply, Option<Host>) {
        let connection = match self.get(keys, credential).await {
            Ok(connection) => connection,
            Err(failure) => return (Reply::Failed(failure), None),
        };
        if wait == Wait::Briefly {
            let silence = || (Reply::Failed(Kind::Transient.because("no answer: timed out")), None);
            return timeout(PATIENCE, connection.send(report)).await.unwrap_or_else(|_| silence());
        }
        let started = Instant::now();
        loop {
            match connection.send(report).await {
                (Reply::NotRecorded(_), _) if wait == Wait::UntilRecorded && started.elapsed() < PATIENCE => {
                    pause_between_polls(started).await
                }
                answer => return answer,
            }
        }
    }

    pub fn close_all(&mut self) {
        self.0.clear();
    }

    pub fn close_unused(&mut self, held: &Credentials) {
        self.0.retain(|open| held.current.iter().chain(&held.next).any(|held| open.is_for(held)));
    }
}

impl Connection {
    fn is_for(&self, other: &Credential) -> bool {
        self.credential.certificate == other.certificate && self.credential.endpoint == other.endpoint
    }

    async fn send(&self, report: &Report) -> (Reply, Option<Host>) {
        let error = match update(&self.client, &self.credential.host, report).await {
            Ok(host) => {
                let receipt = host.received_at().map(|at| Receipt { at, validity: self.validity });
                return (Reply::Accepted(receipt), Some(host));
            }
            Err(error) => error,
        };
        let reply = match error::status(error.as_ref()) {
            Some(status) if status.code == 401 => Some(match server_time(&self.client).await {
                Ok(now) if now >= self.validity.not_after => Reply::Expired,
                Ok(_) => Reply::Untrusted,
                Err(error) => Reply::Failed(error.into()),
            }),
            Some(status) => withdrawal(status, &self.credential.host),
            None => None,
        };
        (reply.unwrap_or_else(|| Reply::Failed(error.into())), None)
    }
}

/// An update, since the API server quotes any Host to whoever may patch it. Admission fills in the rest of the Host.
async fn update(client: &Client, host: &ObjectKey, report: &Report) -> anyhow::Result<Host> {
    call(hosts::update_report(client, host, report)).await.context("cannot report")
}

/// A 404 that names no object is a missing CRD, or an API server that is starting.
pub fn is_deleted(status: &Status, host: &ObjectKey) -> bool {
    status.code == 404 && status.details.as_ref().is_some_and(|details| details.name == host.name)
}

fn withdrawal(status: &Status, host: &ObjectKey) -> Option<Reply> {
    let refusal =
        status.details.iter().flat_map(|details| &details.causes).find_map(|cause| cause.reason.parse().ok());
    let why = match refusal {
        Some(HostRefusal::HostRevoked) => "is revoked",
        Some(HostRefusal::CertificateNotHeld | HostRefusal::CertificateNotRecorded) => {
            "no longer holds this machine's certificate: it was reset or deleted, or a clone of this disk has renewed"
        }
        _ if is_deleted(status, host) => "was deleted",
        _ => return None,
    };
    let why = format!("the Host {host} {why}");
    Some(match refusal {
        Some(HostRefusal::CertificateNotRecorded) => Reply::NotRecorded(why),
        _ => Reply::Withdrawn(why),
    })
}

/// This machine's clock may be years off. Every response, a 401 too, carries the server's.
async fn server_time(client: &Client) -> anyhow::Result<Timestamp> {
    let response = call(client.send(Request::get("/version").body(Body::empty())?)).await?;
    let date =
        response.headers().get(DATE).and_then(|date| jiff::fmt::rfc2822::parse(date.to_str().ok()?).ok());
    Ok(date.map_or_else(Timestamp::now, |date| date.timestamp()))
}
