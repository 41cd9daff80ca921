//! Joins, beside node certificates through Kubernetes' own approver.

use serde_json::{Value, json};
use testbed::{Api, CSRS, Installation, Part, Site, pkcs10::Draft, tool, until};

use crate::{
    binary,
    measure::{Arrivals, for_each, interleaved, judge, milliseconds, show},
    usage::{Profile, await_rest, writes},
};

/// A client with a token that Kubernetes approves node certificates for, as kubeadm sets one up.
fn node_bootstrapper(hostgate: &Installation) -> Api {
    let (plane, group) = (&hostgate.plane, "system:bootstrappers:nodes");
    for role in
        ["system:node-bootstrapper", "system:certificates.k8s.io:certificatesigningrequests:nodeclient"]
    {
        plane
            .kubectl(&format!("create clusterrolebinding nodes:{role} --clusterrole={role} --group={group}"))
            .run()
            .ok();
    }
    let token =
        plane.as_admin(tool("KUBE_BIN_DIR", "kubeadm"), &format!("token create --groups {group}")).run().ok();
    let api = Api::new(&plane.kubeconfig(&json!({"token": token.trim()})));
    until("the token works", || api.read(CSRS).code == 200);
    api
}

fn node_request(site: &Site<'_>) -> Value {
    let draft = Draft::new("system:nodes", &format!("system:node:{}", site.sandbox.fresh("node")));
    site.csr(&draft.pem(), json!({"spec": {"signerName": "kubernetes.io/kube-apiserver-client-kubelet"}}))
}

pub fn host_request(site: &Site<'_>) -> Value {
    site.csr(&Draft::host(&site.name, &site.sandbox.fresh("box")).pem(), json!({}))
}

fn signed_requests(site: &Site<'_>) -> Arrivals {
    Arrivals::of(site.admin, CSRS, |csr| csr["status"]["certificate"].is_string())
}

/// A join has ended when the Host holds its certificate, and so can report.
pub fn finished_joins(site: &Site<'_>) -> Arrivals {
    Arrivals::of(site.admin, &site.hosts(), |host| {
        host["spec"]["identity"]["current"]["certificates"][0]["credentialID"].is_string()
    })
}

/// Certificates a second, for nodes and then for each of these values of `--uses`.
fn rates<const ARMS: usize>(hostgate: &Installation, hosts: usize, uses: &[u32]) -> [f64; ARMS] {
    let (server, nodes, plane) = (hostgate.serve(""), node_bootstrapper(hostgate), &hostgate.plane);
    let mut costs = [(Profile::default(), 0.0); ARMS];
    let rates = interleaved::<ARMS>(3, |arm| {
        let site = hostgate.site();
        let (sender, request, ends): (_, fn(&Site<'_>) -> Value, _) = match arm {
            0 => (nodes.clone(), node_request, signed_requests(&site)),
            _ => (site.token(&format!("--uses={}", uses[arm - 1])).api, host_request, finished_joins(&site)),
        };
        let requests: Vec<Value> = (0..hosts).map(|_| request(&site)).collect();
        let (before, mut elapsed) = (writes(plane), 0.0);
        let profile = Profile::of(plane, &server, || {
            elapsed = milliseconds(|| {
                for_each(&requests, async |csr| drop(sender.exchange("POST", CSRS, csr).await.ok()));
                ends.wait_for(hosts);
            });
            // Events that are still to be written would slow the next arm down.
            await_rest(&server);
        });
        costs[arm] = (profile.per(hosts), (writes(plane) - before) as f64 / hosts as f64);
        hosts as f64 / elapsed * 1000.0
    });
    for (kind, (profile, writes)) in ["node", "host"].into_iter().zip(costs) {
        show(&format!("one {kind}: {writes:.1} writes, and of CPU"), profile.to_string());
    }
    rates.map(|rates| rates.median())
}

pub fn at_full_speed() {
    let [nodes, limited, unlimited] = rates(&Installation::with_the_provider(binary()), 1000, &[1000, 0]);
    show(
        "a second: nodes, 1000-use token, unlimited token",
        format!("{nodes:.0}, {limited:.0}, {unlimited:.0}"),
    );
    show("1000-use token / nodes", format!("{:.2}", limited / nodes));
    show("unlimited token / nodes", format!("{:.2}", unlimited / nodes));
}

pub fn at_the_default_limit() {
    let hostgate = Installation::with_the_provider(binary());
    hostgate.plane.restart(Part::Controllers, "");
    let [nodes, hosts] = rates(&hostgate, 200, &[200]);
    show("a second: nodes, hosts", format!("{nodes:.1}, {hosts:.1}"));
    judge("hosts / nodes", hosts / nodes, 1.8..);
}

pub fn one_host() {
    let hostgate = Installation::with_the_provider(binary());
    let (server, nodes, site) = (hostgate.serve(""), node_bootstrapper(&hostgate), hostgate.site());
    let times = interleaved::<2>(30, |arm| {
        let name = site.sandbox.fresh("edge");
        if arm == 0 {
            let (request, signed) = (node_request(&site), signed_requests(&site));
            return milliseconds(|| {
                nodes.create(CSRS, &request).ok();
                signed.wait_for(1);
            });
        }
        site.add_cluster(&name, &[]);
        site.await_cluster(&name, "WaitingForNodes", "");
        let token = site.token(&format!("--cluster={name}"));
        let released =
            Arrivals::of(site.admin, &site.clusters(), |cluster| cluster["spec"]["paused"] == false);
        let mut agent = None;
        let elapsed = milliseconds(|| {
            agent = Some(site.agent(&name, &token, "--once").spawn());
            released.wait_for(1);
        });
        agent.unwrap().finish().ok();
        await_rest(&server);
        elapsed
    });
    let [node, host] = times.map(|times| times.median());
    show("node certificate, agent's start to release", format!("{node:.1} ms, {host:.1} ms"));
    show("release / node certificate", format!("{:.1}", host / node));
}
