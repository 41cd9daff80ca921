//! The way to a site, and who may take it. The boxes are stock ones in shops; their API servers are stand-ins.

mod access;
mod faults;
mod refusals;

use std::sync::LazyLock;

use lab::{Debian, Lab, Management, Manager, Shop, StandIn, TestBox};
use serde_json::{Value, json};
use testbed::{Door, Ran, Server, Task, eventually, text};

use super::Fleet;

fn management(lab: &Lab) -> Management<'_> {
    Management::start(lab, Management::gates(Door::Gateway), &[Manager::Core])
}

static LAB: LazyLock<Lab> = LazyLock::new(crate::lab);
static MANAGEMENT: LazyLock<Management<'static>> = LazyLock::new(|| management(&LAB));
static SERVER: LazyLock<Server> = LazyLock::new(|| MANAGEMENT.serve("--log-format=json"));

/// A new namespace, without a Cluster.
fn shared() -> Fleet<'static> {
    LazyLock::force(&SERVER);
    Fleet::without_a_cluster(&LAB, &MANAGEMENT)
}

impl<'a> Fleet<'a> {
    fn add_site(&self, spec: Value) {
        self.add_cluster(json!({"labels": {"hostgate.dev/gate": "released"}}), spec);
    }

    /// Makes the Cluster `edge`, and returns its endpoint's name.
    fn add_tunnel(&self) -> String {
        self.add_site(json!({"tunnel": true, "nodeCIDR": "10.254.0.0/16"}));
        text(&self.await_site("Ready", "Provisioned", "")["spec"]["controlPlaneEndpoint"]["host"])
    }

    #[track_caller]
    fn await_site(&self, kind: &str, reason: &str, words: &str) -> Value {
        self.site.admin.await_object(
            &self.path("HostgateCluster", "edge"),
            &format!("is {reason}: {words}"),
            |it| {
                let found = testbed::condition(it, kind);
                found["reason"] == reason && text(&found["message"]).contains(words)
            },
        )
    }

    fn join_in(&self, shop: &Shop<'a>, name: &str) -> TestBox<'a> {
        let host = shop.boot(name, Debian::Bookworm);
        host.enable_agent(&self.kubeconfig("--cluster=edge"), "--run-bootstrap");
        host
    }

    fn add_node(&self, name: &str, host: &str, is_control_plane: bool) {
        self.add_data(name, json!({"value": super::data_of(name)}));
        let labels = if is_control_plane { json!({"cluster.x-k8s.io/control-plane": ""}) } else { json!({}) };
        self.add_bare_machine(name, json!({"hostName": host}), labels);
    }

    fn run_node(&self, name: &str, host: &TestBox<'_>, is_control_plane: bool) {
        self.add_node(name, &host.name, is_control_plane);
        self.await_machine(name, "Provisioned", "");
    }

    fn delete_node(&self, name: &str) {
        self.site.admin.delete(&self.path("Machine", name)).ok();
        self.await_gone("Machine", name);
    }

    fn add_kubeconfig(&self, name: &str, server: &StandIn) {
        self.add_data("edge-kubeconfig", json!({"value": server.kubeconfig(name)}));
    }

    /// As a Pod would, with this server name and whatever certificate comes.
    fn curl(&self, name: &str, path: &str) -> Task<'a> {
        let address = self.management.tunnel_address();
        self.site.sandbox.task("curl", &format!("-sSk --connect-to ::{address} https://{name}:7445/{path}"))
    }

    /// The box that answers to this name.
    #[track_caller]
    fn await_answer(&self, name: &str) -> String {
        eventually("a box answers", || Some(self.curl(name, "who").run()).filter(|ran| ran.code == Some(0)))
            .stdout
    }

    /// 35 is a connection that ends before any TLS handshake.
    #[track_caller]
    fn assert_leads_nowhere(&self, name: &str) {
        let Ran { code, stdout, .. } = self.curl(name, "who").run();
        assert_eq!((code, &*stdout), (Some(35), ""));
    }
}
