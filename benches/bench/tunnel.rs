//! The tunnel beside a direct connection and `ssh -R`. It needs root, and OpenSSH's `ssh` and `sshd`.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use lab::Lab;
use rustls::{ClientConfig, ClientConnection, RootCertStore, crypto::aws_lc_rs::default_provider};
use serde_json::{Value, json};
use testbed::{Api, Installation, Plane, Process, Sandbox, Server, Site, free_port, until, within};

use crate::{
    crowd::Crowd,
    delay,
    identities::Identities,
    measure::{Samples, interleaved, judge, milliseconds, setting, show},
    serving::with_both_doors,
    tunnelled,
    usage::{await_rest, resident_mebibytes},
};

/// The arm runs as a process of its own, in the lab's namespaces.
pub const COMMAND: &str = "--tunnel-in-the-lab";
const ROUND_TRIP: Duration = Duration::from_millis(100);
/// Cluster API keeps about as many open to each site.
const STREAMS_OF_AN_IDLE_SITE: usize = 3;

pub fn run() {
    assert!(lab::isolated().arg(COMMAND).status().unwrap().success());
}

pub fn measure() {
    let _lab = Lab::start(crate::binary());
    let (hostgate, port) = (with_both_doors(), free_port());
    let serve = || hostgate.serve(&format!("--leader-elect=false --tunnel-listen=127.0.0.1:{port}"));
    let (server, site, ssh) = (serve(), hostgate.site(), Ssh::start(&hostgate.plane.sandbox));
    let (name, agent) = tunnelled::build(&site, "original", hostgate.plane.port, hostgate.gateway_port);
    requests(&hostgate, &ssh, &name, port);
    bulk(&hostgate.site(), &ssh, port);
    drop((server, agent));
    idle(&site, port, serve);
}

struct Ssh<'a> {
    sandbox: &'a Sandbox,
    port: u16,
    _server: Process,
}

impl<'a> Ssh<'a> {
    fn start(sandbox: &'a Sandbox) -> Self {
        let (port, key) = (free_port(), sandbox.path("ssh-key").display().to_string());
        sandbox.task("ssh-keygen", &format!("-q -t ed25519 -f {key} -N")).arg("").run().ok();
        // It insists on this folder, which it gets in a mount namespace of its own.
        let script = format!(
            "mount -t tmpfs run /run && mkdir /run/sshd && exec /usr/sbin/sshd -D -e -f /dev/null -h {key} \
             -o ListenAddress=127.0.0.1:{port} -o AuthorizedKeysFile={key}.pub -o StrictModes=no -o PidFile=none"
        );
        let _server = sandbox.task("unshare", "--mount sh -c").arg(script).spawn();
        _server.says("listening");
        Self { sandbox, port, _server }
    }

    /// A port on the server's side that leads to `target` on the client's. The client dials `via`.
    fn forward(&self, target: u16, via: u16) -> (u16, Process) {
        let port = free_port();
        let flags = format!(
            "-v -F none -N -i ssh-key -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -p {via}
             -R 127.0.0.1:{port}:127.0.0.1:{target} root@127.0.0.1"
        );
        let client = self.sandbox.task("ssh", &flags).spawn();
        client.says("remote forward success");
        (port, client)
    }
}

fn requests(hostgate: &Installation, ssh: &Ssh<'_>, name: &str, tunnel: u16) {
    let plane = &hostgate.plane;
    let (forwarded, _client) = ssh.forward(plane.port, ssh.port);
    let clients = [plane.port, tunnel, forwarded].map(|port| {
        let mut config: Value = plane.sandbox.read(Plane::KUBECONFIG).parse().unwrap();
        config["clusters"][0]["cluster"] =
            json!({"server": format!("https://127.0.0.1:{port}"), "tls-server-name": name, "insecure-skip-tls-verify": true});
        Api::new(&config)
    });
    for (what, path) in [
        ("a Namespace", "/api/v1/namespaces/default"),
        ("all ClusterRoles", "/apis/rbac.authorization.k8s.io/v1/clusterroles"),
    ] {
        let [direct, own, by_ssh] =
            interleaved::<3>(1000, |way| milliseconds(|| drop(clients[way].get(path))))
                .map(|taken| taken.median());
        show(&format!("{what}, ms: direct; tunnel; ssh -R"), format!("{direct:.2}; {own:.2}; {by_ssh:.2}"));
        judge("tunnel / direct", own / direct, ..=1.2);
    }
}

