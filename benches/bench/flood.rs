//! A join and a Cluster's creation, while one sender files bad requests as fast as it can.

use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    thread,
};

use serde_json::json;
use testbed::{CSRS, Installation, pkcs10::Draft, until};

use crate::{
    binary,
    joins::{finished_joins, host_request},
    measure::{Samples, for_each, milliseconds, show},
};

pub fn run() {
    let hostgate = Installation::with_the_provider(binary());
    let (server, site) = (hostgate.serve(""), hostgate.site());
    let (honest, stolen) = (site.token("--uses=1000"), site.token(""));
    let host = site.enrol("flooder", &stolen);
    let pem = Draft::new("kubeadm:cluster-admins", "admin").pem();
    let dry_run = format!("{}?dryRun=All", site.clusters());
    // The second arm loads the API server as much, with requests that are not hostgate's to judge.
    let arms = [
        ("no flood", None),
        ("flood for another signer", Some((&stolen.api, "example.com/other"))),
        ("flood from a token", Some((&stolen.api, "kubernetes.io/kube-apiserver-client"))),
        ("flood from a host", Some((&host, "kubernetes.io/kube-apiserver-client"))),
    ];
    let (mut joins, mut creates) = ([const { Vec::new() }; 4], [const { Vec::new() }; 4]);
    let mut to_judge = 0;
    for (arm, (_, flood)) in (0..3).flat_map(|_| arms.iter().enumerate()) {
        let (is_over, sent) = (AtomicBool::new(false), AtomicUsize::new(0));
        thread::scope(|scope| {
            if let Some((sender, signer)) = flood {
                let requests =
                    std::iter::repeat_with(|| site.csr(&pem, json!({"spec": {"signerName": *signer}})));
                let requests =
                    requests.take_while(|_| !is_over.load(Relaxed) && sent.fetch_add(1, Relaxed) < 20_000);
                scope.spawn(|| {
                    for_each(requests, async |csr| drop(sender.exchange("POST", CSRS, &csr).await.ok()))
                });
                until("there is a backlog", || sent.load(Relaxed) > 500);
            }
            let finished = finished_joins(&site);
            for _ in 0..7 {
                let request = host_request(&site);
                joins[arm].push(milliseconds(|| {
                    honest.api.create(CSRS, &request).ok();
                    finished.wait_for(1);
                }));
                creates[arm].push(milliseconds(|| {
                    drop(site.admin.create(&dry_run, &site.manifest("edge", json!({}))).ok())
                }));
            }
            is_over.store(true, Relaxed);
        });
        to_judge += if arm >= 2 { sent.into_inner().min(20_000) } else { 0 };
        until("the backlog is gone", || {
            server.metric(r#"csr_verdicts_total{verdict="denied",reason="InvalidSubject"}"#)
                >= to_judge as f64
        });
    }
    let [joins, creates] = [joins, creates].map(|arms| arms.map(Samples::from));
    show("medians, and their ratio to the arm", arms[1].0.into());
    for (arm, (name, _)) in arms.iter().enumerate() {
        let [join, create] = [&joins, &creates]
            .map(|all| format!("{:.0} ms ({:.2})", all[arm].median(), all[arm].median() / all[1].median()));
        show(name, format!("join {join}, slowest {:.0} ms; create {create}", joins[arm].quantile(1.0)));
    }
}
