//! The management cluster: a control plane with Cluster API's managers and hostgate, each under its shipped RBAC.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    sync::Mutex,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use testbed::{
    Api, Crd, Door, Installation, Part, Plane, Process, Server, Task, Token, documents, free_port, text,
    until,
};

use crate::{
    Balancer, Lab,
    pods::{self, TunnelService},
    tool,
};

/// Beside the usual ones. The managers' roles are aggregated.
const CONTROLLERS: &str = "--controllers=clusterrole-aggregation --kube-api-qps=500";

#[derive(Clone, Copy)]
pub enum Manager {
    /// Enough for Clusters, and for Machines that name their own bootstrap Secret.
    Core,
    KubeadmBootstrap,
    KubeadmControlPlane,
}

impl Manager {
    pub const ALL: &[Self] = &[Self::Core, Self::KubeadmBootstrap, Self::KubeadmControlPlane];

    fn program(self) -> &'static str {
        match self {
            Self::Core => "capi-core",
            Self::KubeadmBootstrap => "capi-bootstrap",
            Self::KubeadmControlPlane => "capi-control-plane",
        }
    }

    /// Applies all of its manifests but the Deployment, and runs it as a process instead.
    fn start(self, plane: &Plane, has_dns: bool, updates_in_place: bool) -> Process {
        let (name, port, health_port) = (self.program(), free_port(), free_port());
        let mut objects = documents(&fs::read_to_string(tool(&format!("go/{name}.yaml"))).unwrap());
        objects.retain(|object| {
            !["Deployment", "Service", "Certificate", "Issuer"].iter().any(|kind| object["kind"] == *kind)
        });
        objects.iter_mut().for_each(|object| call_loopback(object, port, &plane.sandbox.read("ca.crt")));
        // As `clusterctl init` does. A move sees no other kinds.
        for crd in objects.iter_mut().filter(|object| object["kind"] == "CustomResourceDefinition") {
            crd["metadata"]["labels"]["clusterctl.cluster.x-k8s.io"] = json!("");
        }
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": objects });
        plane.kubectl("create --validate=false -f -").stdin(list).run().ok();
        plane.kubectl("wait --for=condition=Established --timeout=80s crd --all").run().ok();

        let account = &objects.iter().find(|object| object["kind"] == "ServiceAccount").unwrap()["metadata"];
        let [namespace, account] = [&account["namespace"], &account["name"]].map(text);
        let token =
            plane.kubectl(&format!("create token {account} -n {namespace} --duration=24h")).run().ok();
        let config = plane.kubeconfig(&json!({ "token": token.trim() }));
        let file = plane.sandbox.write(&format!("{name}.kubeconfig"), config.to_string());
        let rights = Api::new(&config);
        until("its role is aggregated", || {
            rights.read("/apis/cluster.x-k8s.io/v1beta2/clusters").code == 200
        });

        let in_place = match self {
            Self::Core if updates_in_place => ",RuntimeSDK=true,InPlaceUpdates=true",
            Self::KubeadmControlPlane if updates_in_place => ",InPlaceUpdates=true",
            _ => "",
        };
        // The API server's own certificate is for 127.0.0.1 too.
        let flags = format!(
            "--kubeconfig={file} --diagnostics-address=0 --health-addr=127.0.0.1:{health_port} --webhook-port={port}
             --webhook-cert-dir=. --webhook-cert-name=apiserver.crt --webhook-key-name=apiserver.key
             --feature-gates=ClusterTopology=true{in_place}"
        );
        let program = tool(&format!("go/{name}"));
        let task = if has_dns {
            pods::as_a_pod(plane, &program, &flags)
        } else {
            plane.sandbox.task(program, &flags)
        };
        let mut process = task.spawn();
        until(&format!("{name} serves its webhooks"), || {
            assert!(process.is_running(), "{name} has exited");
            std::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
        });
        process
    }
}

/// Points every `clientConfig` in an object at a port on loopback.
fn call_loopback(object: &mut Value, port: u16, authority: &str) {
    let redirect = |client: &mut Value| {
        let url = format!("https://127.0.0.1:{port}{}", text(&client["service"]["path"]));
        *client = json!({ "url": url, "caBundle": BASE64_STANDARD.encode(authority) });
    };
    object.pointer_mut("/spec/conversion/webhook/clientConfig").map(redirect);
    for webhook in object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
        redirect(&mut webhook["clientConfig"]);
    }
}

struct Tunnels {
    service: TunnelService,
    /// The gateway's public address.
    door: Balancer,
    _dns: Process,
}

pub struct Management<'a> {
    /// In the order in which they were asked for.
    pub managers: Vec<Process>,
    /// Installed, and not yet running: the test starts replicas with `serve`, `doomed_replica` and the like.
    pub hostgate: Installation,
    /// With the gateway, the provider and managers.
    tunnels: Option<Tunnels>,
    lab: &'a Lab,
    doors: Mutex<Vec<Balancer>>,
}

