//! Strangers and hosts go past each limit of the gateway, and others are still served.

use std::{
    io,
    time::{Duration, Instant},
};

use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use testbed::{Api, CSRS, Installation, Process, RUNTIME, Reply, Server, Site, pkcs10::Draft, text, until};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{await_link, own};
use crate::support::{
    link::{Caller, PROTOCOL, report},
    provisioner::await_applied,
    together,
};

const HTTP: &str = "http/1.1";
/// Of each request of a stranger. It is far more than the calls that hostgate makes meanwhile of its own accord.
const REPEATS: usize = 20;
const TRICKLE_PAUSE: Duration = Duration::from_secs(1);

/// A replica, and a real agent that is linked to it.
struct Bystander<'a> {
    site: Site<'a>,
    server: Server,
    agent: Process,
}

impl<'a> Bystander<'a> {
    fn start(hostgate: &'a Installation) -> Self {
        setrlimit(Nofile, Rlimit { current: getrlimit(Nofile).maximum, ..getrlimit(Nofile) }).unwrap();
        let (server, site) = (hostgate.serve(""), hostgate.site());
        let agent = site.agent("bystander", &site.token("--cluster=edge"), "--interval=1h").spawn();
        site.add_cluster("edge", &[("version", "v1.34.0")]);
        await_applied(&site, "bystander", "v1.34.0");
        Self { site, server, agent }
    }

    /// A new Host, and a caller with its certificate.
    fn host(&self, name: &str) -> Caller {
        self.site.enrol(name, &self.site.token(""));
        Caller::new(&self.site, Some(name))
    }

