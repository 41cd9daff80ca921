//! One link: it takes the agent's reports, and tells it of each change to its Host.

use std::{future::poll_fn, pin::Pin, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use axum::{body::Bytes, http::Request};
use h2::client::{Builder, Connection, ResponseFuture, SendRequest};
use serde_json::json;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::{Instant, sleep_until, timeout},
};

use super::{
    limits::{Metered, Rate},
    links::Registration,
    refusal::{self, Outcome, Refusal},
    reports,
    state::{Peer, State},
    streams::Streams,
    tls::Tls,
};
use crate::{
    api::{
        host::{Host, Report},
        identity::sha256_hex,
        link::{MAX_BYTES_TO_GATEWAY, MESSAGES, SILENCE_LIMIT, SentHost, ToAgent, ToGateway},
    },
    k8s::{clock, watch::is_earlier},
    link::{Receiver, Sender, TooLarge, pipe},
};

/// 256 KiB at once, and then about 32 KiB a second.
const BYTE_RATE: Rate = Rate { burst: 256 * 1024, every: Duration::from_micros(30) };
/// In its place, on a link that carries a tunnel.
const MESSAGE_RATE: Rate = Rate { burst: 100, every: Duration::from_millis(50) };
/// For the agent to read why it gets no link, and to close.
const TURNING_AWAY_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns when the link is over. Why is the peer's doing, so it is only logged for debugging.
pub async fn run(state: &State, tls: Arc<Tls>, peer: Peer, stream: impl AsyncRead + AsyncWrite + Unpin) {
    let account = state.account(&peer.caller());
    if state.charge(&account).await.is_err() {
        return;
    }
    if !state.links.is_open() {
        let _ = Box::pin(timeout(TURNING_AWAY_TIMEOUT, turn_away(stream))).await;
        return;
    }
    let Some(registration) = state.links.register(&peer.host, &account) else { return };
    let link = async {
        // The CA may have changed since the handshake, and before this link could be told to close.
        ensure!(
            state.tls.borrow().as_ref().is_some_and(|present| Arc::ptr_eq(present, &tls)),
            "the CA has changed"
        );
        let tunnel = &registration.signals.streams;
        let (streams, connection) = Box::pin(start_http2(stream, tunnel.clone())).await?;
        tokio::select! {
            biased;
            outcome = converse(state, &tls, &peer, &registration, streams) => outcome,
            outcome = drive(connection, tunnel) => Ok(outcome?),
        }
    };
    let outcome = tokio::select! {
        outcome = link => outcome,
        () = registration.signals.close.notified() => Ok(()),
    };
    if let Err(error) = outcome {
        if error.is::<TooLarge>() {
            Refusal::TooLarge.count();
        }
        tracing::debug!(host = %peer.host, ?error, "a link has ended");
    }
}

async fn start_http2(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    tunnel: Arc<Streams>,
) -> Result<(SendRequest<Bytes>, Connection<impl AsyncRead + AsyncWrite + Unpin>)> {
    let (reader, writer) = tokio::io::split(stream);
    let stream = tokio::io::join(Metered::new(reader, BYTE_RATE, move || tunnel.are_in_use()), writer);
    let mut builder = Builder::new();
    builder.enable_push(false).max_header_list_size(1024).max_send_buffer_size(pipe::SEND_BUFFER);
    Ok(builder.handshake(stream).await?)
}

/// Only a link that carries a tunnel gets the wide windows, since its host may fill them.
fn drive(
    mut connection: Connection<impl AsyncRead + AsyncWrite + Unpin>,
    tunnel: &Streams,
) -> impl Future<Output = Result<(), h2::Error>> {
    let mut is_wide = false;
    poll_fn(move |context| {
        if !is_wide && tunnel.are_in_use() {
            connection.set_target_window_size(pipe::LINK_WINDOW);
            is_wide = connection.set_initial_window_size(pipe::STREAM_WINDOW).is_ok();
        }
        Pin::new(&mut connection).poll(context)
    })
}