impl<'a> Management<'a> {
    /// The gates for Machines, with only this door.
    pub fn gates(door: Door) -> &'static str {
        match door {
            Door::Direct => "SecureAccess=true,Provider=true",
            Door::Gateway => "SecureAccess=true,Provider=true,Gateway=true,DirectAccess=false",
        }
    }

    /// `managers` start with [`Manager::Core`]. With none, there is only a CRD for Clusters. With `DirectAccess=false`,
    /// the control plane is as managed ones are.
    pub fn start(lab: &'a Lab, gates: &str, managers: &[Manager]) -> Self {
        let plane = if gates.contains("DirectAccess=false") { Plane::managed() } else { Plane::start() };
        plane.restart(Part::Controllers, CONTROLLERS);
        if managers.is_empty() {
            plane.install(Crd::Clusters);
        }
        let has_tunnels =
            !managers.is_empty() && ["Gateway=true", "Provider=true"].iter().all(|it| gates.contains(it));
        let dns = has_tunnels.then(|| pods::start_dns(&plane));
        let in_place = gates.contains("InPlaceUpgrades=true");
        let managers = managers.iter().map(|manager| manager.start(&plane, has_tunnels, in_place)).collect();
        let hostgate = Installation::by_url(plane, &lab.binary, gates, "");
        // The garbage collector would take half a minute to notice the new kinds.
        hostgate.plane.restart(Part::Controllers, CONTROLLERS);
        let tunnels = dns.map(|_dns| Tunnels {
            service: TunnelService::create(&hostgate.plane),
            door: lab.balancer(),
            _dns,
        });
        Self { managers, hostgate, tunnels, lab, doors: Mutex::default() }
    }

    /// The replica that the API server calls. With tunnels, it is behind their Service and the gateway's address.
    pub fn serve(&self, flags: &str) -> Server {
        self.hostgate.serve(&format!("{flags} {}", self.as_a_pod(self.hostgate.gateway_port, true)))
    }

    /// The same, but boxes reach only the replicas that follow.
    pub fn serve_without_links(&self, flags: &str) -> Server {
        self.hostgate.serve(&format!("{flags} {}", self.as_a_pod(self.hostgate.gateway_port, false)))
    }

    /// Boxes link to the first that lives.
    pub fn replica(&self, flags: &str) -> Server {
        self.hostgate.replica(&format!("{flags} {}", self.as_a_pod(free_port(), true)))
    }

    fn as_a_pod(&self, gateway_port: u16, takes_links: bool) -> String {
        let Some(Tunnels { service, door, .. }) = &self.tunnels else { return String::new() };
        if takes_links {
            door.add((Ipv4Addr::LOCALHOST, gateway_port));
        }
        format!(
            "--gateway-url=https://{}:{} --gateway-listen=127.0.0.1:{gateway_port} --tunnel-listen={}",
            Lab::GATEWAY_NAME,
            door.address.port(),
            service.add_pod(&self.hostgate.plane)
        )
    }

    /// What each tunnel name resolves to in a Pod.
    pub fn tunnel_address(&self) -> SocketAddr {
        self.tunnels.as_ref().expect("this management cluster has no tunnels").service.address()
    }

    /// A token's bootstrap kubeconfig, with an address at which boxes reach its server, and no other.
    pub fn bootstrap_kubeconfig(&self, token: &Token) -> String {
        let (kubeconfig, server) = self.server_of(token);
        if server.contains(Lab::GATEWAY_NAME) {
            return kubeconfig;
        }
        self.bootstrap_kubeconfig_via(token, server.rsplit_once(':').unwrap().1.parse().unwrap())
    }

    /// The same, through this port on loopback, such as a [`testbed::Relay`]'s.
    pub fn bootstrap_kubeconfig_via(&self, token: &Token, port: u16) -> String {
        let (kubeconfig, server) = self.server_of(token);
        kubeconfig.replace(&server, &self.door_to(port))
    }

    fn server_of(&self, token: &Token) -> (String, String) {
        let kubeconfig = self.hostgate.plane.sandbox.read(&token.file);
        let server = text(&documents(&kubeconfig)[0]["clusters"][0]["cluster"]["server"]);
        (kubeconfig, server)
    }

    /// A URL at which boxes reach this port on loopback.
    pub fn door_to(&self, port: u16) -> String {
        let door = self.lab.balancer();
        door.add((Ipv4Addr::LOCALHOST, port));
        let url = format!("https://{}:{}", Lab::GATEWAY_NAME, door.address.port());
        self.doors.lock().unwrap().push(door);
        url
    }

    /// clusterctl, as the administrator.
    pub fn clusterctl(&self, arguments: &str) -> Task<'_> {
        let clusterctl = self.hostgate.plane.as_admin(tool("go/clusterctl"), arguments);
        clusterctl.env("CLUSTERCTL_DISABLE_VERSIONCHECK", "true")
    }
}