fn client_hello(name: &str) -> Vec<u8> {
    let builder = ClientConfig::builder_with_provider(default_provider().into());
    let config =
        builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(RootCertStore::empty());
    let (config, mut hello) = (Arc::new(config.with_no_client_auth()), Vec::new());
    ClientConnection::new(config, name.to_owned().try_into().unwrap())
        .unwrap()
        .write_tls(&mut hello)
        .unwrap();
    hello
}

fn greet(port: u16, name: &str) -> TcpStream {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    stream.write_all(&client_hello(name)).unwrap();
    stream
}

/// Sends without end to whoever names a tunnel. The agent's own probes name none.
fn start_a_source() -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    let send = |mut stream: TcpStream| {
        let mut bytes = vec![0; 256 << 10];
        let length = stream.read(&mut bytes).unwrap_or(0);
        if memchr::memmem::find(&bytes[..length], b"tunnel-").is_some() {
            while stream.write_all(&bytes).is_ok() {}
        }
    };
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|stream| drop(thread::spawn(move || send(stream))))
    });
    port
}

fn megabytes_a_second(port: u16, name: &str) -> f64 {
    let (mut stream, mut buffer) = (greet(port, name), vec![0; 256 << 10]);
    let mut read_for = |seconds: f64| {
        let (started, mut bytes) = (Instant::now(), 0);
        while started.elapsed().as_secs_f64() < seconds {
            bytes += Some(stream.read(&mut buffer).unwrap()).filter(|length| *length > 0).unwrap();
        }
        bytes as f64 / 1e6 / started.elapsed().as_secs_f64()
    };
    read_for(0.5);
    read_for(2.0)
}

fn bulk(site: &Site<'_>, ssh: &Ssh<'_>, tunnel: u16) {
    let source = start_a_source();
    for (line, is_long) in [("near", false), ("far", true)] {
        let via = |port| if is_long { delay::line_to(port, ROUND_TRIP) } else { port };
        let (name, _agent) = tunnelled::build(site, line, source, via(site.hostgate.gateway_port));
        let (forwarded, _client) = ssh.forward(source, via(ssh.port));
        let ports = [tunnel, forwarded];
        let [own, by_ssh] =
            interleaved::<2>(3, |way| megabytes_a_second(ports[way], &name)).each_ref().map(Samples::median);
        let delay = if is_long { "100 ms" } else { "no" };
        show(&format!("with {delay} delay, MB/s: tunnel; ssh -R"), format!("{own:.0}; {by_ssh:.0}"));
        judge("tunnel / ssh -R", own / by_ssh, 1.0..);
    }
}

fn idle(site: &Site<'_>, tunnel: u16, serve: impl Fn() -> Server) {
    let (count, identities, mut agents) =
        (setting("BENCH_SITES", 1000), Identities::new(site.admin), Vec::new());
    tunnelled::copy(site, "original", count, |host| {
        agents.push((identities.certify(host), host["status"]["report"].clone()));
    });
    let (server, crowd) = (serve(), Crowd::new(site.hostgate.gateway_port));
    agents.into_iter().for_each(|(tls, report)| crowd.add(tls, &report));
    let names = within(Duration::from_mins(5), "all are named and linked", || {
        thread::sleep(Duration::from_secs(2));
        let mut names = tunnelled::endpoint_names(site);
        names.retain(|name| name.contains("copy"));
        (crowd.links() == count && names.len() == count).then_some(names)
    });
    let before = resident_mebibytes(server.process.id());
    let mut streams = Vec::new();
    for names in names.chunks(50) {
        streams.extend(
            names.iter().flat_map(|name| [name; STREAMS_OF_AN_IDLE_SITE]).map(|name| greet(tunnel, name)),
        );
        until("the streams are open", || server.metric("tunnel_streams") == streams.len() as f64);
    }
    await_rest(&server);
    let after = resident_mebibytes(server.process.id());
    show(
        &format!("{count} linked sites, MiB; with {} streams", streams.len()),
        format!("{before:.0}; {after:.0}"),
    );
    judge("the whole replica, MiB", after, ..=128.0);
}
