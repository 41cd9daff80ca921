//! Sends a report with a certificate, and reads what the answer says of that certificate.

use std::sync::Arc;

use anyhow::Context;
use axum::http::{Request, Response, header::DATE};
use jiff::Timestamp;
use kube::{Client, client::Body, core::Status};
use tokio::{
    sync::OnceCell,
    time::{Instant, timeout},
};

use super::{
    background::{Patience, Tasks},
    keys::{self, Keys, damaged},
    lifecycle::{Receipt, Reply, Wait},
    link::{Link, LinkHooks},
    renewal::Validity,
    request::{PATIENCE, pause_between_polls},
};
use crate::{
    agent::{
        error::{AgentError, Kind, call},
        state::identity::{Credential, Credentials},
    },
    api::{
        gateway::About,
        host::{Host, Report},
        refusal::HostRefusal,
        subject::ObjectKey,
    },
    k8s::{endpoint::Endpoint, error},
    store::hosts,
};

#[derive(Clone)]
pub struct Connection {
    credential: Credential,
    validity: Validity,
    pub client: Client,
    link: Option<Arc<Link>>,
    /// Asked of a gateway once, if there is no link to say it.
    about: Arc<OnceCell<About>>,
}

/// The clients of the certificates in use, so that a report needs no new TLS handshake.
#[derive(Default)]
pub struct Connections {
    open: Vec<Connection>,
    /// Those whose first handshake is waiting for the TPM.
    opening: Vec<Connection>,
    /// By certificate and endpoint.
    handshakes: Tasks<(Option<String>, Endpoint), ()>,
    /// Without them, a gateway is asked as an API server is.
    hooks: Option<LinkHooks>,
}

impl Connections {
    /// Keeps a link for each certificate of a gateway.
    pub fn with_links(hooks: LinkHooks) -> Self {
        Self { hooks: Some(hooks), ..Self::default() }
    }

    /// The CA that the gateway has named to this credential.
    pub fn authority(&self, credential: &Credential) -> Option<String> {
        let open = self.open.iter().find(|open| open.is_for(credential))?;
        open.link.as_ref().and_then(|link| link.authority()).or_else(|| open.about.get()?.authority.clone())
    }

    pub async fn get(&mut self, keys: &Keys, credential: &Credential) -> Result<Connection, AgentError> {
        self.get_with(keys, credential, Patience::UntilDone).await
    }

    /// With a key in the TPM, the handshake is done in the background, so that no report has to wait for it.
    pub async fn get_with(
        &mut self,
        keys: &Keys,
        credential: &Credential,
        patience: Patience,
    ) -> Result<Connection, AgentError> {
        if let Some(open) = self.open.iter().find(|open| open.is_for(credential)) {
            return Ok(open.clone());
        }
        let connection = match self.opening.iter().position(|opening| opening.is_for(credential)) {
            Some(place) => self.opening.swap_remove(place),
            None => Connection::new(keys, credential, self.hooks.clone()).await?,
        };
        if credential.key.tpm_blob().is_some() {
            let (key, Connection { client, link, .. }) = (keys.open(&credential.key)?, connection.clone());
            let handshake = async move {
                key.check()?;
                let opened = match link {
                    Some(link) => link.open().await.map(drop),
                    None => ask_version(&client).await.map(drop),
                };
                Ok(opened.context("cannot report")?)
            };
            let id = (credential.certificate.clone(), credential.endpoint.clone());
            if let Err(failure) = self.handshakes.run(id, patience, handshake).await {
                if failure.kind == Kind::Waiting {
                    self.opening.push(connection);
                }
                return Err(failure);
            }
        }
        self.open.push(connection.clone());
        Ok(connection)
    }

    pub fn client(&self, credential: &Credential) -> Option<Client> {
        self.open.iter().find(|open| open.is_for(credential)).map(|open| open.client.clone())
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
        *self = Self::default();
    }

    pub fn close_unused(&mut self, held: &Credentials) {
        let held = || held.current.iter().chain(&held.next);
        self.open.retain(|open| held().any(|held| open.is_for(held)));
        // Whatever the endpoint, since a new one is held only once it has taken a report.
        let is_held = |certificate: &Option<String>| held().any(|held| held.certificate == *certificate);
        self.opening.retain(|opening| is_held(&opening.credential.certificate));
        self.handshakes.retain(|(certificate, _)| is_held(certificate));
    }
}

impl Connection {
    async fn new(keys: &Keys, credential: &Credential, hooks: Option<LinkHooks>) -> Result<Self, AgentError> {
        let key = keys.open(&credential.key)?;
        let public_key = key.signer().subject_public_key_info();
        let validity = credential.certificate.as_deref().and_then(|pem| Validity::read(pem, &public_key));
        let validity = validity.ok_or_else(|| damaged("certificate"))?;
        let link = match hooks.filter(|_| credential.endpoint.is_gateway()) {
            Some(hooks) => {
                let dialer = keys::dialer(credential, keys.open(&credential.key)?)?;
                Some(Arc::new(Link::new(dialer, credential.key.tpm_blob().is_some(), hooks)))
            }
            None => None,
        };
        Ok(Self {
            credential: credential.clone(),
            validity,
            link,
            about: Arc::default(),
            client: keys::connect(credential, key).await?,
        })
    }

    fn is_for(&self, other: &Credential) -> bool {
        self.credential.certificate == other.certificate && self.credential.endpoint == other.endpoint
    }

    async fn send(&self, report: &Report) -> (Reply, Option<Host>) {
        let error = match self.deliver(report).await.context("cannot report") {
            Ok((host, time)) => {
                let receipt = time.map(|at| Receipt { at, validity: self.validity });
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

    /// Returns the Host, and the server's time.
    async fn deliver(&self, report: &Report) -> anyhow::Result<(Host, Option<Timestamp>)> {
        if let Some(link) = &self.link
            && let Some((host, time)) = link.report(report).await?
        {
            return Ok((host, Some(time)));
        }
        // An update, since the API server quotes any Host to whoever may patch it. Admission fills in the rest.
        let host = call(hosts::update_report(&self.client, &self.credential.host, report)).await?;
        if self.credential.endpoint.is_gateway() {
            let ask = async || call(self.client.request(Request::get("/version").body(Vec::new())?)).await;
            // The report is accepted all the same, and the next one asks again.
            let _ = self.about.get_or_try_init(ask).await;
        }
        let time = host.received_at();
        Ok((host, time))
    }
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

async fn ask_version(client: &Client) -> anyhow::Result<Response<Body>> {
    call(client.send(Request::get("/version").body(Body::empty())?)).await
}

/// This machine's clock may be years off. Every response, a 401 too, carries the server's.
async fn server_time(client: &Client) -> anyhow::Result<Timestamp> {
    let response = ask_version(client).await?;
    let date =
        response.headers().get(DATE).and_then(|date| jiff::fmt::rfc2822::parse(date.to_str().ok()?).ok());
    Ok(date.map_or_else(Timestamp::now, |date| date.timestamp()))
}
