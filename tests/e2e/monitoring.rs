//! The Grafana dashboard on a real Prometheus, and the Argo CD health check on a real Lua.

#[allow(dead_code)]
#[path = "../../examples/demo.rs"]
mod demo;

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use serde_json::{Value, json};
use testbed::{Installation, Site, free_port, merged, text, tool, until};

use crate::support::{BINARY, shared_server, site};

/// The values of the series that a query gives; none while Prometheus is starting.
fn query(port: u16, expression: &str) -> Vec<f64> {
    let encoded: String = expression.bytes().map(|byte| format!("%{byte:02x}")).collect();
    let fetch = || {
        let (mut stream, mut response) = (TcpStream::connect(("127.0.0.1", port)).ok()?, String::new());
        write!(stream, "GET /api/v1/query?query={encoded} HTTP/1.0\r\n\r\n").ok()?;
        stream.read_to_string(&mut response).ok()?;
        serde_json::from_str::<Value>(response.split_once("\r\n\r\n")?.1).ok()
    };
    let Some(answer) = fetch() else { return Vec::new() };
    assert_eq!(answer["status"], "success", "{expression}: {answer}");
    answer["data"]["result"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| text(&it["value"][1]).parse().unwrap())
        .collect()
}

#[test]
fn every_query_of_the_dashboard_has_an_answer_from_a_prometheus_that_scrapes_the_demo() {
    let (site, port) = (site(), free_port());
    let with_the_gateway = Installation::with_the_gateway(BINARY);
    let gateway = with_the_gateway.serve("");
    let ports = [shared_server(), &gateway].map(|server| format!("127.0.0.1:{}", server.metrics_port));
    let target = json!({ "targets": ports });
    let job = json!({"job_name": "hostgate", "scrape_interval": "1s", "static_configs": [target]});
    let config = site.sandbox.write("prometheus.yaml", json!({ "scrape_configs": [job] }).to_string());
    let flags = format!("--config.file={config} --web.listen-address=127.0.0.1:{port}");
    let _prometheus = site.sandbox.task(tool("TEST_TOOLS_DIR", "bin/prometheus"), &flags).spawn();
    until("it scrapes", || query(port, "up") == [1.0, 1.0]);
    demo::main_job(&site);

    let dashboard: Value =
        serde_json::from_str(include_str!("../../manifests/monitoring/dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let queries: Vec<&Value> = panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap()).collect();
    assert!(queries.len() >= panels.len() && !panels.is_empty());
    for expression in queries.iter().map(|it| text(&it["expr"]).replace("$__rate_interval", "5m")) {
        until(&expression, || query(port, &expression).iter().any(|value| value.is_finite()));
    }
    // promtool's tests make their own series, so they would not notice a name that hostgate does not have.
    let rules = testbed::documents(include_str!("../../manifests/monitoring/alerts.yaml")).remove(0);
    for expression in rules["groups"][0]["rules"].as_array().unwrap().iter().map(|rule| text(&rule["expr"])) {
        let selectors = expression.split(['(', ')', '[', ' ']).filter(|word| word.starts_with("hostgate_"));
        selectors.for_each(|selector| assert!(!query(port, selector).is_empty(), "{selector}"));
    }
}

fn as_lua(value: &Value) -> String {
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(","));
    match value {
        Value::Null => "nil".into(),
        Value::String(text) => {
            format!("\"{}\"", String::from_iter(text.bytes().map(|byte| format!("\\{byte:03}"))))
        }
        Value::Array(items) => table(items.iter().map(as_lua).collect()),
        Value::Object(fields) => table(
            fields
                .iter()
                .map(|(key, it)| format!("[{}]={}", as_lua(&key.as_str().into()), as_lua(it)))
                .collect(),
        ),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}

/// "STATUS MESSAGE", from Lua 5.1 without its string library, as in Argo CD.
fn health(site: &Site<'_>, cluster: &Value) -> String {
    let script = format!(
        r#"local check = assert(loadfile(os.getenv("CHECK")))
           getmetatable("").__index = nil
           local health = setfenv(check, {{ipairs = ipairs, obj = {}}})()
           io.write(health.status, " ", health.message)"#,
        as_lua(cluster)
    );
    let check = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/argocd/cluster-health.lua");
    site.sandbox.task(tool("TEST_TOOLS_DIR", "bin/lua"), "-").env("CHECK", check).stdin(script).run().ok()
}

#[test]
fn argo_cd_shows_each_stage_of_a_cluster_as_what_it_is() {
    let site = site();
    let shows = |cluster: &Value, start: &str| {
        assert!(health(&site, cluster).starts_with(start), "{}", health(&site, cluster))
    };
    shows(&site.add_cluster("edge", &[]), "Progressing Waiting for its hosts");
    let waiting = site.await_cluster("edge", "WaitingForNodes", "");
    shows(&waiting, "Progressing WaitingForNodes: 0 of 1 hosts ready");
    let on_v1beta1 = json!({"status": {"conditions": null, "v1beta2": waiting["status"]}});
    shows(&merged(waiting, on_v1beta1), "Progressing WaitingForNodes");
    site.annotate("edge", &[("wait-timeout", "1ms")]);
    shows(&site.await_cluster("edge", "WaitTimedOut", ""), "Degraded WaitTimedOut");

    site.add_ready_host("box", json!({"spec": {"clusterName": "edge"}}));
    shows(&site.await_health("edge", "PlanPending", "has yet to apply"), "Progressing PlanPending");
    site.report_as(site.admin, "box", json!({"planError": "no space"})).ok();
    shows(
        &site.await_health("edge", "PlanFailed", ""),
        "Degraded PlanFailed: box failed to apply its plan: no space",
    );
    let applied = json!({"appliedPlan": site.host("box")["spec"]["plan"]["hash"], "planError": null});
    site.admin
        .patch(&format!("{}/status", site.host_path("box")), json!({"status": {"report": applied}}))
        .ok();
    let healthy = site.await_health("edge", "Healthy", "");
    let ungated = |condition| json!({"metadata": {"labels": null}, "status": {"conditions": [condition]}});
    for (change, start) in [
        (json!({}), "Healthy"),
        (json!({"metadata": {"generation": 99}}), "Progressing hostgate has yet to look"),
        (json!({"spec": {"paused": true}}), "Suspended"),
        (json!({"spec": {"controlPlaneRef": {"name": "edge"}}}), "Progressing Waiting for Cluster API"),
        (json!({"status": {"phase": "Failed"}}), "Degraded"),
        (ungated(json!({"type": "Available", "status": "True"})), "Healthy"),
        (
            ungated(json!({"type": "Available", "status": "False", "reason": "NotAvailable"})),
            "Progressing NotAvailable",
        ),
        (ungated(json!({"type": "Ready", "status": "False", "severity": "Error"})), "Degraded"),
    ] {
        shows(&merged(healthy.clone(), change), start);
    }
}
