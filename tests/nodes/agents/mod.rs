//! How the agent gets onto a box, and how it is updated there.

mod script;
mod updates;

use std::{
    fs,
    path::{Path, PathBuf},
};

use lab::{Boot, Lab, Management, TestBox};
use testbed::{Server, Site, text, until};

const GATES: &str = "SecureAccess=true,Provider=true,Gateway=true";
pub const FILE: &str =
    if cfg!(target_arch = "aarch64") { "hostgate-linux-arm64" } else { "hostgate-linux-amd64" };

/// A gateway that hands out whatever the test gives it.
struct Depot<'a> {
    server: Option<Server>,
    /// Where boxes dial it.
    url: String,
    management: Management<'a>,
    lab: &'a Lab,
}

impl<'a> Depot<'a> {
    fn start(lab: &'a Lab) -> Self {
        Self::with(lab, Management::start(lab, GATES, &[]))
    }

    fn with(lab: &'a Lab, management: Management<'a>) -> Self {
        let url = management.door_to(management.hostgate.gateway_port);
        let mut depot = Self { server: None, url, management, lab };
        depot.serve(&build(lab, ""));
        depot
    }

    fn site(&self) -> Site<'_> {
        self.management.hostgate.site_named("default")
    }

    /// As a rollout of another image does. Returns the digest.
    fn serve(&mut self, binary: &[u8]) -> String {
        let folder = self.lab.sandbox.path("agents");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(FILE), binary).unwrap();
        self.stop();
        self.resume();
        let digest = self.lab.sha256(&folder.join(FILE));
        let published = "/api/v1/namespaces/hostgate-system/configmaps/hostgate-gateway";
        until("the gateway says what it serves", || {
            self.site().admin.read(published).body["data"][FILE] == digest
        });
        digest
    }

    fn stop(&mut self) {
        self.server = None;
    }

    fn resume(&mut self) {
        let folder = self.lab.sandbox.path("agents");
        let flags = format!(
            "--agent-dir={} --gateway-url={} --host-timeout=20s --leader-elect=false",
            folder.display(),
            self.url
        );
        self.server = Some(self.management.hostgate.serve(&flags));
    }

    fn script(&self, flags: &str) -> String {
        self.site().cli(&format!("token create -o script {flags}")).ok()
    }

    fn install(&self, name: &str, flags: &str) -> TestBox<'a> {
        let host = self.lab.boot(name, Boot::Systemd);
        host.write("/run/join.sh", &self.script(""));
        host.sh(&format!("sh /run/join.sh --interval=2s {flags}")).ok();
        host
    }

    fn reported_digest(&self, name: &str) -> String {
        text(&self.site().host(name)["status"]["report"]["agent"]["binary"]["digest"])
    }
}

/// The binary under test, with another digest for each mark.
fn build(lab: &Lab, mark: &str) -> Vec<u8> {
    let stripped = lab.sandbox.path("stripped");
    if !stripped.exists() {
        // Each new gateway compresses it, and a debug build's symbols would double that.
        lab.sandbox.task("strip", "-o stripped").arg(&lab.binary).run().ok();
    }
    [&fs::read(stripped).unwrap(), mark.as_bytes()].concat()
}

/// A file of `make release`.
pub fn released(name: &str) -> PathBuf {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("dist/release").join(name);
    assert!(file.exists(), "{} is missing; run `make release`", file.display());
    file
}
