//! Replicas behind a TCP load balancer, each with a line of its own to the API server.

use serde_json::{Value, json};
use testbed::{Installation, Relay, Server, free_port};

pub struct Balancer<'a> {
    hostgate: &'a Installation,
    flags: &'a str,
    webhooks: Relay,
    pub gateway: Relay,
}

/// Dropping it is `kill -9`.
pub struct Replica {
    pub server: Server,
    pub to_the_api_server: Relay,
    gateway_port: u16,
}

impl<'a> Balancer<'a> {
    /// `flags` are for each replica.
    pub fn start(hostgate: &'a Installation, flags: &'a str) -> Self {
        let [webhooks, gateway] =
            [hostgate.port, hostgate.gateway_port].map(|port| Relay::start(port, &[free_port()]));
        Self { hostgate, flags, webhooks, gateway }
    }

    /// It is ready, and gets no connections yet.
    pub fn replica(&self) -> Replica {
        let (plane, gateway_port) = (&self.hostgate.plane, free_port());
        let to_the_api_server = Relay::start(free_port(), &[plane.port]);
        let mut config: Value = plane.sandbox.read(Installation::KUBECONFIG).parse().unwrap();
        config["clusters"][0]["cluster"]["server"] =
            json!(format!("https://127.0.0.1:{}", to_the_api_server.port));
        let file = plane.sandbox.write(&plane.sandbox.fresh("kubeconfig"), config.to_string());
        let flags = format!("{} --kubeconfig={file} --gateway-listen=127.0.0.1:{gateway_port}", self.flags);
        Replica { server: self.hostgate.replica(&flags), to_the_api_server, gateway_port }
    }

    /// New connections go to these in turn.
    pub fn route_to(&self, replicas: &[&Replica]) {
        self.webhooks.route_to(&Vec::from_iter(replicas.iter().map(|replica| replica.server.port)));
        self.gateway.route_to(&Vec::from_iter(replicas.iter().map(|replica| replica.gateway_port)));
    }
}
