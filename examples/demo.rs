//! `make demo`: the main job, step by step, on a control plane of its own. With `--keep`, `make dev`.

use std::path::PathBuf;

use serde_json::json;
use testbed::{Installation, Plane, RUNTIME, Site, condition, pkcs10::Draft, text, tool};

fn step(title: &str) {
    println!("\n== {title}");
}

fn show(command: &str, output: &str) {
    println!("$ {command}\n{}", output.trim_end());
}

fn hostgate(site: &Site<'_>, arguments: &str) {
    show(&format!("hostgate {arguments}"), &site.cli(arguments).ok());
}

/// A test has Prometheus watch this, to check the dashboard.
pub fn main_job(site: &Site<'_>) {
    step("A new Cluster is created paused");
    let created = site.kubectl("apply -f -").stdin(site.manifest("edge", json!({}))).run().ok();
    show("kubectl apply -f edge.yaml", &created);
    assert_eq!(site.await_cluster("edge", "WaitingForNodes", "")["spec"]["paused"], true);
    hostgate(site, "status");

    step("An invalid one is refused");
    let invalid = json!({ "spec": { "clusterNetwork": { "pods": { "cidrBlocks": ["10.0.0.0/33"] } } } });
    let refused = site.kubectl("apply -f -").stdin(site.manifest("typo", invalid)).run();
    show("kubectl apply -f typo.yaml", &refused.stderr);
    refused.ends(1, "must be a CIDR");

    step("A token is made, for one host");
    let token = site.token("--cluster edge");
    println!("$ hostgate token create --cluster edge > bootstrap.kubeconfig");
    hostgate(site, "token list");

    step("With that token, a request for an admin group is denied");
    let request = site.machine_with(Draft::new("kubeadm:cluster-admins", "intruder")).ask(&token.api);
    assert_eq!(request.verdict(), "InvalidSubject");
    let denial = condition(&site.admin.get(&request.path()), "Denied");
    println!(
        "O=kubeadm:cluster-admins, CN=intruder\n{}: {}",
        text(&denial["reason"]),
        text(&denial["message"])
    );

    step("A host joins");
    let joined = site.agent("box-1", &token, "--once").run();
    show(
        "hostgate agent --bootstrap-kubeconfig bootstrap.kubeconfig --name box-1 --provisioner /bin/true --once",
        &joined.stderr,
    );
    joined.ok();
    site.await_host("box-1", "Reporting");

    step("The Cluster is released");
    assert_eq!(site.await_cluster("edge", "HostsReported", "")["spec"]["paused"], false);
    hostgate(site, "status");

    step("The host runs its provisioner on its plan, and the Cluster is healthy");
    let applied = site.agent("box-1", &token, "--once").run();
    show("hostgate agent --provisioner /bin/true --once", &applied.stderr);
    applied.ok();
    site.await_health("edge", "Healthy", "");
    hostgate(site, "status");
    hostgate(site, "host list");
}

fn main() -> std::io::Result<()> {
    let binary: PathBuf = std::env::current_exe()?.with_file_name("../hostgate").canonicalize()?;
    step("Starting etcd, kube-apiserver, kube-controller-manager and hostgate, on 127.0.0.1");
    let installation = Installation::standard(&binary);
    let _server = installation.serve("");
    let site = installation.site_named("default");
    main_job(&site);

    if std::env::args().any(|argument| argument == "--keep") {
        step("It all keeps running until Ctrl-C. In another shell:");
        println!("export KUBECONFIG='{}'", site.sandbox.path(Plane::KUBECONFIG).display());
        let folders = [binary, tool("KUBE_BIN_DIR", "kubectl")]
            .map(|file| file.with_file_name("").display().to_string());
        println!("export PATH='{}':\"$PATH\"", folders.join(":"));
        println!("kubectl get clusters,hosts -L hostgate.dev/gate");
        RUNTIME.block_on(tokio::signal::ctrl_c())?;
    }
    Ok(())
}
