//! hostgate on a control plane: the shipped manifests, and the real binary under the shipped ServiceAccount.

use std::{
    io::{Read, Write},
    net::TcpStream,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{Api, Crd, Plane, Process, Site, Task, documents, free_port, text, until};

pub const MUTATING: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/hostgate";
pub const VALIDATING: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/hostgate";

fn with_a_loopback_service(plane: &Plane, binary: &Path, gates: &str, port: u16) -> Value {
    let mut objects =
        documents(&plane.sandbox.task(binary, &format!("manifests --feature-gates={gates}")).run().ok());
    for object in &mut objects {
        if object["kind"] == "Service" {
            object["spec"] = json!({ "type": "ExternalName", "externalName": "localhost" });
        }
        for webhook in object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
            webhook["clientConfig"]["service"]["port"] = json!(port);
        }
    }
    json!({ "apiVersion": "v1", "kind": "List", "items": objects })
}

fn gateway_url(gates: &str, port: u16) -> String {
    if gates.contains("Gateway=true") {
        format!("--gateway-url=https://127.0.0.1:{port}")
    } else {
        String::new()
    }
}

pub struct Installation {
    pub binary: PathBuf,
    /// Where the API server calls the webhooks.
    pub port: u16,
    /// That of `--gateway-url`, if the gates have `Gateway`. `serve` listens on it, unless it is told another.
    pub gateway_port: u16,
    /// Acts as the ServiceAccount.
    pub account: Api,
    pub(crate) gates: String,
    pub(crate) has_a_doorkeeper: AtomicBool,
    pub plane: Plane,
}

impl Installation {
    pub const KUBECONFIG: &str = "hostgate.kubeconfig";

    /// With `SecureAccess`, beside the Cluster CRD.
    pub fn standard(binary: impl AsRef<Path>) -> Self {
        let plane = Plane::start();
        plane.install(Crd::Clusters);
        Self::by_url(plane, binary, "SecureAccess=true", "")
    }

    /// With the gateway beside the direct way.
    pub fn with_the_gateway(binary: impl AsRef<Path>) -> Self {
        let plane = Plane::start();
        plane.install(Crd::Clusters);
        Self::by_url(plane, binary, "SecureAccess=true,Gateway=true", "")
    }

    /// With the provider too, beside stand-ins for the CRDs of Clusters and Machines.
    pub fn with_the_provider(binary: impl AsRef<Path>) -> Self {
        let plane = Plane::start();
        plane.install(Crd::Clusters);
        plane.apply(include_str!("../crds/machines.yaml"));
        Self::by_url(plane, binary, "SecureAccess=true,Provider=true", "")
    }

    /// The API server calls a URL, over HTTP/2. `flags` are for `hostgate manifests`.
    pub fn by_url(plane: Plane, binary: impl AsRef<Path>, gates: &str, flags: &str) -> Self {
        let (port, gateway_port) = (free_port(), free_port());
        let gateway = gateway_url(gates, gateway_port);
        let command = format!(
            "manifests --feature-gates={gates} {gateway} --webhook-url=https://127.0.0.1:{port} {flags}"
        );
        plane.apply(plane.sandbox.task(&binary, &command).run().ok());
        Self { gateway_port, ..Self::adopt(plane, binary, gates, port) }
    }

    /// The API server calls a Service, over HTTP/1.1 as in production.
    pub fn by_service(plane: Plane, binary: impl AsRef<Path>, gates: &str) -> Self {
        let port = free_port();
        plane.apply(with_a_loopback_service(&plane, binary.as_ref(), gates, port));
        Self::adopt(plane, binary, gates, port)
    }

    /// What `by_service` applied.
    pub fn manifests(&self) -> Value {
        with_a_loopback_service(&self.plane, &self.binary, &self.gates, self.port)
    }

    /// For manifests that are applied already.
    pub fn adopt(plane: Plane, binary: impl AsRef<Path>, gates: &str, port: u16) -> Self {
        let path = "/api/v1/namespaces/hostgate-system/serviceaccounts/hostgate/token";
        let token = plane.admin.create(path, &json!({ "spec": { "expirationSeconds": 30 * 86_400 } })).ok();
        let config = plane.kubeconfig(&json!({ "token": text(&token["status"]["token"]) }));
        plane.sandbox.write(Self::KUBECONFIG, config.to_string());
        let account = Api::new(&config);
        until("Hosts are served", || account.read("/apis/hostgate.dev/v1alpha1/hosts").code == 200);
        Self {
            binary: binary.as_ref().into(),
            port,
            gateway_port: free_port(),
            account,
            gates: gates.into(),
            has_a_doorkeeper: AtomicBool::default(),
            plane,
        }
    }

