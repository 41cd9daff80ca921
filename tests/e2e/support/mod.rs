//! What several groups of tests share.

pub mod balanced;
pub mod disk;
pub mod fixtures;
pub mod link;
pub mod provisioner;
pub mod proxy;
pub mod throttle;
pub mod traffic;
pub mod wire;

use std::sync::LazyLock;

use serde_json::Value;
use testbed::{Crd, Door, Installation, Plane, Server, Site, Task, tool};

pub const BINARY: &str = env!("CARGO_BIN_EXE_hostgate");

static SHARED: LazyLock<(Installation, Server)> = LazyLock::new(|| {
    let plane = Plane::start();
    plane.install(Crd::Clusters);
    plane.install(Crd::ByoHosts);
    let hostgate = Installation::by_url(plane, BINARY, "SecureAccess=true,BYOH=true", "");
    let server = hostgate.serve("--log-format=json --host-timeout=10m");
    (hostgate, server)
});

static SHARED_GATEWAY: LazyLock<(Installation, Server)> = LazyLock::new(|| {
    let hostgate = own_behind(Door::Gateway);
    let server = hostgate.serve("--log-format=json --host-timeout=10m");
    (hostgate, server)
});

fn shared_behind(door: Door) -> &'static (Installation, Server) {
    match door {
        Door::Direct => &SHARED,
        Door::Gateway => &SHARED_GATEWAY,
    }
}

/// The installation of the tests that neither stop nor reconfigure anything.
pub fn shared() -> &'static Installation {
    &SHARED.0
}

pub fn shared_server() -> &'static Server {
    &SHARED.1
}

/// A new namespace there.
pub fn site() -> Site<'static> {
    shared().site()
}

/// A new namespace in the shared installation that has only this door.
pub fn site_behind(door: Door) -> Site<'static> {
    shared_behind(door).0.site()
}

pub fn server_behind(door: Door) -> &'static Server {
    &shared_behind(door).1
}

pub fn own_behind(door: Door) -> Installation {
    Installation::behind(door, BINARY)
}

/// An installation for one test, with nothing running yet.
pub fn own() -> Installation {
    Installation::standard(BINARY)
}

/// A Cluster's pause and gate label.
pub fn gate(cluster: &Value) -> (bool, &str) {
    let label = cluster["metadata"]["labels"]["hostgate.dev/gate"].as_str();
    (cluster["spec"]["paused"] == true, label.unwrap_or("none"))
}

pub const WAITING: (bool, &str) = (true, "waiting");
pub const RELEASED: (bool, &str) = (false, "released");

/// Runs `work` on each item at once.
pub fn together<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

pub fn count(verdicts: &[String], reason: &str) -> usize {
    verdicts.iter().filter(|verdict| *verdict == reason).count()
}

/// An object's place in the order of all writes.
pub fn revision(object: &Value) -> u64 {
    testbed::text(&object["metadata"]["resourceVersion"]).parse().unwrap()
}

/// The revision at which a recorded object first `holds`, once the recording has seen it.
#[track_caller]
pub fn first_revision(recording: &testbed::Recording, holds: impl Fn(&Value) -> bool) -> u64 {
    testbed::eventually("it is recorded", || {
        recording.history().iter().find(|object| holds(object)).map(revision)
    })
}

/// The lines of a table, with one space between words.
pub fn words(table: &str) -> Vec<String> {
    table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

/// One field of each object in a JSON list.
#[track_caller]
pub fn column(list: &Value, field: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|each| testbed::text(&each[field])).collect()
}

/// A kubeconfig file for a person of this name, who has this ClusterRole in the site's namespace and nothing else.
pub fn person(site: &Site<'_>, name: &str, role: &str) -> String {
    site.kubectl(&format!("create rolebinding {name} --clusterrole={role} --user={name}")).run().ok();
    let mut config: Value = serde_json::from_str(&site.sandbox.read(Plane::KUBECONFIG)).unwrap();
    config["users"][0]["user"]["as"] = name.into();
    let api = testbed::Api::new(&config);
    testbed::until("the role is in force", || api.read(&site.hosts()).code == 200);
    site.sandbox.write(&site.sandbox.fresh(name), config.to_string())
}

/// The audit lines about one Host, from a server that logs JSON.
pub fn audit_lines(server: &Server, site: &Site<'_>, host: &str) -> Vec<Value> {
    let (log, host) = (server.process.log(), format!("{}/{host}", site.name));
    let lines =
        log.lines().filter(|line| line.contains(&host)).filter_map(|line| serde_json::from_str(line).ok());
    lines.filter(|line: &Value| line["target"] == "hostgate::audit" && line["host"] == host).collect()
}

/// The program with its clock set off, as by `+100d`.
pub fn with_clock<'a>(task: Task<'a>, offset: &str) -> Task<'a> {
    // The loader splits this variable at spaces, so the library is found by its folder.
    let folder = tool("TEST_TOOLS_DIR", "lib/faketime");
    let task = task.env("LD_LIBRARY_PATH", folder).env("LD_PRELOAD", "libfaketime.so.1");
    task.env("FAKETIME", offset).env("DONT_FAKE_MONOTONIC", "1")
}