    fn refusals(&self, reason: &str) -> f64 {
        self.server.metric(&format!(r#"gateway_refusals_total{{reason="{reason}"}}"#))
    }

    /// Asserts that `act` is counted as a refusal of this reason.
    #[track_caller]
    fn counts<T>(&self, reason: &str, act: impl FnOnce() -> T) -> T {
        let (before, outcome) = (self.refusals(reason), act());
        until(&format!("{reason} is counted"), || self.refusals(reason) > before);
        outcome
    }

    /// An order, a join and a new Cluster all work, on the first link and within the shipped memory limit.
    #[track_caller]
    fn assert_served(&self, version: &str) {
        let (site, name) = (&self.site, self.site.sandbox.fresh("new"));
        site.annotate("edge", &[("version", version)]);
        await_applied(site, "bystander", version);
        let _agent = site.agent(&name, &site.token(""), "").spawn();
        await_link(site, &name);
        site.add_cluster(&name, &[]);
        assert!(!self.agent.log().contains("the link to the gateway has ended"));
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.server.process.id())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        assert!(peak.trim_end_matches("kB").trim().parse::<usize>().unwrap() < 256 * 1024, "{peak}");
    }

    /// The API server's count of the calls that a caller of the gateway could cause.
    fn calls(&self) -> usize {
        let page = text(&self.site.admin.get("/metrics"));
        let resources = ["certificatesigningrequests", "jointokens", "tokenreviews", "subjectaccessreviews"];
        let is_wanted = |line: &&str| {
            let is_on = |resource: &str| line.contains(&format!(r#"resource="{resource}""#));
            line.starts_with("apiserver_request_total{")
                && !line.contains("WATCH")
                && (resources.into_iter().any(is_on) || is_on("hosts"))
        };
        page.lines()
            .filter(is_wanted)
            .map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap())
            .sum()
    }
}

/// What the gateway answers before it closes the connection.
fn exchange(caller: &Caller, request: &str) -> String {
    RUNTIME.block_on(async {
        let (mut reader, mut writer) = tokio::io::split(caller.tls(HTTP).await.unwrap());
        let mut answer = Vec::new();
        // It may close before it has read all.
        let write = async { writer.write_all(request.as_bytes()).await.and(writer.flush().await) };
        let _ = tokio::join!(write, reader.read_to_end(&mut answer));
        String::from_utf8_lossy(&answer).into()
    })
}

/// Sends `start`, and then `more` again and again, until the gateway closes the connection.
async fn keep_sending(stream: impl AsyncRead + AsyncWrite, start: &[u8], more: &[u8], pause: Duration) {
    let (mut reader, mut writer) = tokio::io::split(stream);
    let write = async {
        let mut bytes = start;
        while writer.write_all(bytes).await.and(writer.flush().await).is_ok() {
            bytes = more;
            sleep(pause).await;
        }
    };
    let mut sink = tokio::io::sink();
    let ended = async {
        tokio::select! {
            () = write => {}
            _ = tokio::io::copy(&mut reader, &mut sink) => {}
        }
    };
    timeout(Duration::from_secs(90), ended).await.expect("the gateway keeps the connection");
}

/// One connection that never gets as far as a request, in one of three ways.
async fn stall(stranger: &Caller, way: usize) -> io::Result<()> {
    match way % 3 {
        0 => keep_sending(stranger.tcp().await?, b"", b"", Duration::from_secs(60)).await,
        // A TLS record of 16,000 bytes.
        1 => keep_sending(stranger.tcp().await?, b"\x16\x03\x01\x3e\x80", b"\x01", TRICKLE_PAUSE).await,
        _ => keep_sending(stranger.tls(HTTP).await?, b"GET /api HTTP/1.1\r\nx: ", b"x", TRICKLE_PAUSE).await,
    }
    Ok(())
}

#[test]
fn strangers_reach_no_api_server_and_keep_nobody_out() {
    let hostgate = own();
    let bystander = Bystander::start(&hostgate);
    let site = &bystander.site;
    let stranger = Caller::new(site, None);
    let wrong_secret = format!("authorization: Bearer {}.0123456789abcdef\r\n", site.token("").id);
    site.await_health("edge", "Healthy", "");
    let calls = bystander.calls();

    let error = bystander.counts("Handshake", || RUNTIME.block_on(stranger.tls("h2")).unwrap_err());
    assert!(error.to_string().contains("NoApplicationProtocol"), "{error}");
    assert!(!exchange(&stranger, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").contains("200"));
    bystander.counts("UnknownCaller", || {
        RUNTIME.block_on(async { assert!(stranger.tls(PROTOCOL).await.unwrap().read_u8().await.is_err()) });
    });
    let long_header = format!("GET /version HTTP/1.1\r\nx: {}", "x".repeat(8 * 1024));
    assert!(exchange(&stranger, &long_header).starts_with("HTTP/1.1 431"));
    let own_status = format!("PUT {}/status", site.host_path("bystander"));
    for line in [format!("POST {CSRS}"), format!("GET {CSRS}/any"), own_status] {
        for token in ["", "authorization: Bearer abcdef.0123456789abcdef\r\n", &wrong_secret] {
            let request = format!("{line} HTTP/1.1\r\n{token}content-length: {}\r\n\r\n{{", 1 << 30);
            for _ in 0..REPEATS {
                let answer = bystander.counts("UnknownCaller", || exchange(&stranger, &request));
                assert!(answer.starts_with("HTTP/1.1 401"), "{answer}");
            }
        }
    }
    // With room to spare, only the time limit can end these.
    for stalled in RUNTIME.block_on(futures::future::join_all((0..3).map(|way| stall(&stranger, way)))) {
        stalled.unwrap();
    }

    let mut flood = JoinSet::new();
    for way in 0..700 {
        let stranger = stranger.clone();
        let again_and_again = async move {
            loop {
                let _ = stall(&stranger, way).await;
                sleep(Duration::from_millis(100)).await;
            }
        };
        flood.spawn_on(again_and_again, RUNTIME.handle());
    }
    until("the flood evicts itself", || bystander.refusals("Evicted") > 1000.0);
    assert!(bystander.calls() - calls < REPEATS);
    bystander.assert_served("v1.34.1");
}

/// A frame of HTTP/2.
fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = u32::try_from(payload.len()).unwrap().to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// Sends `frames` without end on a new link, until the gateway closes it.
async fn flood_of(host: &Caller, frames: &[u8]) {
    let mut stream = host.tls(PROTOCOL).await.unwrap();
    stream.write_all(&frame(4, 0, 0, b"")).await.and(stream.flush().await).unwrap();
    // The gateway has opened its stream once it has sent more than its preface and settings.
    stream.read_exact(&mut [0; 100]).await.unwrap();
    // The response to that stream, with status 200.
    keep_sending(stream, &frame(1, 4, 1, b"\x88"), &frames.repeat(32 * 1024 / frames.len()), Duration::ZERO)
        .await;
}

#[test]
fn a_host_that_misuses_its_link_loses_it_and_disturbs_no_other() {
    let hostgate = own();
    let bystander = Bystander::start(&hostgate);
    let ping = format!("{}\n", json!({"type": "ping"}));

    // Both go on sending, and the gateway gives them 45 s. The rest of the test runs meanwhile.
    let slow = [("deaf", ping.repeat(100), ping.clone()), ("slow", "{".into(), " ".into())];
    let slow = slow.map(|(name, start, more)| {
        let (mut link, connection) = RUNTIME.block_on(bystander.host(name).link());
        link.send(report(json!({})));
        RUNTIME.block_on(link.next_of("accepted"));
        link.send_text(start);
        RUNTIME.spawn(async move {
            while link.send_text(&more) {
                sleep(TRICKLE_PAUSE).await;
            }
        });
        connection
    });

    let greedy = bystander.host("greedy");
    let links =
        bystander.counts("Evicted", || Vec::from_iter((0..40).map(|_| RUNTIME.block_on(greedy.link()))));
    until("only the last four are left", || {
        links.iter().map(|(_, connection)| connection.is_finished()).eq((0..40).map(|index| index < 36))
    });

    let loud = bystander.host("loud");
    let (mut link, connection) = RUNTIME.block_on(loud.link());
    bystander.counts("TooLarge", || link.send(report(json!({"os": "x".repeat(64 * 1024)}))));
    until("the link ends", || connection.is_finished());
    let (pings, settings, unknown) =
        (frame(6, 0, 0, &[0; 8]), frame(4, 0, 0, b""), frame(0xf0, 0, 0, &[0; 99]));
    for frames in [&pings, &settings, &unknown] {
        bystander.counts("TooManyRequests", || RUNTIME.block_on(flood_of(&loud, frames)));
    }
    // HTTP/2 lets only the gateway open streams, and it has turned off pushes.
    let reset = frame(3, 0, 2, &8_u32.to_be_bytes());
    for opening in [frame(1, 4, 2, b"\x82\x84\x87"), frame(5, 4, 1, b"\0\0\0\x02\x82\x84\x87")] {
        RUNTIME.block_on(flood_of(&loud, &[opening, reset.clone()].concat()));
    }

    let mut floods = JoinSet::new();
    let again_and_again = async move {
        loop {
            flood_of(&loud, &pings).await;
        }
    };
    floods.spawn_on(again_and_again, RUNTIME.handle());
    let (mut link, _connection) = RUNTIME.block_on(bystander.host("chatty").link());
    let started = Instant::now();
    let reporting = RUNTIME.spawn(async move {
        for number in 0..180 {
            link.send(report(json!({"os": number.to_string()})));
            link.next_of("accepted").await;
        }
        started.elapsed()
    });
    bystander.assert_served("v1.34.1");
    // A hundred at once, and then four a second.
    assert!(RUNTIME.block_on(reporting).unwrap() > Duration::from_secs(19));

    until("the slow links end", || slow.iter().all(|connection| connection.is_finished()));
    bystander.assert_served("v1.34.2");
}

#[test]
fn a_token_or_host_that_files_requests_without_end_is_stopped_alone() {
    let hostgate = own();
    let bystander = Bystander::start(&hostgate);
    let site = &bystander.site;
    let file = |sender: &Api, pem: &str| sender.create(CSRS, &site.csr(pem, json!({})));
    let invalid = Draft::new("kubeadm:cluster-admins", "admin").pem();

    let manual = site.token("--uses=0 --manual");
    bystander.counts("TooLarge", || file(&manual.api, &"x".repeat(64 * 1024)).refused(413, "is larger than"));
    let joining = |number: usize| file(&manual.api, &Draft::host(&site.name, &format!("box-{number}")).pem());
    together(0..4, |part| (0..64).for_each(|number| drop(joining(part * 64 + number).ok())));
    bystander.counts("TooManyPending", || joining(256).refused(429, "are waiting for an answer"));

    let (token, host) = (site.token(""), site.enrol("box", &site.token("")));
    for (sender, burst) in [(&host, 30), (&token.api, 1000)] {
        let is_over =
            |reply: &Reply| reply.body["message"].to_string().contains("has made too many requests");
        let filed = bystander.counts("TooManyRequests", || {
            let replies = std::iter::repeat_with(|| file(sender, &invalid)).take(20 * burst);
            replies.take_while(|reply| !is_over(reply)).filter(|reply| reply.code == 201).count()
        });
        assert!((burst..2 * burst).contains(&filed), "{filed}");
    }
    bystander.assert_served("v1.34.1");

    // A host's requests are judged at once, so they pile up only while no replica leads.
    let host = site.enrol("waiting", &site.token(""));
    drop(bystander.server);
    site.admin.delete("/apis/coordination.k8s.io/v1/namespaces/hostgate-system/leases/hostgate").ok();
    let standby = hostgate.keep_the_door_open().unwrap();
    (0..8).for_each(|_| drop(file(&host, &invalid).ok()));
    file(&host, &invalid).refused(429, "are waiting for an answer");
    standby.await_metric(r#"gateway_refusals_total{reason="TooManyPending"}"#, 1);
}