    /// Changes the `clientConfig` of every webhook.
    pub fn edit_webhooks(&self, edit: impl Fn(&mut Value)) {
        for path in [MUTATING, VALIDATING] {
            let mut webhooks = self.plane.admin.get(path)["webhooks"].take();
            webhooks
                .as_array_mut()
                .unwrap()
                .iter_mut()
                .for_each(|webhook| edit(&mut webhook["clientConfig"]));
            self.plane.admin.patch(path, json!({ "webhooks": webhooks })).ok();
        }
    }

    /// Sets every `caBundle`, as cert-manager would.
    pub fn trust(&self, authorities: &str) -> String {
        let bundle = BASE64_STANDARD.encode(authorities);
        self.edit_webhooks(|client| client["caBundle"] = json!(bundle));
        bundle
    }

    /// Applies the role from the changelog.
    pub fn let_old_agents_report(&self) {
        let changelog = include_str!("../../../CHANGELOG.md").lines().map(str::trim);
        for command in changelog
            .filter(|line| line.starts_with("kubectl create") && line.contains("hostgate-old-agents"))
        {
            self.plane.kubectl(command.trim_start_matches("kubectl ")).run().ok();
        }
    }

    /// `hostgate`, as the administrator.
    pub fn cli(&self, arguments: &str) -> Task<'_> {
        self.plane.as_admin(&self.binary, arguments)
    }

    /// The replica that the API server calls, once it is ready.
    pub fn serve(&self, flags: &str) -> Server {
        self.launch(self.port, flags, |task| task).ready()
    }

    /// Another replica, once it is ready.
    pub fn replica(&self, flags: &str) -> Server {
        self.launch(free_port(), flags, |task| task).ready()
    }

    pub fn launch<'a>(&'a self, port: u16, flags: &str, adapt: impl FnOnce(Task<'a>) -> Task<'a>) -> Server {
        let metrics_port = free_port();
        let mut command = format!(
            "serve --feature-gates={} --listen=127.0.0.1:{port} --metrics-listen=127.0.0.1:{metrics_port} {flags}",
            self.gates
        );
        if self.gates.contains("Gateway=true") && !flags.contains("--gateway-url") {
            command += &format!(" {}", gateway_url(&self.gates, self.gateway_port));
        }
        if self.gates.contains("Gateway=true") && !flags.contains("--gateway-listen") {
            let is_reached = port == self.port && !self.has_a_doorkeeper.load(Ordering::Relaxed);
            let listen = if is_reached { self.gateway_port } else { free_port() };
            command += &format!(" --gateway-listen=127.0.0.1:{listen}");
        }
        if !flags.contains("--tunnel-listen") {
            command += " --tunnel-listen=127.0.0.1:0";
        }
        if !flags.contains("--kubeconfig") {
            command += &format!(" --kubeconfig={}", Self::KUBECONFIG);
        }
        Server { process: adapt(self.plane.sandbox.task(&self.binary, &command)).spawn(), port, metrics_port }
    }

    /// A new namespace.
    pub fn site(&self) -> Site<'_> {
        self.site_labelled(json!({}))
    }

    /// A label that is added later takes a moment to reach admission.
    pub fn site_labelled(&self, labels: Value) -> Site<'_> {
        let name = self.plane.sandbox.fresh("site");
        let metadata = json!({ "name": name, "labels": labels });
        self.plane.admin.create("/api/v1/namespaces", &json!({ "metadata": metadata })).ok();
        self.site_named(&name)
    }

    pub fn site_named(&self, name: &str) -> Site<'_> {
        Site::new(self, name)
    }
}

/// A running `hostgate serve`. Dropping it is `kill -9`.
pub struct Server {
    pub process: Process,
    pub port: u16,
    pub metrics_port: u16,
}

impl Server {
    #[track_caller]
    pub fn ready(mut self) -> Self {
        until("hostgate is ready", || {
            assert!(self.process.is_running(), "hostgate has exited");
            self.probe("/readyz").0 == 200
        });
        self
    }

    /// The status and body of a page on the metrics port; zero if it does not answer.
    pub fn probe(&self, path: &str) -> (u16, String) {
        let fetch = || {
            let mut stream = TcpStream::connect(("127.0.0.1", self.metrics_port)).ok()?;
            stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
            let mut response = String::new();
            stream.read_to_string(&mut response).ok()?;
            Some((response.split(' ').nth(1)?.parse().ok()?, response.split_once("\r\n\r\n")?.1.to_owned()))
        };
        fetch().unwrap_or_default()
    }

    /// Waits for a series, which may not exist yet, to have this value.
    #[track_caller]
    pub fn await_metric(&self, series: &str, value: u64) {
        let wanted = format!("hostgate_{series} {value}");
        until(&wanted, || self.probe("/metrics").1.lines().any(|line| line == wanted));
    }

    /// The value of a series, named without the `hostgate_` in front.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        let (page, start) = (self.probe("/metrics").1, format!("hostgate_{series} "));
        let value = page.lines().find_map(|line| line.strip_prefix(&start));
        value.unwrap_or_else(|| panic!("no {series} in\n{page}")).parse().unwrap()
    }
}
