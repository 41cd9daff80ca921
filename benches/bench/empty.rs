//! Webhooks that do nothing, on the same server code and in a process of their own.

use std::net::TcpStream;

use axum::{Router, body::Bytes, routing::post};
use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde::Deserialize;
use testbed::{Installation, Process, RUNTIME, free_port, until};

use crate::http;

pub const COMMAND: &str = "empty-webhook";
const PATCH: &str = r#"[{"op":"add","path":"/spec/paused","value":true},
    {"op":"add","path":"/metadata/labels/hostgate.dev~1gate","value":"waiting"}]"#;

#[derive(Deserialize)]
struct Review<'a> {
    #[serde(borrow)]
    request: Request<'a>,
}

#[derive(Deserialize)]
struct Request<'a> {
    uid: &'a str,
}

/// The API server accepts no answer without the uid.
fn allow(body: &[u8], extra_fields: &str) -> ([(&'static str, &'static str); 1], String) {
    let uid = serde_json::from_slice::<Review<'_>>(body).unwrap().request.uid;
    let response = format!(r#"{{"uid":"{uid}","allowed":true{extra_fields}}}"#);
    let review =
        format!(r#"{{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{response}}}"#);
    ([("content-type", "application/json")], review)
}

pub fn serve(port: u16) {
    let certificate = CertificateDer::from_pem_file("certs/tls.crt").unwrap();
    let tls =
        ServerConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions();
    let tls = tls
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], PrivateKeyDer::from_pem_file("certs/tls.key").unwrap());
    let patch = format!(r#","patchType":"JSONPatch","patch":"{}""#, BASE64_STANDARD.encode(PATCH));
    let router = Router::new()
        .route("/nothing", post(async |body: Bytes| allow(&body, "")))
        .route("/fixed-patch", post(move |body: Bytes| std::future::ready(allow(&body, &patch))));
    RUNTIME.block_on(async {
        let listener = http::listen(([127, 0, 0, 1], port).into()).unwrap();
        tokio::spawn(http::serve(listener, Some(tls.unwrap()), router, 1024, http::Lifecycle::default()))
            .await
            .unwrap();
    });
}

/// The process, and its URL. Its CA is in `certs/ca.crt`.
pub fn start(hostgate: &Installation) -> (Process, String) {
    hostgate.cli("certs --out=certs").run().ok();
    let port = free_port();
    let process =
        hostgate.plane.sandbox.task(std::env::current_exe().unwrap(), &format!("{COMMAND} {port}")).spawn();
    until("the empty webhook listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    (process, format!("https://127.0.0.1:{port}"))
}
