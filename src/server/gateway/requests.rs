//! The requests that need no link: joining, renewal, and the report of an agent that runs once.
//!
//! They have the API server's paths, bodies and errors, so the agent has one client for both doors.

use std::{net::IpAddr, time::Duration};

use axum::{
    body::{Body, Bytes},
    http::{
        Method, Request, Response, StatusCode,
        header::{AUTHORIZATION, CONNECTION, CONTENT_TYPE, DATE, RANGE},
    },
};
use http_body_util::{BodyExt, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use jiff::fmt::rfc2822::DateTimePrinter;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::{Instant, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    account::Account,
    csrs,
    limits::{Seat, Seats},
    refusal::{self, Outcome, Refusal},
    reports,
    state::{Peer, State},
};
use crate::{
    api::{
        caller::Caller,
        gateway::{AGENT_PATH, About},
        link::MAX_BYTES_TO_GATEWAY,
        subject::ObjectKey,
    },
    k8s::clock,
};

const MAX_HEADER_BYTES: usize = 8 * 1024;
/// Twice the largest that an agent sends. Each stays in etcd for an hour.
const MAX_CSR_BYTES: usize = 8 * 1024;
const MAX_OBJECTS: usize = 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(15);
/// Longer than a client's 90 s, so that it closes first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// Enough for the agent at 100 kbit/s.
const DOWNLOAD_TIMEOUT: Duration = Duration::from_mins(30);
const CSRS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

pub enum ConnectionSeat {
    Unknown { _seat: Seat<IpAddr> },
    Known { _seat: Seat<Account> },
}

pub struct Connection<'a> {
    pub state: &'a State,
    pub known_callers: &'a Seats<Account>,
    pub peer: Option<Peer>,
    pub seat: Mutex<ConnectionSeat>,
    pub deadline: Mutex<Instant>,
    pub eviction: CancellationToken,
}

fn status_path(host: &ObjectKey) -> String {
    format!("/apis/hostgate.dev/v1alpha1/namespaces/{}/hosts/{}/status", host.namespace, host.name)
}

async fn body(request: Request<Incoming>, max_bytes: usize) -> Outcome<Bytes> {
    let read = timeout(BODY_TIMEOUT, Limited::new(request.into_body(), max_bytes).collect()).await;
    let read = read.map_err(|_| refusal::status(408, "Timeout", "the request's body came too slowly"))?;
    Ok(read.map_err(|_| Refusal::TooLarge.answer())?.to_bytes())
}

/// Only for a call that has its turn, since JSON can take a hundred times its bytes in memory.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Outcome<T> {
    if memchr::memchr_iter(b'{', body).count() > MAX_OBJECTS {
        return Err(Refusal::TooLarge.answer());
    }
    serde_json::from_slice(body).map_err(|_| {
        refusal::status(400, "BadRequest", "the request's body is not the JSON that this path takes")
    })
}

