//! etcd, kube-apiserver and kube-controller-manager.

use std::{collections::HashMap, path::PathBuf, sync::Mutex};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{Api, Process, Sandbox, Task, free_port, pki, until};

/// By default the signer signs 20 certificates a second.
const NO_RATE_LIMIT: &str = "--kube-api-qps=5000 --kube-api-burst=5000";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    Etcd,
    ApiServer,
    Controllers,
}

pub struct Plane {
    pub admin: Api,
    pub port: u16,
    etcd_ports: [u16; 2],
    is_managed: bool,
    parts: Mutex<HashMap<Part, Process>>,
    pub sandbox: Sandbox,
}

/// A file under the folder that this environment variable names.
pub fn tool(variable: &str, name: &str) -> PathBuf {
    let default = if variable == "KUBE_BIN_DIR" { "kube/bin" } else { "test" };
    let installed = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../.tools").join(default);
    let path = std::env::var_os(variable).map_or_else(installed, PathBuf::from).join(name);
    path.canonicalize().unwrap_or_else(|_| panic!("{} is missing; run this through make", path.display()))
}

fn kubeconfig(sandbox: &Sandbox, port: u16, user: &Value) -> Value {
    let authority = BASE64_STANDARD.encode(sandbox.read("ca.crt"));
    let cluster =
        json!({ "server": format!("https://127.0.0.1:{port}"), "certificate-authority-data": authority });
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "testbed",
        "clusters": [{ "name": "testbed", "cluster": cluster }],
        "users": [{ "name": "testbed", "user": user }],
        "contexts": [{ "name": "testbed", "context": { "cluster": "testbed", "user": "testbed" } }],
    })
}

impl Plane {
    pub const KUBECONFIG: &str = "admin.kubeconfig";

    pub fn start() -> Self {
        Self::new(false)
    }

    /// As a cloud's: it takes no bootstrap tokens, and signs no client certificates.
    pub fn managed() -> Self {
        Self::new(true)
    }

    fn new(is_managed: bool) -> Self {
        let (sandbox, port, password) = (Sandbox::default(), free_port(), pki::password());
        pki::write(&sandbox);
        sandbox.write("tokens.csv", format!("{password},admin,admin,system:masters\n"));
        let config = kubeconfig(&sandbox, port, &json!({ "token": password }));
        sandbox.write(Self::KUBECONFIG, config.to_string());
        let etcd_ports = [free_port(), free_port()];
        let plane =
            Self { admin: Api::new(&config), port, etcd_ports, is_managed, parts: Mutex::default(), sandbox };
        for part in [Part::Etcd, Part::ApiServer] {
            plane.launch(part, "");
        }
        plane.restart(Part::Controllers, NO_RATE_LIMIT);
        plane
    }

    pub fn process_id(&self, part: Part) -> u32 {
        self.parts.lock().unwrap()[&part].id()
    }

    /// The writes that the API server has answered with 409.
    pub fn conflicts(&self) -> usize {
        let page = crate::text(&self.admin.get("/metrics"));
        let is_wanted = |line: &&str| {
            line.starts_with(r#"apiserver_request_total{code="409""#) && !line.contains("leases")
        };
        page.lines()
            .filter(is_wanted)
            .map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap())
            .sum()
    }

    /// etcd's own API, as JSON.
    pub fn etcd(&self) -> Api {
        let mut config = self.kubeconfig(&json!({}));
        config["clusters"][0]["cluster"]["server"] =
            json!(format!("http://127.0.0.1:{}", self.etcd_ports[0]));
        Api::new(&config)
    }

    /// By `kill -9`.
    pub fn stop(&self, part: Part) {
        self.parts.lock().unwrap().remove(&part);
    }

    pub fn restart(&self, part: Part, flags: &str) {
        self.stop(part);
        if part == Part::Controllers {
            self.await_ready();
        }
        self.launch(part, flags);
        self.await_ready();
    }

    /// The longest lifetime that the signer gives. It backdates each certificate by 5 minutes more.
    pub fn sign_for(&self, duration: &str) {
        self.restart(Part::Controllers, &format!("{NO_RATE_LIMIT} --cluster-signing-duration={duration}"));
    }

    fn await_ready(&self) {
        until("the API server is ready", || {
            let is_up = self.parts.lock().unwrap().values_mut().all(Process::is_running);
            assert!(is_up, "a part of the control plane has exited");
            ["/readyz", "/api/v1/namespaces/default"].iter().all(|path| self.admin.read(path).code == 200)
        });
    }

    fn launch(&self, part: Part, extra_flags: &str) {
        let [etcd, peer] = self.etcd_ports.map(|port| format!("http://127.0.0.1:{port}"));
        let authorizers =
            if extra_flags.contains("--authorization") { "" } else { "--authorization-mode=Node,RBAC" };
        let (bootstrap_tokens, signing) = if self.is_managed {
            ("", "")
        } else {
            ("--enable-bootstrap-token-auth", "--controllers=csrsigning,csrapproving,tokencleaner")
        };
        let (program, flags) = match part {
            Part::Etcd => (
                "etcd",
                format!(
                    "--data-dir=etcd --unsafe-no-fsync --listen-client-urls={etcd} --advertise-client-urls={etcd}
                     --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
                ),
            ),
            Part::ApiServer => (
                "kube-apiserver",
                format!(
                    "--etcd-servers={etcd} --secure-port={} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
                     --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/16
                     --tls-cert-file=apiserver.crt --tls-private-key-file=apiserver.key --client-ca-file=ca.crt
                     {bootstrap_tokens} --token-auth-file=tokens.csv {authorizers}
                     --service-account-issuer=https://kubernetes.default.svc
                     --service-account-key-file=accounts.pub --service-account-signing-key-file=accounts.key",
                    self.port
                ),
            ),
            Part::Controllers => (
                "kube-controller-manager",
                format!(
                    "--kubeconfig={} --secure-port=0 --leader-elect=false
                     --cluster-signing-cert-file=ca.crt --cluster-signing-key-file=ca.key
                     --controllers=csrcleaner,garbagecollector,namespace,clusterrole-aggregation {signing}",
                    Self::KUBECONFIG
                ),
            ),
        };
        let process =
            self.sandbox.task(tool("KUBE_BIN_DIR", program), &format!("{flags} {extra_flags}")).spawn();
        self.parts.lock().unwrap().insert(part, process);
    }

    /// A kubeconfig with this `user` stanza.
    pub fn kubeconfig(&self, user: &Value) -> Value {
        kubeconfig(&self.sandbox, self.port, user)
    }

    /// A program that is to act as the administrator.
    pub fn as_admin(&self, program: impl AsRef<std::path::Path>, arguments: &str) -> Task<'_> {
        self.sandbox.task(program, arguments).env("KUBECONFIG", Self::KUBECONFIG)
    }

    pub fn kubectl(&self, arguments: &str) -> Task<'_> {
        self.as_admin(tool("KUBE_BIN_DIR", "kubectl"), arguments)
    }

    pub fn apply(&self, manifest: impl ToString) {
        self.kubectl("apply --validate=false -f -").stdin(manifest).run().ok();
    }

    /// Lets a group use these verbs on a resource, everywhere.
    pub fn grant(&self, group: &str, verbs: &str, resource: &str) {
        let name = self.sandbox.fresh("grant");
        self.kubectl(&format!("create clusterrole {name} --verb={verbs} --resource={resource}")).run().ok();
        self.kubectl(&format!("create clusterrolebinding {name} --clusterrole={name} --group={group}"))
            .run()
            .ok();
    }
}
