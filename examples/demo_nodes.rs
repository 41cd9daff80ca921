//! `make demo-nodes`: four boxes become a Kubernetes cluster. Its argument is the hostgate binary.

use lab::{Fleet, Lab};
use testbed::Site;

const BOXES: [&str; 4] = ["box-1", "box-2", "box-3", "box-4"];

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
    let created = site.kubectl("apply -f -").stdin(fleet.generate("edge", 3, 1, &[])).run().ok();
    let generate = format!(
        "clusterctl generate cluster edge --from cluster-template.yaml --kubernetes-version {} \\
    --control-plane-machine-count 3 --worker-machine-count 1",
        lab.kubernetes.version
    );
    show(&format!("{generate} | kubectl apply -f -"), &created);
    site.await_cluster("edge", "WaitingForNodes", "");
    hostgate(&site, "status edge");

    step("Four boxes boot. They have containerd and no Kubernetes, and run `hostgate agent --run-bootstrap`");
    let token = site.token("--cluster edge --uses 4");
    println!("$ hostgate token create --cluster edge --uses 4 > bootstrap.kubeconfig");
    let boxes = BOXES.map(|name| fleet.boot(name));
    for host in &boxes {
        fleet.join(host, &token, "");
        site.await_host(&host.name, "Reporting");
    }
    site.await_cluster("edge", "HostsReported", "");
    hostgate(&site, "host list");

    step("The Cluster is released, and each box runs kubeadm. This takes a few minutes");
    let cluster = fleet.await_nodes("edge", BOXES.len());
    hostgate(&site, "status edge");

    step("The boxes are Nodes");
    show("kubectl --kubeconfig edge.kubeconfig get nodes", &cluster.kubectl("get nodes").run().ok());
}