impl Connection<'_> {
    pub async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let service = service_fn(|request| async { self.respond(request).await });
        let connection = http1::Builder::new()
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        let expired = async {
            while let deadline = { *self.deadline.lock() }
                && deadline > Instant::now()
            {
                sleep_until(deadline).await;
            }
        };
        tokio::select! {
            _ = connection => {}
            () = expired => {}
        }
    }

    async fn respond(&self, request: Request<Incoming>) -> axum::http::Result<Response<Body>> {
        let caller = self.caller(&request);
        let is_known = caller.is_some();
        let success = if request.method() == Method::POST { StatusCode::CREATED } else { StatusCode::OK };
        let outcome = match caller {
            Some(caller) if let Some(name) = request.uri().path().strip_prefix(AGENT_PATH) => {
                let range = request.headers().get(RANGE).and_then(|range| range.to_str().ok());
                match self.download(&caller, name, request.uri().query(), range).await {
                    Ok(file) => return Ok(file),
                    Err(status) => Err(status),
                }
            }
            Some(caller) => self.answer(caller, request).await,
            // For `doctor`, and for a box that needs the time to tell whether its certificate has ended.
            None if request.uri().path() == "/version" => Ok(json!({})),
            None => Err(Refusal::UnknownCaller.answer()),
        };
        let (code, body) = match outcome {
            Ok(body) => (success, body),
            Err(status) => {
                (StatusCode::from_u16(status.code).unwrap_or(StatusCode::BAD_GATEWAY), json!(status))
            }
        };
        // So that a flood pays for a handshake each time.
        let stays_open = is_known && code != StatusCode::TOO_MANY_REQUESTS;
        Response::builder()
            .status(code)
            .header(CONTENT_TYPE, "application/json")
            .header(CONNECTION, if stays_open { "keep-alive" } else { "close" })
            .header(
                DATE,
                DateTimePrinter::new().timestamp_to_rfc9110_string(&clock::now()).unwrap_or_default(),
            )
            .body(body.to_string().into())
    }

    fn caller(&self, request: &Request<Incoming>) -> Option<Caller> {
        let now = clock::now();
        if let Some(peer) = &self.peer {
            return (now < peer.not_after).then(|| peer.caller());
        }
        let token = request.headers().get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")?;
        self.state.tokens.find(token, now).map(Caller::Token)
    }

    async fn charge(&self, caller: &Caller) -> Outcome<Account> {
        let account = self.state.account(caller);
        self.admit(&account).ok_or_else(|| Refusal::Evicted.answer())?;
        self.state.charge(&account).await.map(|()| account)
    }

    async fn download(
        &self,
        caller: &Caller,
        name: &str,
        query: Option<&str>,
        range: Option<&str>,
    ) -> Outcome<Response<Body>> {
        if matches!(self.charge(caller).await?, Account::FormerHost(_)) {
            return Err(refusal::status(403, "Forbidden", "its Host does not hold this certificate"));
        }
        *self.deadline.lock() = Instant::now() + DOWNLOAD_TIMEOUT;
        self.state.downloads.answer(name, query, range).await
    }

    async fn answer(&self, caller: Caller, request: Request<Incoming>) -> Outcome<Value> {
        let (state, client, account) = (self.state, &self.state.client, self.charge(&caller).await?);
        let (method, path) = (request.method().clone(), request.uri().path().to_owned());
        let csr_name = path.strip_prefix(CSRS).and_then(|rest| rest.strip_prefix('/'));
        match (method, &caller, csr_name) {
            (Method::GET, ..) if path == "/version" || path == "/api" => Ok(json!(About {
                authority: state.tls.borrow().as_ref().map(|tls| tls.ca.certificate.clone())
            })),
            (Method::GET, _, Some(name)) => Ok(json!(state.call(|| csrs::get(client, &caller, name)).await?)),
            (Method::POST, ..) if path == CSRS => {
                let sent = body(request, MAX_CSR_BYTES).await?;
                Ok(json!(
                    state
                        .call(|| async { state.csrs.file(client, &caller, account, parse(&sent)?).await })
                        .await?
                ))
            }
            (Method::PUT, Caller::Host { host, credential_id }, _) if path == status_path(host) => {
                let sent = body(request, MAX_BYTES_TO_GATEWAY).await?;
                state
                    .call(|| async { reports::store(client, host, credential_id, &parse(&sent)?).await })
                    .await
            }
            _ => Err(refusal::status(
                403,
                "Forbidden",
                "at the gateway, a caller may only file and get its own requests, and a host update its own status",
            )),
        }
    }

    /// A known caller no longer competes with strangers for its connection.
    fn admit(&self, account: &Account) -> Option<()> {
        let (mut seat, now) = (self.seat.lock(), Instant::now());
        if matches!(*seat, ConnectionSeat::Unknown { .. }) {
            *seat = ConnectionSeat::Known {
                _seat: self.known_callers.take(account.clone(), self.eviction.clone(), now)?,
            };
        }
        *self.deadline.lock() = now + IDLE_TIMEOUT;
        Some(())
    }
}