fn open_messages(streams: &mut SendRequest<Bytes>) -> Result<(ResponseFuture, Sender)> {
    let request = Request::post(format!("https://agent{MESSAGES}")).body(())?;
    let (response, sender) = streams.send_request(request, false)?;
    Ok((response, Sender(sender)))
}

/// Has the agent dial again. If the link just ended, it would report by request, and so write its Host or hang here.
async fn turn_away(stream: impl AsyncRead + AsyncWrite + Unpin) -> Result<()> {
    let (mut streams, connection) = start_http2(stream, Arc::default()).await?;
    let (_response, mut sender) = open_messages(&mut streams)?;
    let refusal = sender.send(ToAgent::Refused { status: refusal::unavailable() });
    tokio::try_join!(refusal, async { Ok(connection.await?) }).map(drop)
}

async fn converse(
    state: &State,
    tls: &Tls,
    peer: &Peer,
    registration: &Registration<'_>,
    mut streams: SendRequest<Bytes>,
) -> Result<()> {
    let (response, sender) = open_messages(&mut streams)?;
    let mut session = Session { state, peer, registration, sender, streams, accepted: None };
    let ping_every_millis = state.timing.ping_every.as_millis().try_into()?;
    session
        .sender
        .send(ToAgent::Welcome { ping_every_millis, authority: tls.ca.certificate.clone() })
        .await?;
    let body = timeout(SILENCE_LIMIT, response).await??.into_body();
    let (mut receiver, mut deadline) =
        (Receiver::new(body, MAX_BYTES_TO_GATEWAY), Instant::now() + SILENCE_LIMIT);
    let mut full_at = Instant::now();
    loop {
        tokio::select! {
            biased;
            () = registration.signals.host_changed.notified() => Box::pin(session.push_changes(Trust::Cache)).await?,
            message = receiver.receive() => {
                if registration.signals.streams.are_in_use()
                    && MESSAGE_RATE.take(&mut full_at, 1, Instant::now(), Duration::ZERO).is_none()
                {
                    Refusal::TooManyRequests.count();
                    bail!("the peer sends too many messages");
                }
                Box::pin(session.take(message?)).await?;
                if session.accepted.is_some() {
                    deadline = Instant::now() + SILENCE_LIMIT;
                }
            }
            () = sleep_until(deadline) => bail!("the link is silent"),
        }
    }
}

struct Session<'a> {
    state: &'a State,
    peer: &'a Peer,
    registration: &'a Registration<'a>,
    sender: Sender,
    streams: SendRequest<Bytes>,
    /// `None` until a report is accepted. Before that, the agent learns nothing of its Host.
    accepted: Option<Accepted>,
}

struct Accepted {
    /// A digest of the report as it was stored.
    report: String,
    /// That of the last Host that the agent was sent.
    revision: Option<String>,
    /// The Host has that report, and the cache has caught up with that revision.
    is_settled: bool,
    /// Two copies of a box would otherwise overwrite each other without pause.
    has_asked_since_the_last_ping: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Trust {
    /// A cache that is behind will catch up.
    Cache,
    /// It has had time to, so etcd may have been restored.
    ApiServer,
}

fn digest(host: &Host) -> String {
    sha256_hex(json!(host.status.report).to_string().as_bytes())
}

fn is_behind(host: &Host, revision: &Option<String>) -> bool {
    is_earlier(&host.metadata.resource_version, revision)
}

/// Whether a report would change nothing but its time. A Host that is not ready gets it anyway, to count at once.
fn is_stored_already(host: &Host, peer: &Peer, report: &Report) -> bool {
    peer.may_report_for(host)
        && host.is_marked_ready()
        && host.unreadable.is_empty()
        && host.last_credential() == Some(&peer.credential_id)
        && host.report().is_some_and(|stored| stored.substance() == report.substance())
}

impl Session<'_> {
    async fn take(&mut self, message: ToGateway) -> Result<()> {
        ensure!(clock::now() < self.peer.not_after, "the certificate has ended");
        match message {
            ToGateway::Report { report, revision } => {
                let answer = match self.store(*report, revision).await {
                    Ok(host) => self.accept(&host),
                    Err(status) => {
                        self.accepted = None;
                        ToAgent::Refused { status }
                    }
                };
                let opener = self.accepted.is_some().then(|| self.streams.clone());
                self.registration.signals.streams.set_opener(opener);
                self.sender.send(answer).await
            }
            ToGateway::Ping => {
                self.accepted.iter_mut().for_each(|accepted| accepted.has_asked_since_the_last_ping = false);
                if !self.is_settled() {
                    self.push_changes(Trust::ApiServer).await?;
                }
                if self.is_settled() {
                    self.registration.note_heartbeat();
                }
                self.sender.send(ToAgent::Pong { time: clock::now() }).await
            }
            ToGateway::Unknown => Ok(()),
        }
    }

