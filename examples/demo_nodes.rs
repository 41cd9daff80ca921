//! `make demo-nodes`: a box with a stock Debian, in a shop behind NAT, becomes a Kubernetes cluster, and is upgraded.
//! Its argument is the hostgate binary.

use lab::{Debian, Fleet, Lab, PATIENCE};
use testbed::{Door, Site, tool, within};

fn step(title: &str) {
    println!("\n== {title}");
}

fn show(command: &str, output: &str) {
    println!("$ {command}\n{}", output.trim_end());
}

fn hostgate(site: &Site<'_>, arguments: &str) {
    let kubectl = tool("KUBE_BIN_DIR", "kubectl").display().to_string();
    show(&format!("hostgate {arguments}"), &site.cli(&arguments.replace("kubectl", &kubectl)).ok());
}

fn main() {
    let lab = Lab::start(std::env::args().nth(1).expect("run this through `make demo-nodes`"));
    step("Starting a management cluster with Cluster API and hostgate, on a network with no way out");
    let fleet = Fleet::start_behind(Door::Gateway, &lab, &lab.older_kubernetes, "");
    let site = fleet.site();

    step("A Cluster of the flavor edge waits for its box");
    let created = site.kubectl("apply -f -").stdin(fleet.generate_shop("store-17", "edge")).run().ok();
    let generate = format!(
        "clusterctl generate cluster store-17 --flavor edge --kubernetes-version {}",
        lab.older_kubernetes.version
    );
    show(&format!("{generate} | kubectl apply -f -"), &created);
    site.await_cluster("store-17", "WaitingForNodes", "");
    hostgate(&site, "status store-17");

    step(
        "A box boots in a shop, behind a router that lets nothing in. It has only Debian, and gets one script",
    );
    let shop = lab.shop();
    let mut host = shop.boot("box-1", Debian::Trixie);
    println!("$ hostgate token create --cluster store-17 -o script > join.sh");
    show("sh join.sh    # on the box", &fleet.join_by_script(&host, "store-17"));

    step("The Cluster is released. The box installs containerd and runs kubeadm, which takes a few minutes");
    let cluster = fleet.await_nodes("store-17", 1);
    cluster.pods_talk("box-1", "box-1");
    hostgate(&site, "status store-17");

    step("Head office reaches it through the box's own link");
    hostgate(&site, "connect store-17 -- kubectl get pods -A");
    hostgate(&site, "host logs box-1 --tail 3");

    step("One change of the version upgrades the box where it stands, which takes a few minutes");
    let patch = format!(
        r#"patch kubeadmcontrolplane store-17-control-plane --type merge -p {{"spec":{{"version":"{}"}}}}"#,
        lab.kubernetes.version
    );
    show(&format!("kubectl {patch}"), &site.kubectl(&patch).run().ok());
    let mut wait = fleet.management.hostgate.cli("status store-17 --wait 30m").spawn();
    within(PATIENCE, "the upgrade is over", || (!wait.is_running()).then_some(()));
    show("hostgate status store-17 --wait 30m", &(wait.log() + &wait.finish().ok()));

    step("After a power cut, the router hands out another address. The cluster comes back");
    let leased = |host: &lab::TestBox<'_>| {
        show(
            "ip -4 -brief address show eth0    # on the box",
            &host.sh("ip -4 -brief address show eth0").ok(),
        )
    };
    leased(&host);
    host.power_off();
    shop.hand_out(200..=249);
    host.power_on();
    cluster.pods_talk("box-1", "box-1");
    leased(&host);
    hostgate(&site, "connect store-17 -- kubectl get nodes");
    hostgate(
        &site,
        "connect store-17 -- kubectl exec deployment/web-box-1 -- wget -qO- web-box-1.default.svc.cluster.local",
    );
}
