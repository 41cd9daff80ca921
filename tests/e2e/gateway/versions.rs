//! Either end of the link is of a later release, which has added fields, messages and streams.

use std::sync::Arc;

use axum::http::Request;
use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, Issuer, KeyPair};
use rustls::{ServerConfig, crypto::aws_lc_rs::default_provider, pki_types::PrivateKeyDer};
use serde_json::{Value, json};
use testbed::{Door, RUNTIME, merged};
use tokio::{net::TcpListener, time::timeout};
use tokio_rustls::TlsAcceptor;

use super::{await_link, own};
use crate::support::{
    link::{Caller, Messages, PROTOCOL, report},
    provisioner::Provisioner,
};

fn new_message() -> Value {
    json!({"type": "diagnose", "steps": [{"name": "disk"}]})
}

#[test]
fn a_newer_agent_links_and_hears_of_changes() {
    let hostgate = own();
    let (server, site) = (hostgate.serve(""), hostgate.site());
    site.enrol("box", &site.token(""));
    let (mut link, _task) = RUNTIME.block_on(Caller::new(&site, Some("box")).link());
    link.send(new_message());
    link.send(merged(
        report(json!({"os": "Later", "gpus": 2, "agent": {"mood": "fine"}})),
        json!({"urgent": true}),
    ));
    RUNTIME.block_on(link.next_of("accepted"));
    let stored = await_link(&site, "box")["status"]["report"].take();
    assert!(stored["os"] == "Later" && stored["gpus"].is_null(), "{stored}");

    link.send(new_message());
    link.send(json!({"type": "ping", "load": 3}));
    RUNTIME.block_on(link.next_of("pong"));
    site.admin.patch(&site.host_path("box"), json!({"spec": {"clusterName": "edge"}})).ok();
    while RUNTIME.block_on(link.next_of("changed"))["host"]["spec"]["clusterName"] != "edge" {}
    assert_eq!(server.metric("gateway_links"), 1.0);
}

/// A gateway's TLS, which prefers a protocol that this agent does not know.
fn acceptor(ca: &str, ca_key: &str) -> TlsAcceptor {
    let ca = Issuer::from_ca_cert_pem(ca, KeyPair::from_pem(ca_key).unwrap()).unwrap();
    let (key, mut params) =
        (KeyPair::generate().unwrap(), CertificateParams::new(["127.0.0.1".into()]).unwrap());
    // As the gateway's own: the agent checks it at a time that does not depend on its clock.
    params.not_before = time::OffsetDateTime::UNIX_EPOCH;
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let chain = vec![params.signed_by(&key, &ca).unwrap().der().clone()];
    let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    let mut config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .unwrap();
    config.alpn_protocols = vec![b"hostgate/2".into(), PROTOCOL.into()];
    Arc::new(config).into()
}

/// A message that carries this Host, with a new field at each level.
fn with_new_fields(kind: &str, host: &Value) -> Value {
    let host = merged(host.clone(), json!({"spec": {"window": {"days": [6]}}, "status": {"score": 1}}));
    json!({"type": kind, "host": host, "time": jiff::Timestamp::now(), "replica": "a"})
}

#[test]
fn the_agent_takes_an_order_from_a_newer_gateway_and_answers_an_unknown_stream_with_404() {
    let hostgate = own();
    let (server, site) = (hostgate.serve(""), hostgate.site());
    let (token, provisioner) = (site.token("--cluster=edge"), Provisioner::new(&site));
    site.enrol("box", &token);
    let idle = site.await_host("box", "Reporting");
    site.add_cluster("edge", &[("version", "v1.34.0")]);
    let ordered = site
        .admin
        .await_object(&site.host_path("box"), "has a plan", |host| host["spec"]["plan"].is_object());
    drop(server);

    let [authority, key] = hostgate.authority(Door::Gateway);
    let acceptor = acceptor(&authority, &key);
    let listener = RUNTIME.block_on(TcpListener::bind(("127.0.0.1", hostgate.gateway_port))).unwrap();
    let _agent = site.agent("box", &token, &provisioner.flags().replace("200ms", "1h")).spawn();
    let script = async {
        // It takes only this one connection, so all that follows is on one link.
        let stream = acceptor.accept(listener.accept().await.unwrap().0).await.unwrap();
        let (mut streams, connection) = h2::client::handshake(stream).await.unwrap();
        tokio::spawn(connection);
        let mut open = |path: &str| {
            streams
                .send_request(Request::post(format!("https://agent{path}")).body(()).unwrap(), false)
                .unwrap()
        };
        let (response, sender) = open("/messages");
        let mut link = Messages::new(sender, response.await.unwrap().into_body());
        link.send(json!({"type": "welcome", "pingEveryMillis": 25_000, "authority": authority, "offers": ["shell"]}));
        link.send(new_message());
        link.next_of("report").await;
        link.send(with_new_fields("accepted", &idle));

        let (response, _sender) = open("/shell");
        assert_eq!(response.await.unwrap().status(), 404);
        link.send(new_message());
        link.send(with_new_fields("changed", &ordered));
        while link.next_of("report").await["report"]["appliedPlan"] != ordered["spec"]["plan"]["hash"] {
            link.send(with_new_fields("accepted", &ordered));
        }
    };
    RUNTIME.block_on(async { timeout(std::time::Duration::from_secs(90), script).await }).unwrap();
    assert_eq!(provisioner.runs(), ["initial v1.34.0"]);
}
