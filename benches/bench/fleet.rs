//! What a reporting fleet costs. It reads `/proc`, so it needs Linux.

use std::{fs, ops::Range};

use axum::http::Request;
use serde_json::json;
use testbed::{Installation, Server, Site, merged, text, until, within};

use crate::{
    BINARY,
    measure::{Arrivals, cpu_milliseconds, for_each, judge, show},
};

const REPORTS: usize = 5000;
const FLAGS: &str = "--host-timeout=2h --leader-elect=false";

fn mebibytes(server: &Server, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", server.process.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().next().unwrap().parse::<f64>().unwrap() / 1024.0
}

/// Every write that the API server has been sent, also one that changed nothing. Leases are its own.
fn writes(site: &Site<'_>) -> usize {
    let page = text(&site.admin.get("/metrics"));
    let series =
        page.lines().filter(|line| line.starts_with("apiserver_request_total{") && !line.contains("leases"));
    let is_write = |line: &&str| {
        ["POST", "PUT", "PATCH", "APPLY", "DELETE"]
            .iter()
            .any(|verb| line.contains(&format!(r#"verb="{verb}""#)))
    };
    series.filter(is_write).map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum()
}

fn credential(host: usize) -> String {
    format!("X509SHA256={host:064x}")
}

/// The administrator poses as the host, which hostgate cannot tell from its certificate.
async fn report(site: &Site<'_>, host: usize) {
    let report = json!({
        "time": jiff::Timestamp::now(), "addresses": ["192.0.2.1", "2001:db8::1"], "os": "Linux (Debian GNU/Linux 12)",
        "architecture": "x86_64", "cpus": 8, "memoryBytes": 1_u64 << 34, "agentVersion": "0.1.0",
    });
    let request =
        Request::patch(format!("{}/status?fieldManager=hostgate", site.host_path(&format!("box-{host}"))))
            .header("content-type", "application/merge-patch+json")
            .header("impersonate-user", format!("hostgate:host:{}:box-{host}", site.name))
            .header("impersonate-group", "hostgate:hosts")
            .header("impersonate-extra-authentication.kubernetes.io%2fcredential-id", credential(host));
    site.admin.send(request, json!({"status": {"report": report}}).to_string()).await.ok();
}

/// Adds these Hosts, ten to a Cluster, and waits until all is released.
fn grow(site: &Site<'_>, server: &Server, hosts: Range<usize>) {
    for_each(hosts.clone(), async |host| {
        let certificate = json!({
            "requestUID": format!("{host:036}"),
            "credentialID": credential(host),
            "notAfter": "2099-01-01T00:00:00Z",
        });
        let identity = json!({
            "tokenID": "abcdef",
            "current": {"fingerprint": format!("{host:064x}"), "certificates": [certificate]},
        });
        let object = json!({
            "apiVersion": "hostgate.dev/v1alpha1", "kind": "Host",
            "metadata": {"name": format!("box-{host}"), "labels": {"rack": "a"}},
            "spec": {"clusterName": format!("edge-{}", host / 10), "identity": identity},
        });
        site.admin.exchange("POST", &site.hosts(), &object).await.ok();
        report(site, host).await;
    });
    let released = Arrivals::of(site.admin, &site.clusters(), |cluster| {
        testbed::condition(cluster, "HostsReady")["status"] == "True"
    });
    for_each(hosts.clone().step_by(10), async |host| {
        let cluster = merged(crate::creates::cluster(site), Site::annotated(&[("min-hosts", "10")]));
        let cluster = merged(cluster, json!({"metadata": {"name": format!("edge-{}", host / 10)}}));
        site.admin.exchange("POST", &site.clusters(), &cluster).await.ok();
    });
    released.wait_for(hosts.len() / 10);
    within(std::time::Duration::from_mins(5), "all are ready", || {
        (server.metric("hosts_ready") == hosts.end as f64).then_some(())
    });
}

pub fn run() {
    let hostgate = Installation::standard(BINARY);
    let (server, site) = (hostgate.serve(FLAGS), hostgate.site());
    server.process.says("watching Clusters");
    judge("resident when idle, MiB", mebibytes(&server, "VmRSS:"), ..=20.0);
    let [small, large] = [0..1000, 1000..10_000].map(|added| {
        let hosts = added.end;
        grow(&site, &server, added);
        let changes = Arrivals::of(site.admin, &site.hosts(), |_| true);
        // The Events about the new Hosts are written last.
        within(std::time::Duration::from_mins(5), "nothing more is written", || {
            let before = writes(&site);
            changes.drain();
            (writes(&site) == before).then_some(())
        });
        let (writes_before, before) = (writes(&site), cpu_milliseconds(&server));
        for_each(0..REPORTS, async |n| report(&site, n * 7 % hosts).await);
        changes.drain();
        let own_writes = writes(&site) - writes_before - REPORTS;
        let cpu = (cpu_milliseconds(&server) - before) / REPORTS as f64;
        show(
            &format!("{hosts} Hosts"),
            format!("{cpu:.3} ms of CPU a report, {:.1} MiB resident", mebibytes(&server, "VmRSS:")),
        );
        judge(&format!("own writes for {REPORTS} heartbeats"), own_writes as f64, ..=0.0);
        cpu
    });
    judge("CPU a report, 10,000 / 1,000", large / small, ..=1.5);
    judge("peak resident up to 10,000, MiB", mebibytes(&server, "VmHWM:"), ..=100.0);
    drop(server);
    let server = hostgate.serve(FLAGS);
    until("all are listed", || server.metric("hosts_ready") == 10_000.0);
    judge("peak resident after a restart, MiB", mebibytes(&server, "VmHWM:"), ..=100.0);
}
