//! Sends a report with a certificate, and reads what the answer says of that certificate.

use anyhow::Context;
use axum::http::{Request, header::DATE};
use jiff::Timestamp;
use kube::{Client, client::Body, core::Status};
use serde_json::json;

use super::renewal::Validity;
use crate::{
    agent::{
        state::Credential,
        trouble::{Trouble, call},
    },
    api::{
        host::{Host, Report},
        refusal::HostRefusal,
        subject::ObjectKey,
    },
    k8s::{error, hosts},
};

pub enum Reply {
    Accepted(Box<Host>),
    /// The certificate is past its end, by the API server's clock.
    Ended,
    /// The Host refuses the certificate, for this reason. It may yet be recorded if it is new.
    Withdrawn {
        why: String,
        may_be_recorded: bool,
    },
}

/// Holds on to the last certificate's connection.
#[derive(Default)]
pub struct Sender(Option<(Credential, Client)>);

impl Sender {
    pub async fn client(&mut self, credential: &Credential) -> anyhow::Result<Client> {
        if let Some((_, client)) =
            self.0.as_ref().filter(|(last, _)| last.certificate == credential.certificate)
        {
            return Ok(client.clone());
        }
        let login = credential.login().context("the key has no certificate")?;
        let client = credential.endpoint.connect(&credential.host.namespace, &login).await?;
        self.0 = Some((credential.clone(), client.clone()));
        Ok(client)
    }

    pub async fn send(&mut self, credential: &Credential, report: &Report) -> Result<Reply, Trouble> {
        let client = self.client(credential).await?;
        let error = match patch(&client, &credential.host, report).await {
            Ok(host) => return Ok(Reply::Accepted(host.into())),
            Err(error) => error,
        };
        let reply = match error::status(error.as_ref()) {
            Some(status) if status.code == 401 => {
                has_ended(&client, credential).await?.then_some(Reply::Ended)
            }
            Some(status) => withdrawal(status, &credential.host),
            None => None,
        };
        reply.ok_or_else(|| error.into())
    }
}

pub async fn patch(client: &Client, host: &ObjectKey, report: &Report) -> anyhow::Result<Host> {
    call(hosts::patch_status(client, host, json!({ "report": report }))).await.context("cannot report")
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
    let may_be_recorded = refusal == Some(HostRefusal::CertificateNotRecorded);
    Some(Reply::Withdrawn { why: format!("the Host {host} {why}"), may_be_recorded })
}

/// This machine's clock may be years off. Every response, a 401 too, carries the server's.
async fn has_ended(client: &Client, credential: &Credential) -> anyhow::Result<bool> {
    let response = call(client.send(Request::get("/version").body(Body::empty())?)).await?;
    let date =
        response.headers().get(DATE).and_then(|date| jiff::fmt::rfc2822::parse(date.to_str().ok()?).ok());
    let now = date.map_or_else(Timestamp::now, |date| date.timestamp());
    Ok(validity(credential).is_some_and(|validity| now >= validity.not_after))
}

pub fn validity(credential: &Credential) -> Option<Validity> {
    Validity::read(credential.certificate.as_deref()?, None)
}
