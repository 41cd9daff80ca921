//! What the management cluster's processes would have as Pods: cluster DNS, and the Service `hostgate-tunnel`.
//!
//! The DNS server is CoreDNS, on the real Services. A TCP balancer stands in for kube-proxy.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    sync::atomic::{AtomicU16, Ordering::Relaxed},
};

use serde_json::json;
use testbed::{Plane, Process, RUNTIME, Task, documents, text};
use tokio::net::TcpListener;

use crate::{Balancer, tool};

const TUNNEL: &str = include_str!("../../../manifests/components/gateway/tunnel.yaml");
const NAMESPACE: &str = "/api/v1/namespaces/hostgate-system";
const PORT: u16 = 7445;

fn new_address(plane: &Plane) -> Ipv4Addr {
    static TAKEN: AtomicU16 = AtomicU16::new(1);
    let [high, low] = TAKEN.fetch_add(1, Relaxed).to_be_bytes();
    take_address(plane, Ipv4Addr::new(10, 200, high, low))
}

fn take_address(plane: &Plane, address: Ipv4Addr) -> Ipv4Addr {
    plane.sandbox.task("ip", &format!("address add {address}/32 dev lo")).run().ok();
    address
}

pub(crate) fn start_dns(plane: &Plane) -> Process {
    let address = new_address(plane);
    let search = "capi-system.svc.cluster.local svc.cluster.local cluster.local";
    plane.sandbox.write("resolv.conf", format!("search {search}\nnameserver {address}\noptions ndots:5\n"));
    let plugin = format!("kubernetes cluster.local {{\n kubeconfig {}\n }}", Plane::KUBECONFIG);
    plane.sandbox.write("Corefile", format!(".:53 {{\n bind {address}\n {plugin}\n}}\n"));
    plane.sandbox.task(tool("coredns/bin/coredns"), "-conf Corefile").spawn()
}

/// A program that asks [`start_dns`]'s server, as a Pod would.
pub(crate) fn as_a_pod<'a>(plane: &'a Plane, program: &Path, flags: &str) -> Task<'a> {
    let script = r#"mount --bind resolv.conf /etc/resolv.conf && exec "$0" "$@""#;
    flags
        .split_whitespace()
        .fold(plane.sandbox.task("unshare", "--mount sh -c").arg(script).arg(program), Task::arg)
}

pub struct TunnelService(Balancer);

impl TunnelService {
    pub(crate) fn create(plane: &Plane) -> Self {
        let service = plane.admin.create(&format!("{NAMESPACE}/services"), &documents(TUNNEL)[0]).ok();
        let address = take_address(plane, text(&service["spec"]["clusterIP"]).parse().unwrap());
        Self(Balancer::on(RUNTIME.block_on(TcpListener::bind((address, PORT))).unwrap()))
    }

    /// Connections go to the first replica that lives. The API server's proxy picks any, also a dead one.
    pub fn address(&self) -> SocketAddr {
        self.0.address
    }

    /// Returns the new Pod's address.
    pub(crate) fn add_pod(&self, plane: &Plane) -> SocketAddr {
        let (address, name) = (new_address(plane), plane.sandbox.fresh("hostgate"));
        let deployment = documents(include_str!("../../../manifests/base/workload.yaml")).remove(1);
        let pod = json!({ "metadata": { "name": name }, "spec": deployment["spec"]["template"]["spec"] });
        plane.admin.create(&format!("{NAMESPACE}/pods"), &pod).ok();
        let status = json!({ "status": { "podIP": address, "podIPs": [{ "ip": address }] } });
        plane.admin.patch(&format!("{NAMESPACE}/pods/{name}/status"), status).ok();
        plane.apply(json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
            "metadata": {
                "name": name, "namespace": "hostgate-system", "labels": { "kubernetes.io/service-name": "hostgate-tunnel" },
            },
            "ports": [{ "name": "tunnel", "port": PORT }],
            "endpoints": [{
                "addresses": [address], "targetRef": { "kind": "Pod", "namespace": "hostgate-system", "name": name },
            }],
        }));
        let endpoints = format!("{NAMESPACE}/endpoints");
        let subset = json!({
            "addresses": [{ "ip": address, "targetRef": { "kind": "Pod", "namespace": "hostgate-system", "name": name } }],
            "ports": [{ "name": "tunnel", "port": PORT }],
        });
        let mut subsets =
            plane.admin.read(&format!("{endpoints}/hostgate-tunnel")).body["subsets"].as_array().cloned();
        subsets.get_or_insert_default().push(subset);
        plane.apply(json!({
            "apiVersion": "v1", "kind": "Endpoints", "subsets": subsets,
            "metadata": { "name": "hostgate-tunnel", "namespace": "hostgate-system" },
        }));
        self.0.add((address, PORT));
        (address, PORT).into()
    }
}
