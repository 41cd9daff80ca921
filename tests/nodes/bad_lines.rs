//! A link through real proxies, and over a line that loses packets and forgets idle connections.

use std::time::Duration;

use serde_json::json;
use testbed::{Installation, Process, Relay, Site, Token, documents, free_port, merged, until};

const BINARY: &str = env!("CARGO_BIN_EXE_hostgate");

/// The kernel's connection tracking, set as a strict NAT's, and a loss of one packet in twenty on `$PORT`.
const BAD_LINE: &str = r#"
nft "add table ip line; add chain ip line in { type filter hook input priority 0; }
     add rule ip line in ct state invalid drop
     add rule ip line in tcp dport $PORT numgen random mod 20 0 drop
     add rule ip line in tcp sport $PORT numgen random mod 20 0 drop"
sysctl -q net.netfilter.nf_conntrack_tcp_timeout_established=30 net.netfilter.nf_conntrack_tcp_loose=0
"#;

/// Once the file `idle` exists, this shows that a connection without pings is lost on that line.
const IDLE_CONNECTION: &str = "import os, select, socket, sys, time
while not os.path.exists('idle'): time.sleep(0.1)
listener = socket.create_server(('127.0.0.1', 0))
near, far = socket.create_connection(listener.getsockname()), listener.accept()[0]
time.sleep(35)
near.send(b'.')
print('the idle connection is', 'alive' if select.select([far], [], [], 2)[0] else 'lost', file=sys.stderr)";

/// Merges `change` into the cluster of the token's bootstrap kubeconfig.
fn edit_cluster(site: &Site<'_>, token: &Token, change: serde_json::Value) {
    let mut config = documents(&site.sandbox.read(&token.file)).remove(0);
    config["clusters"][0]["cluster"] = merged(config["clusters"][0]["cluster"].take(), change);
    site.sandbox.write(&token.file, config.to_string());
}

/// The box and its Cluster have one name. The agent must ask only once an hour, so that the order has to be pushed.
#[track_caller]
fn order(site: &Site<'_>, name: &str, version: &str) {
    site.annotate(name, &[("version", version)]);
    site.admin.await_object(&site.host_path(name), &format!("has applied {version} on a link"), |host| {
        let (plan, report) = (&host["spec"]["plan"], &host["status"]["report"]);
        plan["version"] == version
            && report["appliedPlan"] == plan["hash"]
            && report["agent"]["isLinked"] == true
    });
}

/// A proxy on `port`. Only it knows that `gateway.test` is on loopback.
fn proxy(site: &Site<'_>, port: u16, command: &str) -> Process {
    let hosts = site.sandbox.write(&site.sandbox.fresh("hosts"), "127.0.0.1 gateway.test\n");
    let script = format!("mount --bind {hosts} /etc/hosts && exec {command}");
    let process = site.sandbox.task("unshare", "--mount sh -c").arg(script).spawn();
    until("the proxy listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    process
}

#[test]
fn a_box_joins_and_gets_its_orders_through_an_http_proxy_and_a_socks_proxy() {
    let hostgate = Installation::with_the_gateway(BINARY);
    let (_server, site) = (hostgate.serve(""), hostgate.site());
    let (http, socks, gateway) = (free_port(), free_port(), hostgate.gateway_port);
    let config = format!("Listen 127.0.0.1\nPort {http}\nBasicAuth shop s3cret\nConnectPort {gateway}\n");
    let _proxies = [
        proxy(&site, http, &format!("tinyproxy -d -c {}", site.sandbox.write("tinyproxy.conf", config))),
        proxy(&site, socks, &format!("microsocks -i 127.0.0.1 -p {socks} -u shop -P s3cret")),
    ];
    for (scheme, port) in [("http", http), ("socks5", socks)] {
        for way in ["file", "variable"] {
            let (name, url) = (format!("{scheme}-{way}"), format!("{scheme}://shop:s3cret@127.0.0.1:{port}"));
            let token = site.token(&format!("--cluster={name}"));
            edit_cluster(&site, &token, json!({"server": format!("https://gateway.test:{gateway}")}));
            let mut agent = site.agent(&name, &token, "--interval=1h");
            match way {
                "file" => edit_cluster(&site, &token, json!({"proxy-url": url})),
                _ => agent = agent.env("HTTPS_PROXY", url),
            }
            let agent = agent.spawn();
            site.add_cluster(&name, &[]);
            order(&site, &name, "v1.34.0");
            order(&site, &name, "v1.34.1");
            assert!(!agent.log().contains("s3cret") && !agent.log().contains("has ended"));
        }
    }
}

#[test]
fn one_link_lasts_on_a_slow_line_that_loses_packets_and_forgets_idle_connections() {
    let hostgate = Installation::with_the_gateway(BINARY);
    let (server, site) = (hostgate.serve(""), hostgate.site());
    // Not every kernel has netem, so a relay stands in for the delay.
    let line = Relay::start(free_port(), &[hostgate.gateway_port]);
    line.delay_by(Duration::from_millis(150));
    let token = site.token("--cluster=box");
    edit_cluster(&site, &token, json!({"server": format!("https://127.0.0.1:{}", line.port)}));
    site.add_cluster("box", &[]);

    let network = site.sandbox.write("network.py", include_str!("../e2e/support/own_network.py"));
    let idle = site.sandbox.write("idle.py", IDLE_CONNECTION);
    let setup = format!("PORT={} {BAD_LINE} python3 {idle} &", line.port);
    let inside = site.sandbox.task("python3", &format!("{network} {}", line.port)).arg(setup).arg(BINARY);
    let flags = format!(
        "agent --name=box --interval=1h --provisioner=/bin/true --bootstrap-kubeconfig={} --state-dir={}",
        token.file,
        site.disk("box")
    );
    let agent = flags.split(' ').fold(inside, |task, flag| task.arg(flag)).spawn();
    order(&site, "box", "v1.34.0");

    site.sandbox.write("idle", "");
    agent.says("the idle connection is lost");
    order(&site, "box", "v1.34.1");
    assert_eq!(server.metric("gateway_links_opened_total"), 1.0);
}
