//! Thousands of simulated agents, each with a real link. They read no more of a message than they must, and run at
//! the lowest priority, since real boxes are other machines.

use std::{
    collections::HashMap,
    convert::Infallible,
    net::Ipv4Addr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU16, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result, bail};
use axum::{body::Bytes, http::Response};
use h2::{RecvStream, SendStream};
use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};
use rustls::ClientConfig;
use serde_json::Value;
use tokio::{
    net::TcpStream,
    runtime::{Builder, Runtime},
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

/// These are the real agent's, at its default `--interval`.
const LONGEST_PAUSE_AFTER_A_LOSS: Duration = Duration::from_secs(1);
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
const FIRST_DIAL_TIMEOUT: Duration = Duration::from_secs(5);
/// For a dial, and for the answer to a report.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(20);
const PING_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Crowd {
    shared: Arc<Shared>,
    runtime: Runtime,
}

#[derive(Default)]
struct Shared {
    /// Where an agent goes after a try has failed, as a balancer would send it.
    port: AtomicU16,
    /// The links whose report is accepted, by port.
    links: Mutex<HashMap<u16, usize>>,
    /// Tries at that port, and links to it.
    failures: AtomicUsize,
}

/// With `nice` alone, a review would wait for the end of this thread's time slice.
fn run_only_when_idle() {
    let thread = std::fs::read_link("/proc/thread-self").unwrap();
    let mut chrt = std::process::Command::new("chrt");
    assert!(chrt.args(["--idle", "--pid", "0"]).arg(thread.file_name().unwrap()).status().unwrap().success());
}

impl Crowd {
    pub fn new(port: u16) -> Self {
        let limit = getrlimit(Nofile);
        setrlimit(Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
        let mut builder = Builder::new_multi_thread();
        builder.enable_all().on_thread_start(run_only_when_idle);
        Self {
            shared: Arc::new(Shared { port: port.into(), ..Shared::default() }),
            runtime: builder.build().unwrap(),
        }
    }

    pub fn add(&self, tls: ClientConfig, report: &Value) {
        let agent = Agent {
            tls: Arc::new(tls).into(),
            report: report.to_string(),
            revision: None,
            dial_timeout: FIRST_DIAL_TIMEOUT,
        };
        self.runtime.spawn(agent.run(self.shared.clone()));
    }

    pub fn route_to(&self, port: u16) {
        self.shared.port.store(port, Relaxed);
    }

    /// Those at the port of the last route.
    pub fn links(&self) -> usize {
        self.shared.links.lock().unwrap().get(&self.shared.port.load(Relaxed)).copied().unwrap_or(0)
    }

    pub fn failures(&self) -> usize {
        self.shared.failures.load(Relaxed)
    }
}

struct Agent {
    tls: TlsConnector,
    report: String,
    revision: Option<String>,
    dial_timeout: Duration,
}

impl Agent {
    async fn run(mut self, shared: Arc<Shared>) {
        let (mut port, mut backoff) = (shared.port.load(Relaxed), FIRST_BACKOFF);
        loop {
            let failed_port = port;
            let pause = if let Ok(link) = self.open(port).await {
                *shared.links.lock().unwrap().entry(port).or_default() += 1;
                let Err(_) = self.idle(link).await;
                *shared.links.lock().unwrap().entry(port).or_default() -= 1;
                backoff = FIRST_BACKOFF;
                LONGEST_PAUSE_AFTER_A_LOSS.mul_f64(fastrand::f64())
            } else {
                port = shared.port.load(Relaxed);
                let pause = backoff.mul_f64(1.0 + fastrand::f64());
                backoff = (backoff * 2).min(LONGEST_BACKOFF);
                pause
            };
            shared.failures.fetch_add((failed_port == shared.port.load(Relaxed)).into(), Relaxed);
            sleep(pause).await;
        }
    }

    async fn open(&mut self, port: u16) -> Result<Link> {
        let dialled = timeout(self.dial_timeout, Link::dial(&self.tls, port)).await;
        if dialled.is_err() {
            self.dial_timeout = LONGEST_TIMEOUT.min(self.dial_timeout * 2);
        }
        let mut link = dialled??;
        self.dial_timeout = FIRST_DIAL_TIMEOUT;
        self.report(&mut link)?;
        while !self.take(&timeout(LONGEST_TIMEOUT, link.receive()).await??, &mut link)? {}
        Ok(link)
    }

    fn report(&self, link: &mut Link) -> Result<()> {
        let (report, revision) = (&self.report, Value::from(self.revision.clone()));
        link.send(format!("{{\"type\":\"report\",\"report\":{report},\"revision\":{revision}}}\n"))
    }

    /// Returns whether the message accepts a report.
    fn take(&mut self, message: &str, link: &mut Link) -> Result<bool> {
        let kind = message.split('"').nth(3).context("a message has no type")?;
        match kind {
            "accepted" | "changed" => self.revision = field(message, "resourceVersion").map(Into::into),
            "reportWanted" => self.report(link)?,
            "refused" => bail!("the report is refused"),
            _ => {}
        }
        Ok(kind == "accepted")
    }

    async fn idle(&mut self, mut link: Link) -> Result<Infallible> {
        let mut next_ping = Instant::now() + link.ping_every.mul_f64(0.5 + fastrand::f64() / 2.0);
        loop {
            let message = if let Ok(message) = timeout_at(next_ping, link.receive()).await {
                message?
            } else {
                link.send("{\"type\":\"ping\"}\n".into())?;
                next_ping = Instant::now() + link.ping_every;
                timeout(PING_TIMEOUT, link.receive()).await??
            };
            self.take(&message, &mut link)?;
        }
    }
}

/// The first number or plain string of this name.
fn field<'a>(json: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = json.split_once(&format!("\"{name}\":"))?;
    Some(rest.split([',', '}']).next()?.trim_matches('"'))
}

struct Link {
    sender: SendStream<Bytes>,
    receiver: RecvStream,
    unread: Vec<u8>,
    ping_every: Duration,
    _connection: AbortOnDropHandle<()>,
}

impl Link {
    async fn dial(tls: &TlsConnector, port: u16) -> Result<Self> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        stream.set_nodelay(true)?;
        let stream = tls.connect(std::net::IpAddr::from(Ipv4Addr::LOCALHOST).into(), stream).await?;
        let mut connection = h2::server::handshake(stream).await?;
        let (request, mut respond) = connection.accept().await.context("no stream was opened")??;
        let sender = respond.send_response(Response::new(()), false)?;
        // Any further stream is a tunnel's, and stays idle.
        let _connection = AbortOnDropHandle::new(tokio::spawn(async move {
            let mut streams = Vec::new();
            while let Some(Ok((request, mut respond))) = connection.accept().await {
                streams.push((request, respond.send_response(Response::new(()), false)));
            }
        }));
        let mut link = Self {
            sender,
            receiver: request.into_body(),
            unread: Vec::new(),
            ping_every: Duration::ZERO,
            _connection,
        };
        let welcome = link.receive().await?;
        link.ping_every =
            Duration::from_millis(field(&welcome, "pingEveryMillis").context("no welcome")?.parse()?);
        Ok(link)
    }

    fn send(&mut self, line: String) -> Result<()> {
        Ok(self.sender.send_data(line.into(), false)?)
    }

    async fn receive(&mut self) -> Result<String> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.unread) {
                let rest = self.unread.split_off(end + 1);
                return Ok(String::from_utf8(std::mem::replace(&mut self.unread, rest))?);
            }
            let bytes = self.receiver.data().await.context("the link was closed")??;
            self.receiver.flow_control().release_capacity(bytes.len())?;
            self.unread.extend_from_slice(&bytes);
        }
    }
}
