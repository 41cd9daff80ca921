//! `make demo-nodes`: four boxes with a stock Debian become a Kubernetes cluster. Its argument is the hostgate binary.

use lab::{Debian, Fleet, Lab};
use testbed::Site;

const BOXES: [(&str, Debian); 4] = [
    ("box-1", Debian::Trixie),
    ("box-2", Debian::Trixie),
    ("box-3", Debian::Bookworm),
    ("box-4", Debian::Bookworm),
];

fn step(title: &str) {
    println!("\n== {title}");
}

fn show(command: &str, output: &str) {
    println!("$ {command}\n{}", output.trim_end());
}

fn hostgate(site: &Site<'_>, arguments: &str) {
    show(&format!("hostgate {arguments}"), &site.cli(arguments).ok());
}

fn main() {
    let lab = Lab::start(std::env::args().nth(1).expect("run this through `make demo-nodes`"));
    step("Starting a management cluster with Cluster API and hostgate, on a network with no way out");
    let fleet = Fleet::start(&lab);
    let site = fleet.site();

    step("A Cluster from the template waits for its hosts");
    let created = site.kubectl("apply -f -").stdin(fleet.generate_stock("edge", 3, 1, &[])).run().ok();
    let generate = format!(
        "clusterctl generate cluster edge --from cluster-template.yaml --kubernetes-version {} \\
    --control-plane-machine-count 3 --worker-machine-count 1",
        lab.kubernetes.version
    );
    show(&format!("{generate} | kubectl apply -f -"), &created);
    site.await_cluster("edge", "WaitingForNodes", "");
    hostgate(&site, "status edge");

    step("Four boxes boot, with nothing but Debian. Each gets one command");
    let kubeconfig = fleet.management.bootstrap_kubeconfig(&site.token("--cluster edge --uses 4"));
    println!("$ hostgate token create --cluster edge --uses 4 > bootstrap.kubeconfig");
    let boxes = BOXES.map(|(name, debian)| fleet.boot_stock(name, debian));
    show("./hostgate node check", &boxes[0].sh("/opt/hostgate node check").ok());
    let install = "./hostgate agent install --bootstrap-kubeconfig bootstrap.kubeconfig --run-bootstrap";
    for host in &boxes {
        host.write("/opt/bootstrap.kubeconfig", &kubeconfig);
        show(install, &host.sh(&format!("cd /opt; {install} 2>&1")).ok());
    }
    site.await_cluster("edge", "HostsReported", "");
    hostgate(&site, "host list");

    step("The Cluster is released. Each box installs containerd and runs kubeadm, which takes a few minutes");
    let cluster = fleet.workload("edge");
    cluster.install_network_plugin("10.244.0.0/16");
    fleet.await_nodes("edge", BOXES.len());
    hostgate(&site, "status edge");

    step("With a network plugin, the boxes are Ready Nodes");
    show("kubectl --kubeconfig edge.kubeconfig get nodes", &cluster.kubectl("get nodes").run().ok());

    step("A Pod on one box asks a Pod on another, by the name of its Service");
    let request = "kubectl --kubeconfig edge.kubeconfig exec deployment/web-box-1 -- wget -qO- web-box-4.default.svc.cluster.local";
    show(request, &cluster.pods_talk("box-1", "box-4"));
}
