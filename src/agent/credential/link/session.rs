//! One connection of the link: it sends reports and pings, and takes in what the gateway says.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use axum::{body::Bytes, http::Response};
use h2::server::{Builder, Connection};
use jiff::Timestamp;
use kube::core::Status;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{Notify, mpsc, oneshot},
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    agent::site::door::Door,
    api::{
        host::{Host, Report},
        link::{MAX_BYTES_TO_AGENT, MESSAGES, SILENCE_LIMIT, ToAgent, ToGateway},
    },
    k8s::error::explain,
    link::{Receiver, Sender, pipe},
};

const SHORTEST_PING_PAUSE: Duration = Duration::from_millis(100);
/// A ping has as long for its answer as the pause between pings, within these bounds.
const SHORTEST_PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_PATIENCE: Duration = Duration::from_secs(10);
/// A replica's links all end at once, and must not all come back at once.
const LONGEST_PAUSE_AFTER_A_LOSS: Duration = Duration::from_secs(1);

type Answer = oneshot::Sender<Result<(), Box<Status>>>;
pub type Request = (Report, Answer);

/// Where a link meets the rest of the agent.
#[derive(Clone, Default)]
pub struct LinkHooks {
    /// Told when the Host has changed, or a report is needed.
    pub news: Arc<Notify>,
    pub door: Door,
}

/// What outlasts a connection.
#[derive(Default)]
pub struct Memory {
    pub authority: Option<String>,
    /// The substance of the report that this connection has had accepted, while the Host has it.
    pub stored: Option<Report>,
    /// When the agent must next have asked for its Host. After that it hangs, and must not seem alive.
    pub turn_due: Option<Instant>,
    host: Option<Host>,
    /// The gateway's time, and when that was.
    clock: Option<(Timestamp, Instant)>,
}

impl Memory {
    pub fn host_and_time(&self) -> Option<(Host, Timestamp)> {
        let (time, at) = self.clock?;
        Some((self.host.clone()?, time.checked_add(at.elapsed()).ok()?))
    }
}

pub struct Session {
    sender: Sender,
    receiver: Receiver,
    memory: Arc<Mutex<Memory>>,
    news: Arc<Notify>,
    ping_every: Duration,
    /// The report that awaits its answer.
    asked: Option<Request>,
    _connection: AbortOnDropHandle<()>,
}

/// Keeps the connection going. Its streams end with it.
async fn serve_other_streams(
    mut connection: Connection<impl AsyncRead + AsyncWrite + Unpin, Bytes>,
    door: Door,
) {
    let mut streams = JoinSet::new();
    while let Some(Ok((request, respond))) = connection.accept().await {
        while streams.try_join_next().is_some() {}
        streams.spawn(door.clone().serve(request, respond));
    }
}

impl Session {
    /// Waits for the gateway's welcome.
    pub async fn accept(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        memory: Arc<Mutex<Memory>>,
        LinkHooks { news, door }: LinkHooks,
    ) -> Result<Self> {
        let mut connection = Builder::new()
            .initial_window_size(pipe::STREAM_WINDOW)
            .initial_connection_window_size(pipe::LINK_WINDOW)
            .max_concurrent_streams(pipe::MAX_STREAMS)
            .max_send_buffer_size(pipe::SEND_BUFFER)
            .handshake(stream)
            .await?;
        let first =
            connection.accept().await.transpose()?.filter(|(request, _)| request.uri().path() == MESSAGES);
        let (request, mut respond) = first.context("the gateway has opened no stream for messages")?;
        let sender = Sender(respond.send_response(Response::new(()), false)?);
        let _connection = AbortOnDropHandle::new(tokio::spawn(serve_other_streams(connection, door)));
        let mut receiver = Receiver::new(request.into_body(), MAX_BYTES_TO_AGENT);
        let (ping_every_millis, authority) = match receiver.receive().await? {
            ToAgent::Welcome { ping_every_millis, authority } => (ping_every_millis, authority),
            ToAgent::Refused { status } => return Err(kube::Error::Api(status).into()),
            _ => bail!("the gateway has sent no welcome"),
        };
        let mut said = memory.lock();
        said.authority = Some(authority);
        said.stored = None;
        drop(said);
        let ping_every =
            Duration::from_millis(ping_every_millis.into()).clamp(SHORTEST_PING_PAUSE, SILENCE_LIMIT);
        Ok(Self { sender, receiver, memory, news, ping_every, asked: None, _connection })
    }

    /// Returns when the link is lost, and has the agent report again.
    pub async fn run(mut self, mut requests: mpsc::Receiver<Request>) {
        let Err(error) = self.converse(&mut requests).await;
        tracing::info!("the link to the gateway has ended; dialling again");
        tracing::debug!(cause = explain(&error), "the link has ended");
        let news = self.news.clone();
        drop((self, requests));
        sleep(LONGEST_PAUSE_AFTER_A_LOSS.mul_f64(fastrand::f64())).await;
        news.notify_one();
    }

    async fn converse(&mut self, requests: &mut mpsc::Receiver<Request>) -> Result<std::convert::Infallible> {
        let patience = self.ping_every.clamp(SHORTEST_PATIENCE, LONGEST_PATIENCE);
        // At a random point, so that links which opened together do not ping together.
        let mut next_ping = Instant::now() + self.ping_every.mul_f64(0.5 + fastrand::f64() / 2.0);
        let mut answer_due = None;
        loop {
            tokio::select! {
                biased;
                message = self.receiver.receive() => {
                    answer_due = None;
                    self.take(message?);
                }
                Some((report, answer)) = requests.recv(), if self.asked.is_none() => {
                    let revision = self.memory.lock().host.as_ref().and_then(|host| host.metadata.resource_version.clone());
                    self.sender.send(ToGateway::Report { report: report.clone().into(), revision }).await?;
                    self.asked = Some((report, answer));
                }
                () = sleep_until(next_ping) => {
                    ensure!(self.memory.lock().turn_due.is_none_or(|due| Instant::now() < due), "the agent hangs");
                    self.sender.send(ToGateway::Ping).await?;
                    next_ping = Instant::now() + self.ping_every;
                    answer_due.get_or_insert(Instant::now() + patience);
                }
                // The gateway answers in order, and a report has a time limit of its own.
                () = sleep_until(answer_due.unwrap_or(next_ping)), if answer_due.is_some() && self.asked.is_none() => {
                    bail!("the gateway does not answer")
                }
            }
        }
    }

    fn take(&mut self, message: ToAgent) {
        let mut memory = self.memory.lock();
        match message {
            ToAgent::Accepted { host, time } => {
                let Some((report, answer)) = self.asked.take() else { return };
                memory.host = Some((*host).into());
                memory.clock = Some((time, Instant::now()));
                memory.stored = Some(report.substance());
                let _ = answer.send(Ok(()));
            }
            ToAgent::Refused { status } => {
                memory.stored = None;
                let _ = self.asked.take().map(|(_, answer)| answer.send(Err(status)));
            }
            ToAgent::Changed { host } => {
                memory.host = Some((*host).into());
                self.news.notify_one();
            }
            ToAgent::ReportWanted => {
                memory.stored = None;
                self.news.notify_one();
            }
            ToAgent::Pong { time } => memory.clock = Some((time, Instant::now())),
            ToAgent::Welcome { .. } | ToAgent::Unknown => {}
        }
    }
}