    fn is_settled(&self) -> bool {
        self.accepted.as_ref().is_some_and(|accepted| accepted.is_settled)
    }

    async fn store(&self, mut report: Report, revision: Option<String>) -> Outcome<Arc<Host>> {
        let (State { client, hosts, .. }, peer) = (self.state, self.peer);
        let cached = hosts.get(&peer.host);
        self.state.charge(&peer.account(cached.as_deref())).await?;
        report.agent.iter_mut().for_each(|agent| agent.is_linked = true);
        // So a replica's death costs the API server nothing, however many links move.
        if let Some(host) = cached
            && !is_behind(&host, &revision)
            && is_stored_already(&host, peer, &report)
        {
            return Ok(host);
        }
        let store = || async move {
            reports::store(
                client,
                &peer.host,
                &peer.credential_id,
                &json!({ "status": { "report": report } }),
            )
            .await
        };
        let stored = self.state.call(store).await?;
        Ok(Arc::new(Host::salvaged(stored)))
    }

    fn accept(&mut self, host: &Host) -> ToAgent {
        self.accepted = Some(Accepted {
            report: digest(host),
            revision: host.metadata.resource_version.clone(),
            is_settled: true,
            has_asked_since_the_last_ping: self
                .accepted
                .as_ref()
                .is_some_and(|it| it.has_asked_since_the_last_ping),
        });
        self.registration.note_heartbeat();
        ToAgent::Accepted { host: SentHost::of(host), time: clock::now() }
    }

    /// Passes on a change to the Host. An error closes the link, and the agent's next report learns why.
    async fn push_changes(&mut self, trust: Trust) -> Result<()> {
        let Self { state, peer, sender, accepted, .. } = self;
        let Some(accepted) = accepted else { return Ok(()) };
        accepted.is_settled = false;
        let mut host = state.hosts.get(&peer.host).context("the Host is gone")?;
        if is_behind(&host, &accepted.revision) {
            if trust == Trust::Cache {
                return Ok(());
            }
            state.charge(&peer.account(Some(&host))).await?;
            host = Arc::new(Host::salvaged(state.call(|| reports::read(&state.client, &peer.host)).await?));
        }
        ensure!(peer.may_report_for(&host), "the Host no longer accepts this certificate");
        ensure!(host.has_a_readable_spec(), "the Host cannot be read");
        if host.metadata.resource_version != accepted.revision {
            accepted.revision.clone_from(&host.metadata.resource_version);
            sender.send(ToAgent::Changed { host: SentHost::of(&host) }).await?;
        }
        accepted.is_settled = digest(&host) == accepted.report;
        // Only an agent that is alive answers, so a link that has died unnoticed is never taken for a copy.
        if !accepted.is_settled && !std::mem::replace(&mut accepted.has_asked_since_the_last_ping, true) {
            sender.send(ToAgent::ReportWanted).await?;
        }
        Ok(())
    }
}
